//! What OpenShift's installer leaves in a cluster and in its account.

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Account, REGION, Vpc};
use super::kinds::{MACHINE, MACHINE_SET};

/// The image of the master Machine.
pub const MASTER_AMI: &str = "ami-0aaaaaaaaaaaaaaaa";
/// The image of a [set that a scenario makes](super::Cluster::set_manifest).
pub const INSTALLER_AMI: &str = "ami-0bbbbbbbbbbbbbbbb";
/// The instance type of those sets, and of a default pool.
pub const INSTANCE_TYPE: &str = "m6i.xlarge";

/// A reference to whatever has one of these `Name` tags.
pub fn named(names: &[&str]) -> Value {
    json!({"filters": [{"name": "tag:Name", "values": names}]})
}

/// A private subnet in each of these zones and a security group, named as before OpenShift 4.16.
pub(super) async fn network(account: &Account, infra: &str, zones: &[&str]) -> Result<Vpc> {
    let vpc = account.vpc().await?;
    for zone in zones {
        vpc.subnet(zone, &format!("{infra}-private-{REGION}{zone}")).await?;
    }
    if !zones.is_empty() {
        vpc.security_group(&format!("{infra}-worker-sg")).await?;
    }
    Ok(vpc)
}

pub(super) fn master(infra: &str) -> Value {
    let mut master = machine(infra, "master", &format!("{infra}-master-0"));
    master["spec"]["providerSpec"]["value"]["ami"]["id"] = json!(MASTER_AMI);
    master
}

pub(super) fn machine(infra: &str, role: &str, name: &str) -> Value {
    json!({
        "apiVersion": MACHINE.api_version,
        "kind": MACHINE.kind,
        "metadata": {"name": name, "labels": labels(infra, role)},
        "spec": {"providerSpec": {"value": provider_spec(infra, &format!("{REGION}a"))}},
    })
}

pub(super) fn set(infra: &str, role: &str, name: &str, zone: &str) -> Value {
    let (cluster, set) =
        ("machine.openshift.io/cluster-api-cluster", "machine.openshift.io/cluster-api-machineset");
    let mut labels = labels(infra, role);
    labels[set] = json!(name);
    json!({
        "apiVersion": MACHINE_SET.api_version,
        "kind": MACHINE_SET.kind,
        "metadata": {"name": name, "labels": {cluster: infra}},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {cluster: infra, set: name}},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"lifecycleHooks": {}, "metadata": {}, "providerSpec": {"value": provider_spec(infra, zone)}},
            },
        },
    })
}

fn labels(infra: &str, role: &str) -> Value {
    json!({
        "machine.openshift.io/cluster-api-cluster": infra,
        "machine.openshift.io/cluster-api-machine-role": role,
        "machine.openshift.io/cluster-api-machine-type": role,
    })
}

fn provider_spec(infra: &str, zone: &str) -> Value {
    let disk =
        json!({"encrypted": true, "iops": 0, "kmsKey": {"arn": ""}, "volumeSize": 120, "volumeType": "gp3"});
    json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "AWSMachineProviderConfig",
        "metadata": {"creationTimestamp": null},
        "ami": {"id": INSTALLER_AMI},
        "blockDevices": [{"ebs": disk}],
        "credentialsSecret": {"name": "aws-cloud-credentials"},
        "deviceIndex": 0,
        "iamInstanceProfile": {"id": format!("{infra}-worker-profile")},
        "instanceType": INSTANCE_TYPE,
        "metadataServiceOptions": {},
        "placement": {"availabilityZone": zone, "region": REGION},
        "securityGroups": [named(&[&format!("{infra}-worker-sg")])],
        "subnet": named(&[&format!("{infra}-private-{zone}")]),
        "tags": [{"name": format!("kubernetes.io/cluster/{infra}"), "value": "owned"}],
        "userDataSecret": {"name": "worker-user-data"},
    })
}

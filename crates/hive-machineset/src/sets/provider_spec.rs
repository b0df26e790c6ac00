//! The AWS providerSpec, with the names and zero values that Hive writes.

use serde_json::{Value, json};

use super::{Cluster, Generation, Pool, Resources, ZoneSubnet};
use crate::api::remote::AWS_KIND;

pub(super) fn render(cluster: &Cluster, pool: &Pool, resources: &Resources, site: &ZoneSubnet) -> Value {
    let (aws, volume) = (&pool.aws, &pool.aws.root_volume);
    let mut user_tags = cluster.user_tags.clone();
    user_tags.extend(aws.user_tags.clone());
    let tags = [(ownership_tag(cluster), "owned".to_owned())].into_iter().chain(user_tags);
    let mut ebs = json!({"volumeType": volume.volume_type, "volumeSize": volume.size, "iops": volume.iops});
    let mut spec = json!({
        "kind": AWS_KIND,
        "metadata": {},
        "ami": resources.ami,
        "instanceType": aws.instance_type,
        "placement": {"region": cluster.region, "availabilityZone": site.zone},
        "deviceIndex": 0,
        "iamInstanceProfile": resources.instance_profile,
        "subnet": site.subnet,
        "securityGroups": resources.security_groups,
        "tags": tags.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "userDataSecret": {"name": "worker-user-data"},
        "credentialsSecret": {"name": "aws-cloud-credentials"},
    });
    match cluster.generation {
        Generation::V1alpha1 => {
            spec["apiVersion"] = json!("awsproviderconfig.openshift.io/v1beta1");
            spec["publicIp"] = Value::Null;
        }
        Generation::V1 => {
            spec["apiVersion"] = json!("machine.openshift.io/v1beta1");
            spec["capacityReservationId"] = json!("");
            spec["metadataServiceOptions"] = json!(aws.metadata_service);
            if let Some(spot) = &aws.spot_market_options {
                spec["spotMarketOptions"] = json!(spot);
            }
            ebs["encrypted"] = json!(true);
            ebs["kmsKey"] = json!({"arn": volume.kms_key_arn});
        }
    }
    spec["blockDevices"] = json!([{"ebs": ebs}]);
    spec
}

pub(super) fn ownership_tag(cluster: &Cluster) -> String {
    format!("kubernetes.io/cluster/{}", cluster.infra_id)
}

pub fn by_id(id: &str) -> Value {
    json!({"id": id})
}

/// A reference to the resources whose Name tag is one of `names`.
pub fn by_name(names: &[String], vpc: Option<&str>) -> Value {
    let in_vpc = vpc.map(|vpc| json!({"name": "vpc-id", "values": [vpc]}));
    json!({"filters": ([json!({"name": "tag:Name", "values": names})].into_iter().chain(in_vpc).collect::<Value>())})
}

/// The names that installers have given the private subnet of a zone.
pub fn subnet_names(cluster: &Cluster, zone: &str) -> Vec<String> {
    let infixes: &[&str] = match cluster.generation {
        Generation::V1alpha1 => &["private"],
        Generation::V1 => &["private", "subnet-private"],
    };
    infixes.iter().map(|infix| format!("{}-{infix}-{zone}", cluster.infra_id)).collect()
}

/// The names that installers have given the workers' security groups. The last was used before 4.16.
pub fn security_group_names(cluster: &Cluster) -> Vec<String> {
    let suffixes: &[&str] = match cluster.generation {
        Generation::V1alpha1 => &["worker-sg"],
        Generation::V1 => &["node", "lb", "worker-sg"],
    };
    suffixes.iter().map(|suffix| format!("{}-{suffix}", cluster.infra_id)).collect()
}

/// The groups that the pool adds by ID.
pub fn additional_security_groups(pool: &Pool) -> Vec<Value> {
    let mut ids = pool.aws.additional_security_group_ids.clone();
    ids.sort();
    ids.iter().map(|id| by_id(id)).collect()
}

impl Resources {
    /// Assumes the installer's names, as Hive does. `vpc` is the VPC of the pool's extra security group.
    pub fn guessed(cluster: &Cluster, pool: &Pool, sites: Vec<ZoneSubnet>, vpc: Option<&str>) -> Self {
        let group = |name| {
            by_name(&[name].into_iter().chain(pool.extra_security_group.clone()).collect::<Vec<_>>(), vpc)
        };
        let mut security_groups: Vec<Value> = security_group_names(cluster).into_iter().map(group).collect();
        let legacy = security_groups.pop();
        security_groups.extend(additional_security_groups(pool).into_iter().chain(legacy));
        Self {
            sites,
            security_groups,
            instance_profile: by_id(&format!("{}-worker-profile", cluster.infra_id)),
            ami: if pool.aws.ami_id.is_empty() { Value::Null } else { by_id(&pool.aws.ami_id) },
            copied: Vec::new(),
        }
    }
}

impl ZoneSubnet {
    /// A zone whose subnet is assumed to have one of the installer's names.
    pub fn guessed(cluster: &Cluster, zone: &str) -> Self {
        Self { zone: zone.into(), subnet: by_name(&subnet_names(cluster, zone), None), copied: None }
    }
}

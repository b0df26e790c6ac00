//! Each view reads its fields from the paths that Cluster API uses.
#![cfg(test)]

mod sample;

use keelson_capi_types::{Cluster, KubeadmControlPlane, Machine, MachineDeployment};
use serde_json::json;

use self::sample::decode;

#[test]
fn a_cluster_has_its_pause_reference_and_milestones() {
    let reference = json!({"apiGroup": "cluster.x-k8s.io", "kind": "Machine", "name": "a"});
    let cluster: Cluster = decode(&json!({
        "spec": {"paused": true, "infrastructureRef": reference},
        "status": {"initialization": {"infrastructureProvisioned": true, "controlPlaneInitialized": true}, "phase": "OneOfTomorrow"},
    }));
    assert!(cluster.spec.paused && cluster.status.initialization.infrastructure_provisioned);
    assert!(cluster.status.initialization.control_plane_initialized);
    let reference = cluster.spec.infrastructure_ref;
    assert_eq!((reference.name_of::<Machine>(), reference.name_of::<Cluster>()), (Some("a"), None));
}

#[test]
fn a_machine_has_its_version_and_bootstrap_secret() {
    let machine: Machine =
        decode(&json!({"spec": {"version": "v1.34.0", "bootstrap": {"dataSecretName": "data"}}}));
    assert_eq!(
        (machine.spec.version.as_str(), machine.spec.bootstrap.data_secret_name.as_str()),
        ("v1.34.0", "data")
    );
}

#[test]
fn a_machine_has_its_failure_domain() {
    assert_eq!(decode::<Machine>(&json!({"spec": {"failureDomain": "a"}})).spec.failure_domain, "a");
}

#[test]
fn a_cluster_has_the_fields_that_a_control_plane_reads() {
    let ranges = |block| json!({"cidrBlocks": [block]});
    let cluster: Cluster = decode(&json!({
        "spec": {
            "controlPlaneRef": {"name": "a"}, "controlPlaneEndpoint": {"host": "h", "port": 1},
            "clusterNetwork": {"pods": ranges("p"), "services": ranges("s"), "serviceDomain": "d"},
        },
        "status": {"failureDomains": [{"name": "f", "controlPlane": true}]},
    }));
    let (network, domain) = (&cluster.spec.cluster_network, &cluster.status.failure_domains[0]);
    assert_eq!(
        [&network.pods.cidr_blocks[0], &network.services.cidr_blocks[0], &network.service_domain],
        ["p", "s", "d"]
    );
    assert_eq!(
        (&*cluster.spec.control_plane_ref.name, &*domain.name, domain.control_plane),
        ("a", "f", true)
    );
    assert_eq!(json!(cluster.spec.endpoint()), json!({"host": "h", "port": 1}));
    assert_eq!(
        decode::<Cluster>(&json!({"spec": {"controlPlaneEndpoint": {"host": "h"}}})).spec.endpoint(),
        None
    );
}

#[test]
fn every_field_may_be_absent() {
    assert_eq!(decode::<Cluster>(&json!({})), Cluster::default());
    assert_eq!(decode::<Machine>(&json!({"spec": {}})), Machine::default());
}

#[test]
fn the_machine_template_of_a_group() {
    let template = json!({"spec": {"infrastructureRef": {"name": "a"}}});
    let deployment: MachineDeployment = decode(&json!({"spec": {"template": template}}));
    let control_plane: KubeadmControlPlane = decode(&json!({"spec": {"machineTemplate": template}}));
    assert_eq!([&deployment.machine_template().name, &control_plane.machine_template().name], ["a", "a"]);
}

#[test]
#[ignore = "needs KEELSON_UPSTREAM"]
fn the_samples_match_upstreams_schemas() {
    sample::check_against_upstream(&[
        the_machine_template_of_a_group,
        a_cluster_has_its_pause_reference_and_milestones,
        a_machine_has_its_version_and_bootstrap_secret,
        a_machine_has_its_failure_domain,
        a_cluster_has_the_fields_that_a_control_plane_reads,
        every_field_may_be_absent,
    ]);
}

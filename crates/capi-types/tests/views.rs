//! Each view reads its fields from the paths that Cluster API uses.
#![cfg(test)]

use keelson_capi_types::{
    Cluster, IPAddress, IPAddressClaim, KubeadmControlPlane, Machine, MachineDeployment, MachineDetail,
    MachinePool,
};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Decodes `sample`. With `KEELSON_UPSTREAM`, its every field must also be in the kind's real schema.
fn decode<K: Resource<DynamicType = ()> + DeserializeOwned>(sample: &Value) -> K {
    if let Some(upstream) = std::env::var_os("KEELSON_UPSTREAM") {
        let file = format!("cluster-api/crds/{}_{}.yaml", K::group(&()), K::plural(&()));
        let text = std::fs::read_to_string(std::path::Path::new(&upstream).join(file)).unwrap();
        let crd: Value = serde_saphyr::from_str(&text).unwrap();
        let versions = crd["spec"]["versions"].as_array().unwrap();
        let version = versions.iter().find(|version| version["name"] == *K::version(&())).unwrap();
        assert_fits(sample, &version["schema"]["openAPIV3Schema"], &K::kind(&()));
    }
    serde_json::from_value(sample.clone()).unwrap()
}

fn assert_fits(value: &Value, schema: &Value, path: &str) {
    let type_ = match value {
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) | Value::Null => "string",
    };
    assert_eq!(schema["type"], type_, "{path}");
    for (name, field) in value.as_object().into_iter().flatten() {
        assert_fits(field, &schema["properties"][name], &format!("{path}.{name}"));
    }
    for item in value.as_array().into_iter().flatten() {
        assert_fits(item, &schema["items"], path);
    }
}

#[test]
fn a_cluster() {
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
fn a_machine() {
    let machine: Machine =
        decode(&json!({"spec": {"version": "v1.34.0", "bootstrap": {"dataSecretName": "data"}}}));
    assert_eq!(
        (machine.spec.version.as_str(), machine.spec.bootstrap.data_secret_name.as_str()),
        ("v1.34.0", "data")
    );
}

#[test]
fn a_machine_in_a_failure_domain() {
    assert_eq!(decode::<Machine>(&json!({"spec": {"failureDomain": "a"}})).spec.failure_domain, "a");
}

#[test]
fn the_machine_template_of_a_group() {
    let template = json!({"spec": {"infrastructureRef": {"name": "a"}}});
    let deployment: MachineDeployment = decode(&json!({"spec": {"template": template}}));
    let control_plane: KubeadmControlPlane = decode(&json!({"spec": {"machineTemplate": template}}));
    assert_eq!([&deployment.machine_template().name, &control_plane.machine_template().name], ["a", "a"]);
}

#[test]
fn what_a_control_plane_reads_of_its_cluster() {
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
fn a_machine_in_detail_is_written_as_it_is_read() {
    let reference = json!({"apiGroup": "g", "kind": "K", "name": "n"});
    let spec = json!({
        "clusterName": "c", "version": "v1.18.0", "failureDomain": "f", "infrastructureRef": reference,
        "bootstrap": {"configRef": reference, "dataSecretName": "s"}, "deletion": {"nodeDrainTimeoutSeconds": 1},
        "readinessGates": [{"conditionType": "A"}], "taints": [{"key": "k"}],
    });
    let condition =
        json!({"type": "A", "status": "True", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let sample = json!({"metadata": {}, "spec": spec, "status": {"nodeRef": {"name": "node"}, "conditions": [condition]}});
    let machine: MachineDetail = decode(&sample);
    assert_eq!((json!(machine), machine.node_name()), (sample, Some("node")));
    let pool: MachinePool = decode(&json!({"spec": {"clusterName": "c", "template": {"spec": spec}}}));
    assert_eq!((pool.cluster_name(), pool.machine()), ("c", &machine.spec));
}

#[test]
fn a_claim_and_its_address() {
    let claim: IPAddressClaim = decode(&json!({"status": {"addressRef": {"name": "a"}}}));
    assert_eq!((claim.address_name(), IPAddressClaim::default().address_name()), (Some("a"), None));
    let ip: IPAddress =
        decode(&json!({"spec": {"address": "127.0.0.9", "prefix": 8, "gateway": "127.0.0.1"}}));
    assert_eq!((&*ip.spec.address, ip.spec.prefix, &*ip.spec.gateway), ("127.0.0.9", Some(8), "127.0.0.1"));
}

#[test]
fn every_field_may_be_absent() {
    assert_eq!(decode::<Cluster>(&json!({})), Cluster::default());
    assert_eq!(decode::<Machine>(&json!({"spec": {}})), Machine::default());
}

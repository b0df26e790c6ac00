//! Each view reads its fields from the paths that Cluster API uses.
#![cfg(test)]

use keelson_capi_types::{Cluster, Machine};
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
        "status": {"initialization": {"infrastructureProvisioned": true}, "phase": "OneOfTomorrow"},
    }));
    assert!(cluster.spec.paused && cluster.status.initialization.infrastructure_provisioned);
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
fn every_field_may_be_absent() {
    assert_eq!(decode::<Cluster>(&json!({})), Cluster::default());
    assert_eq!(decode::<Machine>(&json!({"spec": {}})), Machine::default());
}

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn schema(kind: &str) -> Value {
    let crd = crds().into_iter().find(|crd| crd.spec.names.kind == kind).unwrap();
    serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"].take()
}

fn undocumented(schema: &Value, path: &str) -> Vec<String> {
    let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
    let missing = fields.flat_map(|(name, field)| {
        let path = format!("{path}.{name}");
        undocumented(field, &path).into_iter().chain(field["description"].is_null().then_some(path))
    });
    missing.collect()
}

#[test]
fn every_crd_is_named_for_migration() {
    let names: Vec<_> = crds().into_iter().filter_map(|crd| crd.metadata.name).collect();
    assert_eq!(names, crd_names());
}

#[test]
fn every_field_has_a_description_with_no_clusterctl_variable() {
    for kind in crds().into_iter().map(|crd| crd.spec.names.kind) {
        let schema = schema(&kind);
        assert_eq!(undocumented(&schema, &kind), [""; 0]);
        assert!(!schema.to_string().contains("${"), "clusterctl would take it for a variable");
    }
}

/// A value with every field of the schema, or with only the required ones. It uses zero and false, because a
/// wrong serde attribute would drop those.
fn example(schema: &Value, full: bool) -> Value {
    if let Some(fields) = schema["properties"].as_object() {
        let required = |name| schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let wanted = fields.iter().filter(|(name, _)| full || required(*name));
        return wanted.map(|(name, field)| (name.clone(), example(field, full))).collect();
    }
    match schema["type"].as_str() {
        Some("object") => json!({"key": example(&schema["additionalProperties"], full)}),
        Some("array") => json!([example(&schema["items"], full)]),
        Some("boolean") => json!(false),
        Some("integer") => json!(0),
        Some(_) if schema["format"] == "date-time" => json!("2026-01-02T03:04:05Z"),
        Some(_) => schema["enum"].get(0).cloned().unwrap_or(json!("text")),
        None => json!(1_i64 << 40),
    }
}

fn assert_round_trips<K: kube::Resource<DynamicType = ()> + DeserializeOwned + Serialize>() {
    for full in [true, false] {
        let mut object = example(&schema(&K::kind(&())), full);
        let header =
            json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": "a"}});
        json_patch::merge(&mut object, &header);

        let decoded: K = serde_json::from_value(object.clone()).unwrap();

        // A merge drops nulls, as the API server does.
        let mut encoded = json!({});
        json_patch::merge(&mut encoded, &serde_json::to_value(decoded).unwrap());
        assert_eq!(encoded, object);
    }
}

#[test]
fn a_full_and_a_minimal_object_of_each_kind_survive_a_round_trip() {
    assert_round_trips::<VSphereCluster>();
    assert_round_trips::<VSphereClusterIdentity>();
    assert_round_trips::<VSphereClusterTemplate>();
    assert_round_trips::<VSphereDeploymentZone>();
    assert_round_trips::<VSphereFailureDomain>();
    assert_round_trips::<VSphereMachine>();
    assert_round_trips::<VSphereMachineTemplate>();
    assert_round_trips::<VSphereVM>();
}

#[test]
fn an_empty_spec_has_the_defaults() {
    let VSphereVMSpec { clone, power_off, .. } = VSphereVMSpec::default();
    assert_eq!((clone.datacenter(), clone.clone_mode()), ("*", CloneMode::LinkedClone));
    assert_eq!((clone.num_cpus(), clone.memory_mib(), clone.is_windows()), (2, 2048, false));
    assert_eq!((power_off.mode(), power_off.timeout().as_secs()), (PowerOffMode::Hard, 300));
    assert!(VSphereDeploymentZoneSpec::default().takes_control_plane());
    assert!(VSphereClusterSpec::default().allows_cluster_modules());
}

#[test]
fn a_device_awaits_a_static_address_only_if_nothing_else_gives_it_one() {
    let awaits = |field: &str, value: Value| {
        let device = json!({"networkName": "a", field: value});
        serde_json::from_value::<NetworkDevice>(device).unwrap().awaits_static_address()
    };
    for switch in ["dhcp4", "dhcp6", "skipIPAllocation"] {
        assert!(awaits(switch, json!(false)) && !awaits(switch, json!(true)), "{switch}");
    }
    assert!(!awaits("ipAddrs", json!(["192.0.2.10/24"])));
    assert!(!awaits("addressesFromPools", json!([{"apiGroup": "a", "kind": "B", "name": "c"}])));
}

use serde_json::{Value, json};

use super::*;

const GROUP: &str = "infrastructure.cluster.x-k8s.io";

fn plane(mut spec: Value) -> CritControlPlaneSpec {
    spec["replicas"] = json!(3);
    spec["version"] = json!("v1.18.10");
    spec["critConfigSpec"] = json!({"config": ""});
    serde_json::from_value(spec).unwrap()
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
fn every_field_has_a_description_that_clusterctl_leaves_alone() {
    for crd in crds() {
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
        assert_eq!(undocumented(&schema["openAPIV3Schema"], &crd.spec.names.kind), [""; 0]);
        assert!(!schema.to_string().contains("${"), "clusterctl would take it for a variable");
    }
}

#[test]
fn either_form_names_the_template_and_both_must_agree() {
    let old = |name| json!({"apiVersion": format!("{GROUP}/v1alpha3"), "kind": "T", "name": name});
    let new = |name| json!({"spec": {"infrastructureRef": {"apiGroup": GROUP, "kind": "T", "name": name}}});
    for spec in [
        json!({"infrastructureTemplate": old("a")}),
        json!({"machineTemplate": new("a")}),
        json!({"infrastructureTemplate": old("a"), "machineTemplate": new("a")}),
        json!({"infrastructureTemplate": {}, "machineTemplate": new("a")}),
    ] {
        let template = plane(spec).template().unwrap();
        assert_eq!([template.api_group, template.kind, template.name], [GROUP, "T", "a"]);
    }
    for (spec, error) in [
        (json!({}), rules::NO_TEMPLATE),
        (json!({"infrastructureTemplate": old("")}), rules::NO_TEMPLATE),
        (json!({"infrastructureTemplate": old("a"), "machineTemplate": new("b")}), rules::TWO_TEMPLATES),
        (json!({"infrastructureTemplate": {"apiVersion": "v1", "kind": "T", "name": "a"}}), "group/version"),
    ] {
        assert!(plane(spec).template().unwrap_err().contains(error), "{error}");
    }
}

#[test]
fn what_is_copied_to_machines_keeps_its_shape() {
    let spec = json!({
        "deletion": {"nodeDrainTimeoutSeconds": 0, "nodeDeletionTimeoutSeconds": 30},
        "readinessGates": [{"conditionType": "Patched"}],
        "taints": [{"key": "a", "effect": "NoSchedule", "propagation": "Always"}],
    });
    let plane = plane(json!({"machineTemplate": {"spec": spec}}));
    let copied = json!({
        "deletion": plane.deletion_seconds(),
        "readinessGates": plane.readiness_gates(),
        "taints": plane.taints(),
    });
    assert_eq!(copied, spec);
}

#[test]
fn empty_and_default_values_serialise_as_absent_but_an_explicit_false_stays() {
    let spec = json!({
        "config": "a", "files": [], "ntp": {"servers": []}, "format": "cloud-config", "verbosity": false,
        "users": [{"name": "ops", "shell": "", "lockPassword": false}],
    });
    let spec: CritConfigSpec = serde_json::from_value(spec).unwrap();
    assert_eq!(json!(spec), json!({"config": "a", "users": [{"name": "ops", "lockPassword": false}]}));
}

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Generates values that the schema allows. They are often empty or zero.
fn value_of(name: &str, schema: &Value) -> BoxedStrategy<Value> {
    let one_of = |values: Vec<Value>| prop::sample::select(values).boxed();
    let least = |keyword: &str| usize::from(schema[keyword].as_f64().is_some_and(|least| least > 0.0));
    if let Some(fields) = schema["properties"].as_object() {
        let entries = fields.iter().map(|(name, field)| {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let chance = if is_required || !field["default"].is_null() { 1.0 } else { 0.7 };
            (Just(name.clone()), prop::bool::weighted(chance), value_of(name, field))
        });
        let present =
            |all: Vec<(_, bool, _)>| all.into_iter().filter(|it| it.1).map(|it| (it.0, it.2)).collect();
        return entries.collect::<Vec<_>>().prop_map(present).boxed();
    }
    match schema["type"].as_str() {
        Some("object") => {
            let entries = prop::collection::btree_map(
                "[a~/]{1,2}",
                value_of("", &schema["additionalProperties"]),
                0..3,
            );
            entries.prop_map(|entries| json!(entries)).boxed()
        }
        Some("array") => prop::collection::vec(value_of(name, &schema["items"]), least("minItems")..3)
            .prop_map(Value::from)
            .boxed(),
        Some("boolean") => any::<bool>().prop_map(Value::from).boxed(),
        Some("integer") => one_of([0, 1, 2, 90].map(Value::from)[least("minimum")..].into()),
        Some(_) if name == fields::TIMEOUT.0 => one_of(["5m", "1m30s", "1.5s", "0s"].map(Value::from).into()),
        Some(_) => {
            one_of(schema["enum"].as_array().cloned().unwrap_or_else(|| {
                ["", "b", "a", "linkedClone"].map(Value::from)[least("minLength")..].into()
            }))
        }
        None => one_of(vec![json!(0), json!(4), json!("2Gi")]),
    }
}

fn object_at(version: &str) -> impl Strategy<Value = Value> + use<> {
    let of_kind = |crd: CustomResourceDefinition| {
        let served = crd.spec.versions.iter().find(|served| served.name == version).unwrap();
        value_of("", &json!(served.schema)["openAPIV3Schema"]).prop_map(move |mut object| {
            let metadata = json!({"namespace": "n", "name": "a", "annotations": {"other": "kept"}});
            json_patch::merge(
                &mut object,
                &json!({"apiVersion": "any", "kind": crd.spec.names.kind, "metadata": metadata}),
            );
            object
        })
    };
    prop::strategy::Union::new(crate::api::crds().into_iter().map(of_kind))
}

fn after(mut object: Value, conversions: &[fn(&mut Value)]) -> Value {
    for convert in conversions {
        convert(&mut object);
    }
    object
}

/// Removes a conversion annotation. It only serves the next conversion, so comparisons must ignore it.
fn without(mut object: Value, annotation: &str) -> Value {
    take_annotation::<Value>(&mut object, annotation);
    object
}

fn anything() -> impl Strategy<Value = Value> {
    let names = [
        "spec",
        "status",
        "template",
        "conditions",
        "v1beta2",
        "failureDomains",
        "bootstrapRef",
        "annotations",
    ];
    let leaf = prop::sample::select(vec![json!(null), json!(0), json!(""), json!("{}"), json!(u64::MAX)]);
    leaf.prop_recursive(4, 32, 4, move |inner| {
        let fields = prop::collection::btree_map(prop::sample::select(names.to_vec()), inner.clone(), 0..4);
        prop_oneof![fields.prop_map(|it| json!(it)), prop::collection::vec(inner, 0..2).prop_map(Value::from)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_v1beta1_object_comes_back_as_it_was(old in object_at("v1beta1")) {
        prop_assert_eq!(without(after(old.clone(), &[to_v1beta2, to_v1beta1]), ORIGINAL), old);
    }

    #[test]
    fn any_v1beta2_object_comes_back_as_it_was(new in object_at("v1beta2")) {
        prop_assert_eq!(after(new.clone(), &[to_v1beta1, to_v1beta2]), new);
    }

    #[test]
    fn a_conversion_accepts_any_json(spec in anything(), status in anything(), note in anything(), is_vm: bool) {
        let annotations = json!({ORIGINAL: note.to_string(), DIFFERENCES: json!({"/spec/template": {"was": note}}).to_string()});
        let kind = if is_vm { "VSphereVM" } else { "VSphereMachineTemplate" };
        let object = json!({"kind": kind, "metadata": {"name": "a", "annotations": annotations}, "spec": spec, "status": status});
        for convert in [to_v1beta2, to_v1beta1] {
            prop_assert_eq!(&after(object.clone(), &[convert])["metadata"]["name"], "a");
        }
    }
}

#[test]
fn each_field_of_a_machine_moves_to_its_v1beta2_path() {
    let old = json!({
        "kind": "VSphereMachine",
        "metadata": {"name": "a"},
        "spec": {
            "failureDomain": "east", "namingStrategy": {"template": "x"}, "cloneMode": "FullClone", "numCPUs": 1,
            "powerOffMode": "trySoft", "guestSoftPowerOffTimeout": "1.5s", "snapshot": "", "customVMXKeys": {"a": ""},
            "network": {"devices": [{"networkName": "n", "nameservers": [""]}]}, "resources": {"shares": {"cpu": 0}},
        },
        "status": {"ready": true, "conditions": ["old"], "failureReason": "CreateError", "v1beta2": {"conditions": ["new"]}},
    });
    let new = after(old, &[to_v1beta2]);

    let spec = json!({
        "naming": {"template": "x"}, "cloneMode": "fullClone", "powerOffMode": "trySoft",
        "guestSoftPowerOffTimeoutSeconds": 2, "customVMXKeys": {"a": ""},
        "network": {"devices": [{"networkName": "n", "nameservers": []}]},
    });
    let deprecated = json!({"v1beta1": {"conditions": ["old"], "failureReason": "CreateError"}});
    let status =
        json!({"initialization": {"provisioned": true}, "conditions": ["new"], "deprecated": deprecated});
    assert_eq!((&new["spec"], &new["status"]), (&spec, &status));
    assert_eq!(
        saved_field(&serde_json::from_value(new["metadata"].clone()).unwrap(), "/spec/failureDomain"),
        "east"
    );
}

#[test]
fn the_go_providers_annotation_restores_what_its_types_left_out_but_undoes_no_edit() {
    let devices = |device: Value| json!({"devices": [device]});
    let original = json!({"spec": {
        "numCoresPerSocket": 0, "numCPUs": 4, "network": devices(json!({"networkName": "n", "dhcp4": false})),
    }});
    let spec = json!({"numCPUs": 8, "powerOffMode": "hard", "network": devices(json!({"networkName": "n"}))});
    let old = json!({"kind": "VSphereMachine", "metadata": {"annotations": {ORIGINAL: original.to_string()}}, "spec": spec});

    let new = after(old, &[to_v1beta2]);

    let mut expected = original["spec"].clone();
    expected["numCPUs"] = json!(8);
    assert_eq!((&new["spec"], &new["metadata"]["annotations"][ORIGINAL]), (&expected, &Value::Null));
}

#[test]
fn a_forged_annotation_changes_no_field_and_an_oversized_one_is_left_out() {
    let forged = json!({"/spec/template": {"was": "other", "became": "t"}}).to_string();
    let spec = json!({"template": "t", "customVMXKeys": {"a": "b".repeat(MAX_ANNOTATION_BYTES)}});
    let new = json!({"kind": "VSphereVM", "metadata": {"annotations": {DIFFERENCES: forged}}, "spec": spec});

    let old = after(new, &[to_v1beta1]);

    assert_eq!((&old["spec"]["template"], &old["metadata"]), (&json!("t"), &json!({})));
}

#[test]
fn a_long_key_is_not_repeated_for_each_difference_below_it() {
    let below_long_key = |value: u8| {
        let fields: Value = (0..100).map(|number| (number.to_string(), value)).collect();
        json!({"k".repeat(10_000): fields})
    };
    let (was, mut became) = (below_long_key(1), below_long_key(2));

    let found = differences::between(&was, &became);

    assert_eq!(found.len(), 1);
    differences::undo(&mut became, found);
    assert_eq!(became, was);
}

#[test]
fn an_annotation_with_more_differences_than_a_kind_has_fields_is_ignored() {
    let restored = |count: usize| {
        let mut saved: Value = (1..count).map(|number| (format!("/{number}"), json!({}))).collect();
        saved["/spec/failureDomain"] = json!({"was": "east"});
        let metadata = json!({"annotations": {DIFFERENCES: saved.to_string()}});
        let new = json!({"kind": "VSphereMachine", "metadata": metadata, "spec": {"template": "t"}});
        after(new, &[to_v1beta1])["spec"]["failureDomain"].clone()
    };
    assert_eq!((restored(128), restored(129)), (json!("east"), Value::Null));
}

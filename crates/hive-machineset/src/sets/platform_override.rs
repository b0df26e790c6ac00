//! Applies a pool's platform settings to the providerSpec of an existing set.
//!
//! Only fields that a pool or its cluster can set are changed. The remote cluster may manage the others. For
//! field, its boot-image updates rewrite the AMI and the user data, and would rewrite them again after each
//! of our writes.

use serde_json::{Map, Value, json};

const FIELDS: [&[&str]; 6] = [
    &["instanceType"],
    &["placement", "region"],
    &["subnet"],
    &["securityGroups"],
    &["tags"],
    &["metadataServiceOptions", "authentication"],
];
const ROOT_VOLUME_FIELDS: [&str; 5] = ["volumeType", "volumeSize", "iops", "encrypted", "kmsKey"];
const SPOT: &str = "spotMarketOptions";

pub(super) fn apply(spec: &mut Value, wanted: &Value, pool_names_ami: bool) {
    let ami: &[&str] = &["ami"];
    for path in FIELDS.into_iter().chain(pool_names_ami.then_some(ami)) {
        copy_if_different(spec, wanted, path);
    }
    // For this field, unlike the others, an empty object differs from an absent one: it requests spot
    // instances.
    if spec[SPOT].is_null() == wanted[SPOT].is_null() {
        copy_if_different(spec, wanted, &[SPOT, "maxPrice"]);
    } else {
        put(spec, &[SPOT], &wanted[SPOT]);
    }

    let mut devices = spec["blockDevices"].as_array().cloned().unwrap_or_default();
    let is_root = |device: &Value| normalised(&device["deviceName"]).is_none();
    if !devices.iter().any(is_root) {
        devices.insert(0, json!({}));
    }
    if let Some(root) = devices.iter_mut().find(|device| is_root(device)) {
        for field in ROOT_VOLUME_FIELDS {
            copy_if_different(root, &wanted["blockDevices"][0], &["ebs", field]);
        }
    }
    put(spec, &["blockDevices"], &Value::Array(devices));
}

fn copy_if_different(spec: &mut Value, wanted: &Value, path: &[&str]) {
    if normalised(at(spec, path)) != normalised(at(wanted, path)) {
        put(spec, path, at(wanted, path));
    }
}

fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, name| &value[name])
}

/// Sets a field, or removes it if `value` is null. A parent that is not an object is replaced by an object.
fn put(spec: &mut Value, path: &[&str], value: &Value) {
    let [name, rest @ ..] = path else { return spec.clone_from(value) };
    let mut fields = if let Value::Object(fields) = spec.take() { fields } else { Map::new() };
    if rest.is_empty() && value.is_null() {
        fields.remove(*name);
    } else {
        put(fields.entry(*name).or_insert(Value::Null), rest, value);
    }
    *spec = Value::Object(fields);
}

/// Prepares a value for comparison. Zero values are removed, because Go sometimes writes them and sometimes
/// omits them. Lists are sorted.
pub fn normalised(value: &Value) -> Option<Value> {
    let reduced = match value {
        Value::Object(fields) => {
            fields.iter().filter_map(|(name, value)| Some((name, normalised(value)?))).collect()
        }
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().filter_map(normalised).collect();
            items.sort_by_cached_key(Value::to_string);
            Value::Array(items)
        }
        plain => plain.clone(),
    };
    let zeros = [Value::Null, json!(false), json!(0), json!(""), json!([]), json!({})];
    (!zeros.contains(&reduced)).then_some(reduced)
}

//! Carries edits of a pool's platform into the providerSpec of a set that exists.
//!
//! Only what a pool or its cluster can set is touched. The rest may be the remote's own doing: its
//! boot-image updates rewrite the AMI and the user data, and to undo them would start a fight.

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
        carry(spec, wanted, path);
    }
    // Here alone, an empty object says something that an absent one does not.
    if spec[SPOT].is_null() == wanted[SPOT].is_null() {
        carry(spec, wanted, &[SPOT, "maxPrice"]);
    } else {
        put(spec, &[SPOT], &wanted[SPOT]);
    }

    let mut devices = spec["blockDevices"].as_array().cloned().unwrap_or_default();
    let is_root = |device: &Value| essence(&device["deviceName"]).is_none();
    if !devices.iter().any(is_root) {
        devices.insert(0, json!({}));
    }
    if let Some(root) = devices.iter_mut().find(|device| is_root(device)) {
        for field in ROOT_VOLUME_FIELDS {
            carry(root, &wanted["blockDevices"][0], &["ebs", field]);
        }
    }
    put(spec, &["blockDevices"], &Value::Array(devices));
}

fn carry(spec: &mut Value, wanted: &Value, path: &[&str]) {
    if essence(at(spec, path)) != essence(at(wanted, path)) {
        put(spec, path, at(wanted, path));
    }
}

fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, name| &value[name])
}

/// Sets a field or, for null, removes it. Whatever is in the way and no object becomes one.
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

/// A value without its zero parts, which Go writes or leaves out as it likes, and with its lists sorted.
pub fn essence(value: &Value) -> Option<Value> {
    let reduced = match value {
        Value::Object(fields) => {
            fields.iter().filter_map(|(name, value)| Some((name, essence(value)?))).collect()
        }
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().filter_map(essence).collect();
            items.sort_by_cached_key(Value::to_string);
            Value::Array(items)
        }
        plain => plain.clone(),
    };
    let zeros = [Value::Null, json!(false), json!(0), json!(""), json!([]), json!({})];
    (!zeros.contains(&reduced)).then_some(reduced)
}

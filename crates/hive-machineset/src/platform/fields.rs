//! Reads, compares and edits the fields of a providerSpec, which is untyped JSON.
//!
//! A path is a list of field names with dots between them, such as `osDisk.diskSizeGB`.

use keelson_cloud::excerpt;
use serde::Serialize;
use serde_json::{Map, Value, json};

const MAX_VALUE_LENGTH: usize = 300;

/// The providerSpec of a set that will be created.
pub struct NewSpec {
    pub value: Value,
    /// The size of its machines, for `plan`, such as `m6i.xlarge`.
    pub machine_type: String,
    /// Describes each value that is copied from another object of the cluster, for `plan`.
    pub copied: Vec<String>,
}

/// The providerSpec of an existing set or Machine, from which a new set copies values.
pub struct Source<'a> {
    pub spec: &'a Value,
    /// The object's kind and name.
    pub description: String,
}

impl NewSpec {
    pub fn new(machine_type: impl Into<String>, value: Value) -> Self {
        Self { value, machine_type: machine_type.into(), copied: Vec::new() }
    }

    /// Copies each of these fields that the source has.
    pub fn copy(&mut self, source: &Source, paths: &[&str]) {
        for path in paths {
            let value = at(source.spec, path);
            if normalised(value).is_some() {
                put(&mut self.value, path, value);
                self.copied.push(describe_source(path, value, &source.description));
            }
        }
    }
}

/// Says that `part` has a value that is copied from `source`.
pub fn describe_source(part: &str, value: &Value, source: &str) -> String {
    let text = value.as_str().or(value["id"].as_str()).filter(|text| !text.is_empty());
    let shown = text.map_or_else(|| value.to_string(), String::from);
    format!("{part} {} from {source}", excerpt(&shown, MAX_VALUE_LENGTH))
}

pub fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, name| &value[name])
}

/// The string at `path`, or an empty string.
pub fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    at(value, path).as_str().unwrap_or_default()
}

/// The list at `path`, or an empty list.
pub fn items<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    at(value, path).as_array().map_or(&[], Vec::as_slice)
}

/// `value`, or `default` if `value` is empty.
pub fn or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

/// Sets a field, unless it already has an [equivalent](normalised) value.
pub fn set(spec: &mut Value, path: &str, value: impl Serialize) {
    let value = json!(value);
    if normalised(at(spec, path)) != normalised(&value) {
        put(spec, path, &value);
    }
}

/// Sets a field, or removes it if `value` is null. A parent that is not an object is replaced by an object.
pub fn put(spec: &mut Value, path: &str, value: &Value) {
    let mut fields = if let Value::Object(fields) = spec.take() { fields } else { Map::new() };
    match path.split_once('.') {
        Some((name, rest)) => put(fields.entry(name).or_insert(Value::Null), rest, value),
        None if value.is_null() => drop(fields.remove(path)),
        None => drop(fields.insert(path.into(), value.clone())),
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

/// The paths of the fields in which two values differ. `path` is the path of the values themselves.
pub fn differences(path: &str, before: &Value, after: &Value) -> Vec<String> {
    match (before, after) {
        _ if before == after => Vec::new(),
        (Value::Object(old), Value::Object(new)) => {
            let names = new.keys().chain(old.keys().filter(|name| !new.contains_key(*name)));
            let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
            names.flat_map(|name| differences(&below(name), &before[name], &after[name])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.flat_map(|(index, (old, new))| differences(&format!("{path}[{index}]"), old, new)).collect()
        }
        _ => vec![path.into()],
    }
}

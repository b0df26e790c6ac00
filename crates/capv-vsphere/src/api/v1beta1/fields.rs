//! Converts the fields of an object between v1beta1 and v1beta2.
//!
//! It works on untyped JSON. A value that breaks the schema therefore passes through, and cannot make a whole
//! list unreadable. A path is a list of field names joined by `|`, because an annotation's key can contain
//! dots.

use std::time::Duration;

use serde_json::{Map, Value, json};

/// The path of each status field in v1beta1 and in v1beta2. In this order, no move overwrites another field.
pub const STATUS_MOVES: [(&str, &str); 4] = [
    ("conditions", "deprecated|v1beta1|conditions"),
    ("failureReason", "deprecated|v1beta1|failureReason"),
    ("failureMessage", "deprecated|v1beta1|failureMessage"),
    ("v1beta2|conditions", "conditions"),
];
pub const PROVISIONED: (&str, &str) = ("ready", "initialization|provisioned");
pub const NAMING: (&str, &str) = ("namingStrategy", "naming");
pub const TIMEOUT: (&str, &str) = ("guestSoftPowerOffTimeout", "guestSoftPowerOffTimeoutSeconds");

/// The fields in which an empty value has a meaning. They are not changed.
const VERBATIM: [&str; 7] = [
    "allowedNamespaces",
    "customVMXKeys",
    "dhcp4Overrides",
    "dhcp6Overrides",
    "failureDomainSelector",
    "annotations",
    "labels",
];
/// The fields that v1beta2 requires or accepts even if they are empty.
const KEPT_IF_EMPTY: [&str; 6] = ["network", "networkName", "region", "spec", "topology", "zone"];
/// The smallest value that v1beta2 accepts. In v1beta1, a smaller value means "use the default".
const MINIMA: [(&str, i64); 7] = [
    ("cpu", 1),
    ("diskGiB", 1),
    ("memory", 1),
    ("memoryMiB", 1),
    ("numCPUs", 2),
    ("numCoresPerSocket", 1),
    ("port", 1),
];
/// Go's v1beta1 types leave these out when they are false.
const OMITTED_IF_FALSE: [&str; 6] =
    ["connected", "dhcp4", "dhcp6", "disableClusterModule", "ready", "skipIPAllocation"];

/// Converts v1beta1 to v1beta2. Values that v1beta2 cannot express are dropped.
pub fn convert_up(old: &Value) -> Value {
    let (mut new, kind) = (old.clone(), old["kind"].as_str().unwrap_or_default());
    if let Some(spec) = machine_spec(&mut new) {
        take(spec, "failureDomain");
        spec.get_mut("network").and_then(Value::as_object_mut).map(|it| it.remove("preferredAPIServerCidr"));
        move_field(spec, NAMING.0, NAMING.1);
        if let Some(seconds) = take(spec, TIMEOUT.0).as_ref().and_then(Value::as_str).and_then(parse_seconds)
        {
            put(spec, TIMEOUT.1, seconds.into());
        }
        if let Some(Value::Object(reference)) = spec.get_mut("bootstrapRef") {
            reference.retain(|field, _| field == "name");
        }
        normalise_clone_mode(spec);
        // v1beta1 only logs the name of a data disk, so it may be empty. v1beta2 needs it as a key.
        for disk in spec.get_mut("dataDisks").and_then(Value::as_array_mut).into_iter().flatten() {
            if disk["name"] == "" {
                disk["name"] = "unnamed".into();
            }
        }
    }
    for list in ["/spec/clusterModules", "/spec/template/spec/clusterModules"] {
        if let Some(Value::Array(modules)) = new.pointer_mut(list) {
            // Such an entry names no module, and would make the whole object undecodable.
            modules.retain(|module| module["moduleUUID"] != "");
        }
    }
    for tag in ["/spec/region", "/spec/zone"] {
        new.pointer_mut(tag).and_then(Value::as_object_mut).map(|tag| tag.remove("autoConfigure"));
    }
    if let Some(spec) = new.get_mut("spec") {
        drop_zero_values(spec);
    }
    if let Some(status) = new.get_mut("status") {
        for (from, to) in status_moves(kind) {
            move_field(status, from, to);
        }
        take(status, "v1beta2");
        normalise_clone_mode(status);
        if let Some(Value::Object(domains)) = take(status, "failureDomains").filter(|it| *it != json!({})) {
            let named = |(name, mut domain): (String, Value)| {
                put(&mut domain, "name", name.into());
                domain
            };
            put(status, "failureDomains", domains.into_iter().map(named).collect());
        }
    }
    if new["status"] == json!({}) {
        take(&mut new, "status");
    }
    new
}

/// Converts v1beta2 to v1beta1. Values that v1beta1 cannot express are dropped.
pub fn convert_down(new: &Value, namespace: &str) -> Value {
    let (mut old, kind) = (new.clone(), new["kind"].as_str().unwrap_or_default());
    if let Some(spec) = machine_spec(&mut old) {
        move_field(spec, NAMING.1, NAMING.0);
        if let Some(seconds) = take(spec, TIMEOUT.1).and_then(|seconds| seconds.as_u64()) {
            put(spec, TIMEOUT.0, kube::core::Duration::from(Duration::from_secs(seconds)).to_string().into());
        }
        // The API server would add this default at the next write, and that would look like an edit.
        if spec["powerOffMode"].is_null() {
            put(spec, "powerOffMode", "hard".into());
        }
        if let Some(reference) = spec.get_mut("bootstrapRef") {
            for (field, value) in [("apiVersion", "v1"), ("kind", "Secret"), ("namespace", namespace)] {
                put(reference, field, value.into());
            }
        }
    }
    match kind {
        "VSphereMachineTemplate" => drop(take(&mut old, "status")),
        "VSphereClusterTemplate" => {
            old.pointer_mut("/spec/template").and_then(Value::as_object_mut).map(|it| it.remove("metadata"));
        }
        _ => {}
    }
    if let Some(status) = old.get_mut("status") {
        for (to, from) in status_moves(kind).rev() {
            move_field(status, from, to);
        }
        take(status, "deprecated");
        if let Some(Value::Array(domains)) = take(status, "failureDomains") {
            let keyed = |mut domain| Some((take(&mut domain, "name")?.as_str()?.to_owned(), domain));
            put(
                status,
                "failureDomains",
                domains.into_iter().filter_map(keyed).collect::<Map<_, _>>().into(),
            );
        }
    }
    old
}

pub fn status_moves(kind: &str) -> impl DoubleEndedIterator<Item = (&'static str, &'static str)> {
    STATUS_MOVES.into_iter().chain(matches!(kind, "VSphereCluster" | "VSphereMachine").then_some(PROVISIONED))
}

/// The JSON pointer to the machine spec in this kind, if it has one.
pub fn machine_spec_path(kind: &str) -> Option<&'static str> {
    match kind {
        "VSphereMachine" | "VSphereVM" => Some("/spec"),
        "VSphereMachineTemplate" => Some("/spec/template/spec"),
        _ => None,
    }
}

fn machine_spec(object: &mut Value) -> Option<&mut Value> {
    let path = machine_spec_path(object["kind"].as_str()?)?;
    object.pointer_mut(path)
}

/// Parses a duration as seconds. It rounds up, so that a timeout never gets shorter.
fn parse_seconds(text: &str) -> Option<i32> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative())?;
    let seconds = Duration::from(parsed).as_nanos().div_ceil(1_000_000_000);
    (seconds > 0).then(|| seconds.try_into().unwrap_or(i32::MAX))
}

/// v1beta1 accepts any text as the clone mode, and makes a full clone for an unknown one.
fn normalise_clone_mode(parent: &mut Value) {
    match parent["cloneMode"].as_str() {
        None | Some("linkedClone") => {}
        Some("") => drop(take(parent, "cloneMode")),
        Some(_) => put(parent, "cloneMode", "fullClone".into()),
    }
}

/// Removes the zero values that v1beta1 uses for "not set", and that v1beta2 refuses.
fn drop_zero_values(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| item != "");
            items.iter_mut().for_each(drop_zero_values);
        }
        Value::Object(fields) => fields.retain(|name, field| {
            if VERBATIM.contains(&name.as_str()) {
                return true;
            }
            drop_zero_values(field);
            let is_too_small = |(known, minimum): (&str, i64)| {
                known == name && field.as_i64().is_some_and(|it| it < minimum)
            };
            let is_blank = field == "" || field.as_object().is_some_and(Map::is_empty);
            KEPT_IF_EMPTY.contains(&name.as_str()) || !is_blank && !MINIMA.into_iter().any(is_too_small)
        }),
        _ => {}
    }
}

/// Removes the false values that a client with Go's v1beta1 types would omit.
pub fn omit_as_go_does(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(omit_as_go_does),
        Value::Object(fields) => {
            fields.retain(|name, field| *field != false || !OMITTED_IF_FALSE.contains(&name.as_str()));
            fields.values_mut().for_each(omit_as_go_does);
        }
        _ => {}
    }
}

pub fn move_field(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(object, from) {
        put(object, to, value);
    }
}

/// Removes and returns the value at `path`. Parent objects that become empty are removed too.
pub fn take(object: &mut Value, path: &str) -> Option<Value> {
    let fields = object.as_object_mut()?;
    let Some((first, rest)) = path.split_once('|') else { return fields.remove(path) };
    let taken = take(fields.get_mut(first)?, rest)?;
    fields.retain(|name, field| name != first || *field != json!({}));
    Some(taken)
}

/// Sets the value at `path`, and creates any missing parent objects.
pub fn put(object: &mut Value, path: &str, value: Value) {
    let Value::Object(fields) = object else { return };
    match path.split_once('|') {
        Some((first, rest)) => put(fields.entry(first).or_insert_with(|| json!({})), rest, value),
        None => drop(fields.insert(path.into(), value)),
    }
}

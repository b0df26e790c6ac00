//! Moves the fields of an object from where one version has them to where the other does.
//!
//! It works on JSON, so a value that is not what the schema says passes through, and never stops a list.
//! A path is field names joined by `|`, which unlike a dot is in no annotation's key.

use std::time::Duration;

use serde_json::{Map, Value, json};

/// Where v1beta1 has a field of the status, and where v1beta2 does. In this order, none overwrites another.
pub const STATUS_MOVES: [(&str, &str); 4] = [
    ("conditions", "deprecated|v1beta1|conditions"),
    ("failureReason", "deprecated|v1beta1|failureReason"),
    ("failureMessage", "deprecated|v1beta1|failureMessage"),
    ("v1beta2|conditions", "conditions"),
];
pub const PROVISIONED: (&str, &str) = ("ready", "initialization|provisioned");
pub const NAMING: (&str, &str) = ("namingStrategy", "naming");
pub const TIMEOUT: (&str, &str) = ("guestSoftPowerOffTimeout", "guestSoftPowerOffTimeoutSeconds");

/// In these, an empty value means something.
const VERBATIM: [&str; 7] = [
    "allowedNamespaces",
    "customVMXKeys",
    "dhcp4Overrides",
    "dhcp6Overrides",
    "failureDomainSelector",
    "annotations",
    "labels",
];
/// v1beta2 wants these even if they are empty, or does not mind.
const KEPT_IF_EMPTY: [&str; 6] = ["network", "networkName", "region", "spec", "topology", "zone"];
/// The least that v1beta2 takes. Anything below meant "the default".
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

/// v1beta1 to v1beta2.
pub fn raise(old: &Value) -> Value {
    let (mut new, kind) = (old.clone(), old["kind"].as_str().unwrap_or_default());
    if let Some(spec) = machine_spec(&mut new) {
        take(spec, "failureDomain");
        spec.get_mut("network").and_then(Value::as_object_mut).map(|it| it.remove("preferredAPIServerCidr"));
        shift(spec, NAMING.0, NAMING.1);
        if let Some(seconds) = take(spec, TIMEOUT.0).as_ref().and_then(Value::as_str).and_then(seconds_in) {
            put(spec, TIMEOUT.1, seconds.into());
        }
        if let Some(Value::Object(reference)) = spec.get_mut("bootstrapRef") {
            reference.retain(|field, _| field == "name");
        }
        name_clone_mode(spec);
        // v1beta1 only logs the name of a data disk, so it may be empty. v1beta2 needs it as a key.
        for disk in spec.get_mut("dataDisks").and_then(Value::as_array_mut).into_iter().flatten() {
            if disk["name"] == "" {
                disk["name"] = "unnamed".into();
            }
        }
    }
    if let Some(Value::Array(modules)) = new.pointer_mut("/spec/clusterModules") {
        // Such an entry names no module, and would make the whole cluster undecodable.
        modules.retain(|module| module["moduleUUID"] != "");
    }
    for tag in ["/spec/region", "/spec/zone"] {
        new.pointer_mut(tag).and_then(Value::as_object_mut).map(|tag| tag.remove("autoConfigure"));
    }
    if let Some(spec) = new.get_mut("spec") {
        drop_blanks(spec);
    }
    if let Some(status) = new.get_mut("status") {
        for (from, to) in status_moves(kind) {
            shift(status, from, to);
        }
        take(status, "v1beta2");
        name_clone_mode(status);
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

/// v1beta2 to v1beta1.
pub fn lower(new: &Value, namespace: &str) -> Value {
    let (mut old, kind) = (new.clone(), new["kind"].as_str().unwrap_or_default());
    if let Some(spec) = machine_spec(&mut old) {
        shift(spec, NAMING.1, NAMING.0);
        if let Some(seconds) = take(spec, TIMEOUT.1).and_then(|seconds| seconds.as_u64()) {
            put(spec, TIMEOUT.0, kube::core::Duration::from(Duration::from_secs(seconds)).to_string().into());
        }
        // The API server would add it at the next write, which would then count as an edit.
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
            shift(status, from, to);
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

/// Where a kind has the spec of a machine.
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

/// Rounded up, so that a wait is never cut short.
fn seconds_in(text: &str) -> Option<i32> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative())?;
    let seconds = Duration::from(parsed).as_nanos().div_ceil(1_000_000_000);
    (seconds > 0).then(|| seconds.try_into().unwrap_or(i32::MAX))
}

/// v1beta1 takes any text, and makes a full clone of whatever it does not know.
fn name_clone_mode(parent: &mut Value) {
    match parent["cloneMode"].as_str() {
        None | Some("linkedClone") => {}
        Some("") => drop(take(parent, "cloneMode")),
        Some(_) => put(parent, "cloneMode", "fullClone".into()),
    }
}

/// Removes the zero values that v1beta1 uses for "not set", and that v1beta2 refuses.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| item != "");
            items.iter_mut().for_each(drop_blanks);
        }
        Value::Object(fields) => fields.retain(|name, field| {
            if VERBATIM.contains(&name.as_str()) {
                return true;
            }
            drop_blanks(field);
            let is_too_small =
                |(known, least): (&str, i64)| known == name && field.as_i64().is_some_and(|it| it < least);
            let is_blank = field == "" || field.as_object().is_some_and(Map::is_empty);
            KEPT_IF_EMPTY.contains(&name.as_str()) || !is_blank && !MINIMA.into_iter().any(is_too_small)
        }),
        _ => {}
    }
}

/// What is left of a v1beta2 object after a trip through a client with Go's v1beta1 types.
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

fn shift(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(object, from) {
        put(object, to, value);
    }
}

/// Also removes the objects on the way that it leaves empty.
pub fn take(object: &mut Value, path: &str) -> Option<Value> {
    let fields = object.as_object_mut()?;
    let Some((first, rest)) = path.split_once('|') else { return fields.remove(path) };
    let taken = take(fields.get_mut(first)?, rest)?;
    fields.retain(|name, field| name != first || *field != json!({}));
    Some(taken)
}

/// Also makes the objects on the way.
pub fn put(object: &mut Value, path: &str, value: Value) {
    let Value::Object(fields) = object else { return };
    match path.split_once('|') {
        Some((first, rest)) => put(fields.entry(first).or_insert_with(|| json!({})), rest, value),
        None => drop(fields.insert(path.into(), value)),
    }
}

//! Scenarios for `hive-machineset`. They are modules of one binary so that they share their servers: a hub
//! of each generation, one API server for all remote clusters, and moto.

mod applied;
mod autoscaling;
mod bad_input;
mod conflicts;
mod connectivity;
mod copies;
mod credentials;
mod deletion;
mod doctor;
mod drift;
mod exercises;
mod generated;
mod idle;
mod images;
mod interlock;
mod last_release;
mod lifecycle;
mod limits;
mod missing_sets;
mod networks;
mod ownership;
mod plan;
mod platforms;
mod preconditions;
mod preflight;
mod preview;
mod removed_fields;
mod restores;
mod status;
mod subnets;
mod takeover;
mod untrusted;
mod writing;
mod zones;

use keelson_harness::Object;
use serde_json::{Value, json};

const APPLIED: &str = "Applied";
const GENERATED: &str = "MachineSetsGenerated";
const SYNCED: &str = "Synced";

/// A set's `spec.template.spec`, which has the labels and taints for its Nodes, and the providerSpec.
fn node(set: &Object) -> &Value {
    &set["spec"]["template"]["spec"]
}

/// A patch of [`node`].
fn node_patch(changes: &Value) -> Value {
    json!({"spec": {"template": {"spec": changes}}})
}

/// A patch of a set's providerSpec.
fn provider_patch(changes: &Value) -> Value {
    node_patch(&json!({"providerSpec": {"value": changes}}))
}

/// The changes that put a ClusterDeployment on a platform without machine pools.
fn on_no_platform() -> Value {
    json!({"spec": {"platform": {"aws": null, "none": {}}}})
}

fn taint(key: &str, value: &str, effect: &str) -> Value {
    json!({"key": key, "value": value, "effect": effect})
}

/// Removes nulls and zero values, which Go reads like absent fields.
fn without_zeros(value: &Value) -> Value {
    let is_zero = |value: &Value| [json!(null), json!(0), json!(""), json!([]), json!({})].contains(value);
    match value {
        Value::Object(fields) => {
            let pruned = fields.iter().map(|(name, field)| (name.clone(), without_zeros(field)));
            pruned.filter(|(_, field)| !is_zero(field)).collect()
        }
        Value::Array(items) => items.iter().map(without_zeros).collect(),
        other => other.clone(),
    }
}

//! The status of a MachinePool, in the form that Hive keeps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::remote::ErrorFields;
use super::{TaintId, nullable};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    pub replicas: Option<i32>,
    #[serde(deserialize_with = "nullable")]
    pub machine_sets: Vec<SetSummary>,
    #[serde(deserialize_with = "nullable")]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub owned: Owned,
    /// Which replica of Hive's controller reconciles the pool.
    pub controlled_by_replica: Option<i64>,
}

/// The labels and taints that the pool has applied to its sets. Only these may be removed from a set again.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Owned {
    #[serde(rename = "ownedLabels", skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub labels: Vec<String>,
    #[serde(
        rename = "ownedMachineLabels",
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "nullable"
    )]
    pub machine_labels: Vec<String>,
    #[serde(rename = "ownedTaints", skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub taints: Vec<TaintId>,
}

impl Owned {
    /// The union of both lists.
    pub fn with(mut self, more: &Self) -> Self {
        self.labels.extend_from_slice(&more.labels);
        self.machine_labels.extend_from_slice(&more.machine_labels);
        self.taints.extend_from_slice(&more.taints);
        self
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.labels.iter().all(|key| self.labels.contains(key))
            && other.machine_labels.iter().all(|key| self.machine_labels.contains(key))
            && other.taints.iter().all(|taint| self.taints.contains(taint))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetSummary {
    pub name: String,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub min_replicas: i32,
    pub max_replicas: i32,
    #[serde(flatten)]
    pub error: ErrorFields,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

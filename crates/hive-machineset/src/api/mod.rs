//! Narrow views of Hive's and OpenShift's kinds. All writes are patches, so other fields survive.

pub mod config;
pub mod platform;
pub mod remote;
pub mod status;
pub mod v1;
pub mod v1alpha1;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

pub type Labels = BTreeMap<String, String>;

pub const SYNCSET_PAUSE: &str = "hive.openshift.io/syncset-pause";
pub const UNREACHABLE: &str = "Unreachable";

/// Go writes an empty list or map as `null`, and an open schema stores it so.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub value: String,
    pub effect: String,
    /// A patch replaces the whole list, so each entry carries what else it had.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// What makes two taints the same one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct TaintId {
    pub key: String,
    pub effect: String,
}

impl Taint {
    pub fn id(&self) -> TaintId {
        TaintId { key: self.key.clone(), effect: self.effect.clone() }
    }
}

/// A ClusterDeployment's conditions, less the times and texts whose changes should wake nobody.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ClusterConditions(#[serde(deserialize_with = "nullable")] Vec<ClusterCondition>);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct ClusterCondition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl ClusterConditions {
    /// `None` if the condition is absent or Unknown.
    pub fn get(&self, type_: &str) -> Option<bool> {
        match self.0.iter().find(|condition| condition.type_ == type_)?.status.as_str() {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }
}

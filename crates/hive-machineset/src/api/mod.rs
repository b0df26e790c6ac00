//! The fields of Hive's and OpenShift's kinds that this controller uses. Every write is a patch, so the
//! fields that are not modelled here are preserved.

pub mod config;
pub mod name_lease;
pub mod platform;
pub mod remote;
pub mod status;
pub mod v1;
pub mod v1alpha1;

use std::collections::BTreeMap;

use keelson_cloud::nullable;
use keelson_core::values::boolean;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub type Labels = BTreeMap<String, String>;

pub const SYNCSET_PAUSE: &str = "hive.openshift.io/syncset-pause";
pub const RECONCILE_PAUSE: &str = "hive.openshift.io/reconcile-pause";
pub const UNREACHABLE: &str = "Unreachable";

/// A reference to an object in the same namespace.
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
    /// The taint's other fields. A merge patch replaces the whole list of taints, so they must be written
    /// back.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// Two taints are the same taint if they have the same key and effect.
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

/// A ClusterDeployment's conditions. Times and messages are left out, so that a change to them does not
/// trigger a reconcile.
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

/// Whether an annotation has a value that Go's `strconv.ParseBool` reads as true.
pub fn is_annotation_true(object: &impl ResourceExt, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| boolean(value) == Ok(true))
}

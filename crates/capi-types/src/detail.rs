//! A fuller view of a Machine, for the providers that create Machines or follow their Nodes.
//!
//! It changes far more often than [`Machine`](crate::Machine), which infrastructure providers use.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_conditions::Conditions;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ProviderRef;
use crate::views::{GROUP, view};

view!(MachineDetail as Machine, GROUP, "machines");

/// One node of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct MachineDetail {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    /// What is asked for.
    pub spec: MachineDetailSpec,
    /// What core has observed.
    pub status: MachineDetailStatus,
}

/// What is asked of a Machine. What is not set is empty, and is not written.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDetailSpec {
    /// The name of its Cluster.
    pub cluster_name: String,
    /// The Kubernetes version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The failure domain to place it in.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub failure_domain: String,
    /// The infrastructure provider's object.
    pub infrastructure_ref: ProviderRef,
    /// How the node joins its cluster.
    pub bootstrap: BootstrapDetail,
    /// The timeouts of its deletion in seconds, by field name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deletion: BTreeMap<String, Value>,
    /// Further conditions that it needs to count as ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readiness_gates: Vec<Value>,
    /// Taints for its Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Value>,
}

/// How a Machine joins its cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootstrapDetail {
    /// The bootstrap provider's object.
    pub config_ref: ProviderRef,
    /// The Secret with the bootstrap data, once that is ready.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data_secret_name: String,
}

/// What core has observed of a Machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDetailStatus {
    node_ref: NodeRef,
    /// Core's conditions, and `UpToDate`, which is its owner's.
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct NodeRef {
    name: String,
}

impl MachineDetail {
    /// The name of its Node, once it has joined.
    pub fn node_name(&self) -> Option<&str> {
        Some(&*self.status.node_ref.name).filter(|name| !name.is_empty())
    }
}

//! Views of Cluster API's Machines and MachinePools, with what it takes to create Machines and follow
//! their Nodes. They change far more often than the view that infrastructure providers use.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_capi_types::{GROUP, ProviderRef, view};
use keelson_conditions::Conditions;
use serde::{Deserialize, Serialize};
use serde_json::Value;

view!(MachineDetail as Machine, GROUP, "machines");
view!(MachinePool, GROUP, "machinepools");
view!(ClusterHealth as Cluster, GROUP, "clusters");

pub type Machines = Vec<Arc<MachineDetail>>;

/// A Cluster's conditions. They change too often to be cached with the rest of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterHealth {
    pub metadata: ObjectMeta,
    pub status: ClusterHealthStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterHealthStatus {
    pub conditions: Conditions,
}

/// One node of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct MachineDetail {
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
    /// Its server, once there is one.
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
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

/// A group of workers that the infrastructure provider scales, all from one bootstrap Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachinePool {
    pub metadata: ObjectMeta,
    spec: PoolSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    cluster_name: String,
    template: PoolTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct PoolTemplate {
    spec: MachineDetailSpec,
}

impl MachinePool {
    pub fn cluster_name(&self) -> &str {
        &self.spec.cluster_name
    }

    /// What each of its machines is like.
    pub fn machine(&self) -> &MachineDetailSpec {
        &self.spec.template.spec
    }
}

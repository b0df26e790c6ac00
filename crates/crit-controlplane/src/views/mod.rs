//! Partial types for Cluster API's Machines and MachinePools, with the fields needed to create Machines and
//! track their Nodes.
//!
//! These fields change often, so the shared types that infrastructure providers cache leave them out.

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

/// A Cluster API Machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct MachineDetail {
    pub metadata: ObjectMeta,
    /// The desired state.
    pub spec: MachineDetailSpec,
    /// The state that Cluster API has observed.
    pub status: MachineDetailStatus,
}

/// A Machine's spec. Unset fields are empty and are not serialised.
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
    /// The ID of the Machine's server, once that exists.
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    /// The infrastructure provider's object.
    pub infrastructure_ref: ProviderRef,
    /// How the node joins its cluster.
    pub bootstrap: BootstrapDetail,
    /// The timeouts of its deletion in seconds, by field name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deletion: BTreeMap<String, Value>,
    /// Additional conditions that the Machine must meet to be ready.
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

/// A Machine's status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDetailStatus {
    node_ref: NodeRef,
    /// Cluster API sets these, except for `UpToDate`, which the Machine's owner sets.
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

    /// The spec of each machine in the pool.
    pub fn machine(&self) -> &MachineDetailSpec {
        &self.spec.template.spec
    }
}

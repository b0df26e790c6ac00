//! The kinds that the controller reads and writes. Other projects own them, so each type has only the fields
//! that are used.

mod cluster;
pub mod documents;
mod infrastructure;
mod metadata;

use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::cluster::Cluster;
pub use self::infrastructure::{Infrastructure, InfrastructureStatus, LastError, LastOperation};
pub use self::metadata::Metadata;

/// The object in which firewall-controller-manager describes a shoot's firewalls. Only its metadata is used.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "firewall.metal-stack.io", version = "v2", kind = "FirewallDeployment", namespaced)]
#[kube(schema = "disabled", derive = "PartialEq")]
pub struct FirewallDeploymentSpec {}

/// A Deployment in any namespace of the seed. The type is declared cluster-scoped, so that a list covers all
/// namespaces.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "apps", version = "v1", kind = "Deployment", root = "SeedDeployment")]
#[kube(status = "DeploymentStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default)]
pub struct DeploymentSpec {
    pub replicas: Option<i32>,
    pub template: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    pub observed_generation: Option<i64>,
    pub replicas: i32,
    pub updated_replicas: i32,
}

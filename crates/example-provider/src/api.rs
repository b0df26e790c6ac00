//! The provider's only kind.

use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The desired state of a server.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Server", namespaced)]
#[kube(status = "ServerStatus", derive = "PartialEq")]
pub struct ServerSpec {
    /// The number of CPUs.
    pub cpus: u32,
    /// Whether the server is powered on.
    pub running: bool,
}

/// The observed state of a server.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ServerStatus {
    /// Ready says whether the server matches the spec. Synced says whether the last reconcile succeeded.
    #[serde(default)]
    pub conditions: Conditions,
}

impl HasConditions for ServerStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

//! Fields that the contract gives the same shape in every provider's kinds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a cluster's Kubernetes API is served.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ApiEndpoint {
    /// The address or DNS name. Empty counts as unset.
    pub host: String,
    /// The TCP port.
    pub port: i32,
}

/// Milestones that Cluster API waits for.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Initialization {
    /// True once provisioning has completed. It stays true; later health is in the Ready condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned: Option<bool>,
}

impl Initialization {
    /// Provisioning has completed.
    pub const PROVISIONED: Self = Self { provisioned: Some(true) };
}

/// One address of a machine.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct MachineAddress {
    /// Hostname, InternalIP, ExternalIP, InternalDNS or ExternalDNS.
    #[serde(rename = "type")]
    pub type_: String,
    /// The address or name.
    pub address: String,
}

impl MachineAddress {
    /// How many addresses a Machine's status accepts.
    pub const MAX_COUNT: usize = 256;

    /// An address that is reachable from outside the cluster.
    pub fn external_ip(address: impl Into<String>) -> Self {
        Self { type_: "ExternalIP".into(), address: address.into() }
    }

    /// A name that resolves only inside the cluster.
    pub fn internal_dns(name: impl Into<String>) -> Self {
        Self { type_: "InternalDNS".into(), address: name.into() }
    }

    /// An address that is reachable only from inside.
    pub fn internal_ip(address: impl Into<String>) -> Self {
        Self { type_: "InternalIP".into(), address: address.into() }
    }
}

/// Metadata that Cluster API gives to each object it makes from a template.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Labels for the new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations for the new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

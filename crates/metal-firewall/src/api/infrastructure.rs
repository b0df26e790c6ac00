//! Gardener's `Infrastructure`.
//!
//! Every object that the CRD admits can be decoded. Otherwise the framework would write a decoding error to
//! another provider's object.
//!
//! The status has only the fields that this controller uses. Writes are patches, so the other fields are
//! kept.

use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "extensions.gardener.cloud", version = "v1alpha1", kind = "Infrastructure", namespaced)]
#[kube(status = "InfrastructureStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct InfrastructureSpec {
    #[serde(rename = "type")]
    pub provider: String,
    pub class: Option<String>,
    pub secret_ref: SecretReference,
    pub provider_config: Value,
    /// The key, encoded in base64.
    pub ssh_public_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SecretReference {
    pub name: String,
    pub namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InfrastructureStatus {
    pub last_operation: Option<LastOperation>,
    pub last_error: Option<LastError>,
    pub observed_generation: Option<i64>,
    pub provider_status: Value,
    /// The state that gardenlet copies to another seed during a migration.
    pub state: Value,
    #[serde(rename = "nodesCIDR")]
    pub nodes_cidr: Option<String>,
    #[serde(rename = "egressCIDRs")]
    pub egress_cidrs: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastOperation {
    #[serde(rename = "type")]
    pub operation: String,
    pub state: String,
    pub progress: i32,
    pub description: String,
    pub last_update_time: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastError {
    pub description: String,
    pub codes: Option<Vec<String>>,
    pub last_update_time: Option<String>,
}

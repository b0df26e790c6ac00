//! The Azure settings of a ClusterDeployment and of a pool.

use serde::{Deserialize, Serialize};

use crate::api::Reference;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureCluster {
    pub region: String,
    /// Empty for the public cloud.
    pub cloud_name: String,
    pub credentials_secret_ref: Reference,
}

/// The ClusterDeployment's `spec.clusterMetadata.platform.azure`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureMetadata {
    pub resource_group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzurePool {
    #[serde(rename = "type")]
    pub vm_size: String,
    pub zones: Vec<String>,
    pub os_disk: OsDisk,
    pub os_image: OsImage,
    #[serde(rename = "osImageID")]
    pub os_image_id: String,
    pub virtual_network: String,
    pub compute_subnet: String,
    pub network_resource_group_name: String,
    pub outbound_type: String,
    pub vm_networking_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    #[serde(rename = "diskSizeGB")]
    pub size: i64,
    pub disk_type: String,
    pub disk_encryption_set: Option<DiskEncryptionSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskEncryptionSet {
    pub subscription_id: String,
    pub resource_group: String,
    pub name: String,
}

/// A marketplace image.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsImage {
    pub publisher: String,
    pub offer: String,
    pub sku: String,
    pub version: String,
    pub plan: String,
}

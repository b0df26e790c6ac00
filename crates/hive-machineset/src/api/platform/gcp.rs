//! The GCP settings of a pool. Untyped fields are copied to the providerSpec as they are.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GcpPool {
    #[serde(rename = "type")]
    pub machine_type: String,
    pub zones: Vec<String>,
    pub os_disk: OsDisk,
    #[serde(rename = "networkProjectID")]
    pub network_project_id: String,
    pub service_account: String,
    pub secure_boot: String,
    pub on_host_maintenance: String,
    pub tags: Vec<String>,
    pub user_tags: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    #[serde(rename = "diskSizeGB")]
    pub size: i64,
    pub disk_type: String,
    pub encryption_key: Option<Value>,
}

//! The Nutanix settings of a ClusterDeployment and of a pool. Untyped fields are copied to the providerSpec.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NutanixCluster {
    pub failure_domains: Vec<NutanixDomain>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NutanixDomain {
    pub name: String,
    pub prism_element: PrismElement,
    #[serde(rename = "subnetUUIDs")]
    pub subnets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PrismElement {
    pub uuid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NutanixPool {
    /// The number of sockets. A machine gets `cpus` times `coresPerSocket` vCPUs.
    pub cpus: i64,
    pub cores_per_socket: i64,
    #[serde(rename = "memoryMiB")]
    pub memory: i64,
    pub os_disk: OsDisk,
    pub failure_domains: Vec<String>,
    pub boot_type: String,
    pub project: Option<Value>,
    pub categories: Vec<Value>,
    pub gpus: Vec<Value>,
    pub data_disks: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    #[serde(rename = "diskSizeGiB")]
    pub size: i64,
}

//! The vSphere settings of a ClusterDeployment and of a pool.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VsphereCluster {
    /// Absent until Hive has converted the deprecated flat fields.
    pub infrastructure: Option<VsphereInfrastructure>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VsphereInfrastructure {
    pub vcenters: Vec<Vcenter>,
    pub failure_domains: Vec<VsphereDomain>,
    /// Present if the cluster uses static IP addresses.
    pub hosts: Vec<Host>,
}

/// An entry can also hold a password, which is deliberately not read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Vcenter {
    pub server: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VsphereDomain {
    pub name: String,
    pub server: String,
    pub zone_type: String,
    pub topology: Topology,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Topology {
    pub datacenter: String,
    pub compute_cluster: String,
    pub datastore: String,
    pub networks: Vec<String>,
    pub resource_pool: String,
    pub folder: String,
    pub template: String,
    #[serde(rename = "tagIDs")]
    pub tag_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    pub role: String,
    pub network_device: NetworkDevice,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkDevice {
    pub nameservers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VspherePool {
    pub cpus: i64,
    pub cores_per_socket: i64,
    #[serde(rename = "memoryMB")]
    pub memory: i64,
    pub os_disk: OsDisk,
    /// The names of failure domains.
    pub zones: Vec<String>,
    pub resource_pool: String,
    #[serde(rename = "tagIDs")]
    pub tag_ids: Vec<String>,
    pub data_disks: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    #[serde(rename = "diskSizeGB")]
    pub size: i64,
}

//! The OpenStack settings of a ClusterDeployment and of a pool.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenStackPool {
    pub flavor: String,
    /// Without a root volume, a machine boots from the flavor's ephemeral disk.
    pub root_volume: Option<RootVolume>,
    #[serde(rename = "additionalSecurityGroupIDs")]
    pub additional_security_group_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RootVolume {
    pub size: i64,
    #[serde(rename = "type")]
    pub volume_type: String,
}

/// No field is needed, because the controller never calls OpenStack.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct OpenStackCluster {}

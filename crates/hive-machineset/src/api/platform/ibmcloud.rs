//! The IBM Cloud settings of a pool.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IbmPool {
    #[serde(rename = "type")]
    pub profile: String,
    pub zones: Vec<String>,
    pub boot_volume: BootVolume,
    /// Either empty, or one for each zone.
    pub dedicated_hosts: Vec<DedicatedHost>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootVolume {
    pub encryption_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DedicatedHost {
    /// Empty for a host that the installer created.
    pub name: String,
}

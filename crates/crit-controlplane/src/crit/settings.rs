//! The values that all hosts of a cluster share, and that cannot change while it runs.

use std::collections::BTreeMap;

/// The values of some or all settings.
pub type Settings = BTreeMap<Setting, String>;

/// A value that is fixed when the cluster first starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    ClusterName,
    ClusterDomain,
    PodSubnet,
    ServiceSubnet,
}

impl Setting {
    pub const ALL: [Self; 4] = [Self::ClusterName, Self::ClusterDomain, Self::PodSubnet, Self::ServiceSubnet];

    /// The setting's field name in crit's configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterName => "clusterName",
            Self::ClusterDomain => "clusterDomain",
            Self::PodSubnet => "podSubnet",
            Self::ServiceSubnet => "serviceSubnet",
        }
    }

    /// The value that crit uses if the field is unset.
    pub fn crit_default(self) -> &'static str {
        match self {
            Self::ClusterName => "crit",
            Self::ClusterDomain => "cluster.local",
            Self::PodSubnet => "10.253.0.0/16",
            Self::ServiceSubnet => "10.254.0.0/16",
        }
    }
}

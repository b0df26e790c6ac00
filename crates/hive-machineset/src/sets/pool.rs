//! A pool and its cluster, in a form that is the same for both of Hive's API versions.

use crate::api::{Labels, Taint};

/// Hive's two API versions. They write slightly different providerSpecs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    V1alpha1,
    V1,
}

/// The settings that all pools of a cluster share.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub generation: Generation,
    /// The namespace and name of its ClusterDeployment.
    pub deployment: String,
    pub infra_id: String,
}

/// A pool from either API version.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub name: String,
    pub size: Size,
    /// The pool sets neither replicas nor autoscaling, so `size` is 0 only by default.
    pub has_no_size: bool,
    pub node_labels: Labels,
    pub machine_labels: Labels,
    pub taints: Vec<Taint>,
    /// The pool lacks a setting that a new set needs. Its existing sets are still synced.
    pub keeps_existing_sets_only: bool,
    /// Whether changes to the pool's platform settings are applied to existing sets.
    pub overrides_platform: bool,
}

/// The replicas of a pool, or of one of its sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub min: i32,
    pub max: i32,
    pub autoscaled: bool,
}

impl Size {
    /// A range that lets a set keep the replicas that it has.
    pub const ANY: Self = Self { min: 0, max: i32::MAX, autoscaled: false };

    /// Absent replicas mean 0. Hive does the same, although its CRD says that the default is 1.
    pub fn fixed(replicas: Option<i64>) -> Result<Self, String> {
        let given = replicas.unwrap_or(0);
        let replicas = i32::try_from(given).ok().filter(|replicas| *replicas >= 0);
        let replicas =
            replicas.ok_or_else(|| format!("replicas is {given}; it must be from 0 to {}", i32::MAX))?;
        Ok(Self { min: replicas, max: replicas, autoscaled: false })
    }

    pub fn between(min: i32, max: i32) -> Result<Self, String> {
        if (0..=max).contains(&min) {
            Ok(Self { min, max, autoscaled: true })
        } else {
            Err(format!("autoscaling is from {min} to {max}; minReplicas must be from 0 to maxReplicas"))
        }
    }

    /// The share of the zone at this index. The first zones get the remainder.
    pub fn share(self, zone: usize, zones: usize) -> Self {
        let part = |total: i32| {
            let total = usize::try_from(total).unwrap_or(0);
            i32::try_from(total / zones + usize::from(zone < total % zones)).unwrap_or(i32::MAX)
        };
        Self { min: part(self.min), max: part(self.max), ..self }
    }
}

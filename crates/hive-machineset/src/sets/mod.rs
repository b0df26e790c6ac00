//! Which sets a pool should have, and what must be written to get there. Nothing here does I/O.

mod applied;
pub mod autoscalers;
mod claim;
mod diff;
mod generate;
mod merge;
mod platform_override;
pub mod provider_spec;
mod step;
#[cfg(test)]
pub mod tests;

use serde_json::Value;

pub use self::claim::{Claimant, Rival, refuse};
pub use self::diff::{Diff, Rules};
pub use self::generate::{Wanted, generate, owned_by, set_name};
pub use self::platform_override::essence;
pub use self::step::{Step, Target, Write};
use crate::api::platform::AwsPool;
use crate::api::{Labels, Taint};

/// Hive's two APIs. They write slightly different providerSpecs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    V1alpha1,
    V1,
}

/// What all pools of a cluster share.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub generation: Generation,
    /// The namespace and name of its ClusterDeployment.
    pub deployment: String,
    pub infra_id: String,
    pub region: String,
    pub user_tags: Labels,
}

/// A pool of either generation.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub name: String,
    pub size: Size,
    /// It gives neither replicas nor autoscaling, so `size` is 0 by default and not by choice.
    pub has_no_size: bool,
    pub node_labels: Labels,
    pub machine_labels: Labels,
    pub taints: Vec<Taint>,
    pub aws: AwsPool,
    /// They stand in for discovery, so the zones in which the pool has a set stay beside them.
    pub default_zones: Vec<String>,
    /// The name of one more security group, in the VPC of the pool's subnets.
    pub extra_security_group: Option<String>,
    /// Edits of `aws` reach the sets that exist.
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
    /// Leaves a set with the replicas that it has.
    pub const ANY: Self = Self { min: 0, max: i32::MAX, autoscaled: false };

    /// Absent replicas are none, as in Hive, whatever its CRD says.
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

    /// The part of one zone among several. The first zones take the remainder.
    fn share(self, zone: usize, zones: usize) -> Self {
        let part = |total: i32| {
            let total = usize::try_from(total).unwrap_or(0);
            i32::try_from(total / zones + usize::from(zone < total % zones)).unwrap_or(i32::MAX)
        };
        Self { min: part(self.min), max: part(self.max), ..self }
    }
}

/// The AWS resources that a pool's machines use, each as a providerSpec refers to it.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub sites: Vec<Site>,
    pub security_groups: Vec<Value>,
    pub instance_profile: Value,
    /// Null if the pool names none, and no set has to be created.
    pub ami: Value,
    /// Which of these come from other objects of the cluster, in words.
    pub copied: Vec<String>,
}

/// Where one set goes.
#[derive(Clone, Debug)]
pub struct Site {
    pub zone: String,
    pub subnet: Value,
    /// If the subnet comes from another set, that in words.
    pub copied: Option<String>,
}

//! What a pass knows about a pool and its cluster before it makes any look-up.

use std::fmt::Display;

use keelson_core::Failure;
use kube::ResourceExt;
use serde_json::Value;

use super::fields::Source;
use crate::api::remote::MachineSet;
use crate::reason::{generation_failure, invalid};
use crate::sets::{Cluster, Generation, Pool};

/// The pool that the installer creates sets for.
pub const WORKER_POOL: &str = "worker";

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub pool: &'a Pool,
    /// All sets of the cluster, sorted by name.
    pub sets: &'a [MachineSet],
    /// The names of the pool's sets, in the order of an earlier sync.
    pub known_sets: &'a [String],
    /// Whether this controller has never synced the pool.
    pub is_takeover: bool,
}

/// A place in which a pool has one set: an availability zone or a failure domain.
#[derive(Clone, Debug)]
pub struct Zone {
    /// Empty for the only set of a pool that has no zones.
    pub key: String,
    /// The name that a new set gets. `None` means the pool's name with the lowest free index.
    pub set_name: Option<String>,
}

impl<'a> View<'a> {
    /// `<infra ID>-<pool>`, followed by `suffix`.
    pub fn set_name(self, suffix: impl Display) -> String {
        format!("{}-{}{suffix}", self.cluster.infra_id, self.pool.name)
    }

    /// The pool's sets. In v1alpha1, Hive did not label its sets, so they are also recognised by name.
    pub fn own_sets(self) -> impl Iterator<Item = &'a MachineSet> {
        let has_our_name = move |set: &MachineSet| {
            set.aws_zone().is_some_and(|zone| set.name_any() == self.set_name(format_args!("-{zone}")))
        };
        self.sets.iter().filter(move |set| {
            set.pool() == Some(&self.pool.name)
                || (self.cluster.generation == Generation::V1alpha1 && has_our_name(set))
        })
    }

    /// Whether the pool has machines but sets neither replicas nor autoscaling. Hive scales such a pool to 0,
    /// but the omission is most likely a mistake.
    pub fn has_machines_but_no_size(self) -> bool {
        self.pool.has_no_size && self.own_sets().any(|set| set.spec.replicas != Some(0))
    }

    /// The Linux sets with the role `worker`, oldest first.
    pub fn workers(self) -> impl Iterator<Item = &'a MachineSet> {
        let mut workers: Vec<_> = self.sets.iter().filter(|set| set.is_linux_worker()).collect();
        workers.sort_by_key(|set| &set.metadata.creation_timestamp);
        workers.into_iter()
    }

    /// The sets that a new set may copy values from, oldest first: the installer's, and the pool `worker`'s.
    /// A set that an administrator made may have a network or permissions that a pool should not get.
    ///
    /// `is_installers` gets the name of an unlabelled set without `<infra ID>-`, and its providerSpec.
    pub fn sources(self, kind: &str, is_installers: impl Fn(&str, &Value) -> bool) -> Vec<Source<'a>> {
        let prefix = format!("{}-", self.cluster.infra_id);
        let source = |set: &'a MachineSet| {
            let (name, spec) = (set.name_any(), set.provider_spec(kind)?);
            let is_source = match set.pool() {
                Some(pool) => pool == WORKER_POOL,
                None => name.strip_prefix(&prefix).is_some_and(|rest| is_installers(rest, spec)),
            };
            is_source.then(|| Source { spec, description: format!("MachineSet {name}") })
        };
        self.workers().filter_map(source).collect()
    }

    /// [`Self::sources`] on a platform whose installer names its sets `worker` or `worker-<index>`.
    pub fn indexed_sources(self, kind: &str) -> Vec<Source<'a>> {
        self.sources(kind, |name, _| {
            let (pool, index) = name.split_once('-').unwrap_or((name, "0"));
            pool == WORKER_POOL && index.parse::<u32>().is_ok()
        })
    }

    /// A mistake in the pool or its ClusterDeployment.
    pub fn invalid(self, cause: impl Display) -> Failure {
        invalid(&self.pool.name, cause)
    }

    /// A problem in the cloud or the remote cluster. Unlike [`Self::invalid`], it is retried.
    pub fn generation_failure(self, cause: impl Display) -> Failure {
        generation_failure(format!("generate the sets of pool {:?}", self.pool.name), cause)
    }

    /// Fails unless each of these fields of `platform.<platform>` is above 0.
    pub fn require_positive(self, platform: &str, fields: &[(&str, i64)]) -> Result<(), Failure> {
        match fields.iter().find(|(_, value)| *value <= 0) {
            Some((name, _)) => Err(self.invalid(format!("platform.{platform}.{name} must be above 0"))),
            None => Ok(()),
        }
    }
}

//! Decides which MachineSets a pool may write, and detects other pools that claim the same sets.

use std::sync::Arc;

use keelson_core::{Cache, Claim, Failure, Key};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::Pass;
use super::record::{PoolRecord, RecordOrigin, own_record};
use crate::api::remote::MachineSet;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::sets::{Claimant, Conflict};

/// Identifies a pool's MachineSets: the sets with its label, in the cluster of its ClusterDeployment.
pub struct Target {
    pub(super) deployment: Arc<ClusterDeployment>,
    /// The value of the pool label.
    pub(super) pool: String,
    pub(super) origin: RecordOrigin,
}

impl Target {
    pub(super) fn claimant(&self) -> Claimant<'_> {
        Claimant {
            deployment: Key::of(&self.deployment.metadata).to_string(),
            moved_from: self.origin.record().and_then(|record| record.moved_from.as_deref()),
            infra_id: self.deployment.infra_id(),
        }
    }

    pub(super) fn labelled<'s>(&self, sets: &'s [MachineSet]) -> impl Iterator<Item = &'s MachineSet> {
        sets.iter().filter(|set| set.pool() == Some(&self.pool))
    }

    /// The names of the sets that the pool is known to have had, in the order in which they share the
    /// replicas. The order in the status wins over the record, because Hive also updates the status.
    pub(super) fn known_sets(&self, pass: &Pass) -> Vec<String> {
        let mut names: Vec<_> = pass.status().machine_sets.iter().map(|set| set.name.clone()).collect();
        let recorded = self.origin.record().into_iter().flat_map(|record| &record.sets);
        let further: Vec<_> = recorded.filter(|name| !names.contains(name)).cloned().collect();
        names.extend(further);
        names
    }

    pub(super) fn claim(&self) -> Claim {
        claim_by(self.origin.record(), self.deployment.infra_id())
    }

    /// The record for a pool that has exactly these sets, once none of them names an earlier
    /// ClusterDeployment.
    pub(super) fn record(&self, sets: Vec<String>) -> PoolRecord {
        PoolRecord {
            cluster_deployment: self.deployment.name_any(),
            infra_id: self.deployment.infra_id().into(),
            pool: self.pool.clone(),
            sets,
            moved_from: None,
        }
    }

    /// The record to store before the first write to the cluster. It lists both the `wanted` sets and the
    /// pool's `remote` sets, so it stays correct if the pass stops halfway. Returns `None` if the stored
    /// record already lists them all.
    pub(super) fn record_before_write(&self, wanted: &[String], remote: &[MachineSet]) -> Option<PoolRecord> {
        let leaving = self.labelled(remote).map(ResourceExt::name_any).filter(|name| !wanted.contains(name));
        let sets: Vec<_> = wanted.iter().cloned().chain(leaving).collect();
        if let RecordOrigin::Own(stored) = &self.origin
            && stored.infra_id == self.deployment.infra_id()
            && sets.iter().all(|name| stored.sets.contains(name))
        {
            return None;
        }
        Some(PoolRecord { moved_from: self.claimant().moved_from.map(String::from), ..self.record(sets) })
    }
}

/// The caches in which a duplicate of a pool is searched for.
#[derive(Clone)]
pub struct Hub {
    pub deployments: Cache<ClusterDeployment>,
    pub pools: Cache<MachinePool>,
}

impl Hub {
    /// Finds a pool with the same name and cluster whose claim is at least as good. Sets that Hive created do
    /// not name their ClusterDeployment, so only the hub can tell which pool owns them.
    pub(super) fn find_duplicate(
        &self,
        pass: &Pass,
        target: &Target,
        sets: &[MachineSet],
    ) -> Result<Option<Conflict>, Failure> {
        let claimant = target.claimant();
        if target.labelled(sets).next().is_none() || target.labelled(sets).any(|set| claimant.holds(set)) {
            return Ok(None);
        }
        let own_key = Key::of(&target.deployment.metadata);
        let is_duplicate = |meta: &ObjectMeta, other: Option<&ClusterDeployment>| {
            other.is_some_and(|other| other.infra_id() == claimant.infra_id) && Key::of(meta) != own_key
        };
        let mut claims = Vec::new();
        for deployment in pass.list_unwatched(&self.deployments, is_duplicate)? {
            let name = format!("{}-{}", deployment.name_any(), target.pool);
            let pool = pass.get(&self.pools, &Key::of(&deployment.metadata).sibling(name))?;
            if let Some(pool) = pool {
                // An unreadable record might be valid, so it counts as a claim.
                let claim = own_record(&pool)
                    .map_or(Claim::Record, |record| claim_by(record.as_ref(), claimant.infra_id));
                claims.push((claim, pool));
            }
        }
        let competitor =
            target.claim().other_claimant(claims.iter().map(|(claim, pool)| (*claim, &pool.metadata)));
        Ok(competitor.map(|key| duplicate_pool(&key)))
    }
}

pub(super) fn duplicate_pool(key: &Key) -> Conflict {
    Conflict::Duplicate(format!("MachinePool {key}"))
}

fn claim_by(record: Option<&PoolRecord>, infra_id: &str) -> Claim {
    if record.is_some_and(|record| record.infra_id == infra_id) { Claim::Record } else { Claim::Spec }
}

//! Which sets a pool may write to, and who stands in its way.

use std::sync::Arc;

use keelson_core::{Cache, Claim, Failure, Key};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::Pass;
use super::record::{PoolRecord, Provenance, own_record};
use crate::api::remote::MachineSet;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::sets::{Claimant, Rival};

/// The sets that a pool stands for: those with its label, in its ClusterDeployment's cluster.
pub struct Target {
    pub(super) deployment: Arc<ClusterDeployment>,
    /// The value of the label.
    pub(super) pool: String,
    pub(super) provenance: Provenance,
}

impl Target {
    pub(super) fn claimant(&self) -> Claimant<'_> {
        Claimant {
            deployment: Key::of(&self.deployment.metadata).to_string(),
            moved_from: self.provenance.record().and_then(|record| record.moved_from.as_deref()),
            infra_id: self.deployment.infra_id(),
        }
    }

    pub(super) fn labelled<'s>(&self, sets: &'s [MachineSet]) -> impl Iterator<Item = &'s MachineSet> {
        sets.iter().filter(|set| set.pool() == Some(&self.pool))
    }

    /// The names of the sets that the pool is known to have had, in the order in which they share the
    /// replicas. The status comes first, since Hive keeps that up too.
    pub(super) fn known_sets(&self, pass: &Pass) -> Vec<String> {
        let mut names: Vec<_> = pass.status().machine_sets.iter().map(|set| set.name.clone()).collect();
        let recorded = self.provenance.record().into_iter().flat_map(|record| &record.sets);
        let further: Vec<_> = recorded.filter(|name| !names.contains(name)).cloned().collect();
        names.extend(further);
        names
    }

    pub(super) fn claim(&self) -> Claim {
        claim_by(self.provenance.record(), self.deployment.infra_id())
    }

    /// The record of a pool that has just these sets, none of which names an earlier ClusterDeployment.
    pub(super) fn record(&self, sets: Vec<String>) -> PoolRecord {
        PoolRecord {
            cluster_deployment: self.deployment.name_any(),
            infra_id: self.deployment.infra_id().into(),
            pool: self.pool.clone(),
            sets,
            moved_from: None,
        }
    }

    /// The record that must be stored before a pass that found the `remote` sets writes its way to the
    /// `wanted` ones. It holds however far that gets. `None` if the pool has such a record already.
    pub(super) fn announcement(&self, wanted: &[String], remote: &[MachineSet]) -> Option<PoolRecord> {
        let leaving = self.labelled(remote).map(ResourceExt::name_any).filter(|name| !wanted.contains(name));
        let sets: Vec<_> = wanted.iter().cloned().chain(leaving).collect();
        if let Provenance::Own(stored) = &self.provenance
            && stored.infra_id == self.deployment.infra_id()
            && sets.iter().all(|name| stored.sets.contains(name))
        {
            return None;
        }
        Some(PoolRecord { moved_from: self.claimant().moved_from.map(String::from), ..self.record(sets) })
    }
}

/// The objects among which a pool may have a twin.
pub struct Hub {
    pub deployments: Cache<ClusterDeployment>,
    pub pools: Cache<MachinePool>,
}

impl Hub {
    /// Sets that Hive made name no ClusterDeployment, so the hub must tell whose they are. This finds a pool
    /// of the same name, for the same cluster, whose claim is at least as good.
    pub(super) fn twin(
        &self,
        pass: &Pass,
        target: &Target,
        sets: &[MachineSet],
    ) -> Result<Option<Rival>, Failure> {
        let claimant = target.claimant();
        if target.labelled(sets).next().is_none() || target.labelled(sets).any(|set| claimant.holds(set)) {
            return Ok(None);
        }
        let own_key = Key::of(&target.deployment.metadata);
        let is_twin = |meta: &ObjectMeta, other: Option<&ClusterDeployment>| {
            other.is_some_and(|other| other.infra_id() == claimant.infra_id) && Key::of(meta) != own_key
        };
        let mut claims = Vec::new();
        for deployment in pass.list_unwatched(&self.deployments, is_twin)? {
            let name = format!("{}-{}", deployment.name_any(), target.pool);
            let pool = pass.get(&self.pools, &Key::of(&deployment.metadata).sibling(name))?;
            if let Some(pool) = pool {
                // A record that cannot be read may be a good one.
                let claim = own_record(&pool)
                    .map_or(Claim::Record, |record| claim_by(record.as_ref(), claimant.infra_id));
                claims.push((claim, pool));
            }
        }
        let rival =
            target.claim().other_claimant(claims.iter().map(|(claim, pool)| (*claim, &pool.metadata)));
        Ok(rival.map(|key| twin_pool(&key)))
    }
}

pub(super) fn twin_pool(key: &Key) -> Rival {
    Rival::Twin(format!("MachinePool {key}"))
}

fn claim_by(record: Option<&PoolRecord>, infra_id: &str) -> Claim {
    if record.is_some_and(|record| record.infra_id == infra_id) { Claim::Record } else { Claim::Spec }
}

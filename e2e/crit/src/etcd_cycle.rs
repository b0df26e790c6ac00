//! The life cycle of a plane whose hosts run etcd. Three members start together. The certificates of one then
//! expire, so a fourth joins and the old one is removed. Finally the cluster is deleted.

use anyhow::{Context, Result};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Stage, Tally};
use keelson_harness::{Kind, Object};
use serde_json::json;

use crate::life_cycle::CritCycle;
use crate::{CERTIFICATES, Crit, History, Plane, Scenario, Transition};

const MEMBERS: usize = 3;
const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";

/// It has the Cluster, the bystander and the deletion of the other life cycle.
pub struct EtcdCycle(CritCycle);

impl EtcdCycle {
    async fn plane(&self, crit: &Crit) -> Result<&Plane> {
        self.0.plane.get_or_try_init(|| crit.plane(&self.0.cluster).replicas(MEMBERS).create()).await
    }
}

impl LifeCycle for EtcdCycle {
    type Fixture = Crit;

    const NAME: &str = "crit-etcd";
    const RECONCILED: &[Kind<'static>] = CritCycle::RECONCILED;
    const OTHERS: &[Kind<'static>] = CritCycle::OTHERS;
    const GENERATED: &[Mask] = CritCycle::GENERATED;
    const ACTORS: &[Actor] = &[Actor::Restored, Actor::Moved, Actor::Copied, Actor::NamespaceDeleted];
    const LOST_IN_RESTORE: &[&str] = CritCycle::LOST_IN_RESTORE;

    /// Bootstrap data is written as in the other life cycle.
    fn covers(operation: &str) -> bool {
        [":machines", "critcontrolplanes", "remote"].iter().any(|part| operation.contains(part))
    }

    fn scenario() -> Scenario {
        CritCycle::scenario()
    }

    /// The user provides the certificates, because generating them is slow and the other life cycle does it.
    async fn prepare(crit: &Crit, proxy: &FaultProxy) -> Result<Self> {
        let cycle = CritCycle::prepare(crit, proxy).await?;
        cycle.cluster.provide_credentials().await?;
        cycle.cluster.secret("kubeconfig").delete().await?;
        crit.hosts.hold_boots();
        Ok(Self(cycle))
    }

    async fn begin(&self, crit: &Crit, stage: Stage) -> Result<()> {
        let plane = self.plane(crit).await?;
        match stage {
            Stage::Create => Ok(()),
            Stage::Change => {
                let oldest = crit.api.handle(plane.machines().await?.first().context("it has no Machine")?);
                oldest
                    .patch(json!({"metadata": {"annotations": {EXPIRY: "2020-01-01T00:00:00Z"}}}))
                    .await
                    .map(drop)
            }
            Stage::Delete => plane.delete_with_cluster().await,
        }
    }

    async fn finish(&self, crit: &Crit, stage: Stage) -> Result<()> {
        let plane = self.plane(crit).await?;
        if stage == Stage::Delete {
            plane.until_gone().await?;
            // Their owners remove these too, so that the end is the same as after the namespace's deletion.
            for secret in CERTIFICATES {
                self.0.cluster.secret(secret).delete().await?;
            }
            self.0.theirs.force_out().await?;
            return self.0.finish(crit, stage).await;
        }
        // e2d starts no member until it has found them all.
        plane.until_machines("all members exist", |machines| machines.len() >= MEMBERS).await?;
        crit.hosts.release_boots();
        let are_valid =
            |machines: &[Object]| machines.iter().all(|machine| machine.annotation(EXPIRY).is_none());
        plane.until_machines("none has expired", are_valid).await?;
        let has_settled = |plane: &Object| {
            let ledger = plane.annotation("keelson/ledger").unwrap_or_default();
            ledger.matches(plane.name()).count() == MEMBERS && !ledger.contains("departedAt")
        };
        plane.until("has waited for e2d to evict the old member", has_settled).await?;
        plane.until_converged().await.map(drop)
    }

    async fn rotate_credentials(&self, crit: &Crit) -> Result<()> {
        self.0.rotate_credentials(crit).await
    }

    async fn cloud_state(&self, crit: &Crit) -> Result<Vec<String>> {
        self.plane(crit).await?;
        self.0.cloud_state(crit).await
    }

    async fn tally(&self, crit: &Crit) -> Result<Tally> {
        let (history, mut tally) = (crit.history().await?, self.0.tally(crit).await?);
        let is_alive = self.plane(crit).await?.find().await?.is_some_and(|plane| !plane.is_deleting());
        tally.push((
            "deletions that left too few members",
            if is_alive { early_deletions(&history) } else { 0 },
        ));
        Ok(tally)
    }

    /// The bystander goes with the namespace, so this lists the controller's writes to it instead.
    async fn bystanders(&self, crit: &Crit) -> Result<String> {
        let mut writes = crit.controller.api_writes()?;
        writes.retain(|call| call.name == self.0.theirs.name());
        Ok(format!("{writes:?}"))
    }
}

/// How often a Machine was deleted before its successor had joined.
fn early_deletions(history: &History) -> usize {
    let (mut joined, mut count) = (Vec::new(), 0);
    for entry in &history.0 {
        match entry.transition {
            Transition::Joined => joined.push(entry.machine.name()),
            Transition::Deleted => {
                joined.retain(|name| *name != entry.machine.name());
                count += usize::from(joined.len() < MEMBERS);
            }
            Transition::Created | Transition::Gone => {}
        }
    }
    count
}

//! Generates the sets of a pool that is not being deleted, and writes them to its cluster.

use keelson_core::{Claim, Defer, Failure, Result};
use kube::ResourceExt;

use super::claim::Target;
use super::record::RECORD;
use super::{Pass, PoolReconciler, finalizer, spec, summary};
use crate::api::remote::MachineSet;
use crate::remote::Remote;
use crate::remote_watch::Subject;
use crate::resolve::{Credentials, Resolver};
use crate::services::{unsized_pool, warn_of_unset_replicas};
use crate::sets::{Diff, Pool, Rules, Size, Step, autoscalers, fail_on_conflict, owned_by};

/// The writes that a pass has decided on.
pub struct Decision {
    target: Target,
    pool: Pool,
    remote: Remote,
    diff: Diff,
    /// The steps for the autoscalers, or the error from reading them.
    scaling: Result<Vec<Step>, Failure>,
}

impl PoolReconciler {
    /// Reads the cluster and decides what to write. This stores the pool's record and finalizer, and writes
    /// nothing to the cluster.
    pub(super) async fn decide(&self, pass: &mut Pass, target: Target) -> Result<Decision> {
        let (pool, owned) = (spec::pool(pass.object())?, pass.status().owned.clone());
        pass.status_mut().show_supported();
        let rules = Rules::OnePool { pool: &pool, owned: &owned };

        let (remote, sets) = self.observe(pass, &target).await?;
        fail_on_conflict(target.claimant().conflict(target.labelled(&sets)))?;
        let is_unrecorded = target.claim() == Claim::Spec;
        if is_unrecorded {
            fail_on_conflict(self.hub.find_duplicate(pass, &target, &sets)?)?;
        }
        if target.labelled(&sets).next().is_some() {
            finalizer::add_finalizer(pass).await?;
        }
        rules.check(&sets)?;

        let aws = target.deployment.spec.platform.aws.clone().unwrap_or_default();
        let resolver = Resolver {
            accounts: &self.services.accounts,
            credentials: Credentials {
                secret: &aws.credentials_secret_ref.name,
                role: Some(&aws.credentials_assume_role),
            },
            cluster: &spec::cluster(&target.deployment, &aws),
            remote: &remote,
            sets: &sets,
            known_sets: &target.known_sets(pass),
            rules,
        };
        if resolver.has_machines_but_no_size(&pool) {
            return Err(unsized_pool(&pool.name).into());
        }
        let wanted = resolver.wanted(pass, &pool).await?;
        pass.status_mut().show_generated();
        // Also watch by name, to notice a set that loses its label, or a foreign set that frees a wanted
        // name.
        let named = target.labelled(&sets).chain(wanted.iter().map(|wanted| &wanted.set));
        remote.wake_on(pass, named.map(|set| Subject::Named(set.name_any())));

        let diff = rules.diff(&wanted, &sets)?;
        let scaling = scaling_steps(&remote, &pool.name, &diff.sets).await;
        // This search scans the whole hub, so a pool that has a record runs it only before a write.
        let will_write = !diff.steps.is_empty() || scaling.as_ref().is_ok_and(|steps| !steps.is_empty());
        if will_write && !is_unrecorded {
            fail_on_conflict(self.hub.find_duplicate(pass, &target, &sets)?)?;
        }

        if let Some(record) = target.record_before_write(&diff.names(), &sets) {
            pass.save("record the pool's sets", |object| {
                finalizer::ensure_finalizer(object);
                RECORD.write(&mut object.metadata, &record);
            })
            .await?;
        }
        Ok(Decision { target, pool, remote, diff, scaling })
    }

    /// Sends the writes, then updates the record and the status.
    pub(super) async fn sync(&self, pass: &mut Pass, decision: Decision) -> Result<()> {
        let Decision { target, pool, remote, diff, scaling } = decision;
        if !diff.steps.is_empty() && pool.has_no_size {
            warn_of_unset_replicas(pass, &pool.name);
        }
        let record = target.record(diff.names());
        self.write(pass, &target.deployment, &remote, diff.steps, scaling).await.defer()?;
        pass.after_changes(async |pass| {
            pass.save_with_retry("record which sets remain", |object| {
                RECORD.write(&mut object.metadata, &record);
            })
            .await?;

            let summaries = summary::of_sets(&remote, &diff.sets).await;
            if summaries.iter().any(|set| set.ready_replicas != set.replicas) {
                pass.requeue_after(self.unready_poll_interval);
            }
            pass.status_mut().show_synced(summaries, owned_by(&pool), pool.size.autoscaled);
            // If Hive takes over again, only this status tells it which labels the pool has applied. So the
            // status is stored even after a conflict.
            pass.retry_status_on_conflict();
            Ok(())
        })
        .await
    }
}

async fn scaling_steps(
    remote: &Remote,
    pool: &str,
    sets: &[(MachineSet, Size)],
) -> Result<Vec<Step>, Failure> {
    let mut steps = autoscalers::diff(pool, sets, &remote.autoscalers(&[]).await?);
    if sets.iter().any(|(_, size)| size.autoscaled) && !remote.has_cluster_autoscaler().await? {
        steps.push(autoscalers::create_cluster_autoscaler());
    }
    Ok(steps)
}

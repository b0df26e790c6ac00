//! Works out the sets of a pool that is not being deleted, and brings its cluster there.

use keelson_core::{Claim, Defer, Failure, Result};
use kube::ResourceExt;

use super::claim::Target;
use super::record::RECORD;
use super::{Pass, PoolReconciler, gates, spec, summary};
use crate::api::remote::MachineSet;
use crate::remote::Remote;
use crate::remote_watch::Subject;
use crate::resolve::{Credentials, Resolver};
use crate::services::{unsized_pool, warn_of_unset_replicas};
use crate::sets::{Diff, Pool, Rules, Size, Step, autoscalers, owned_by, refuse};

/// What a pool's cluster is to be told.
pub struct Decision {
    target: Target,
    pool: Pool,
    remote: Remote,
    diff: Diff,
    /// The steps for the autoscalers, if those could be read.
    scaling: Result<Vec<Step>, Failure>,
}

impl PoolReconciler {
    /// Observes and decides. The pool then has its record and its finalizer, and the cluster has had no write.
    pub(super) async fn decide(&self, pass: &mut Pass, target: Target) -> Result<Decision> {
        let (pool, owned) = (spec::pool(pass.object())?, pass.status().owned.clone());
        pass.status_mut().show_supported();
        let rules = Rules::OnePool { pool: &pool, owned: &owned };

        let (remote, sets) = self.observe(pass, &target).await?;
        refuse(target.claimant().rival(target.labelled(&sets)))?;
        let is_first_sight = target.claim() == Claim::Spec;
        if is_first_sight {
            refuse(self.hub.twin(pass, &target, &sets)?)?;
        }
        if target.labelled(&sets).next().is_some() {
            gates::add_finalizer(pass).await?;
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
        if resolver.would_empty(&pool) {
            return Err(unsized_pool(&pool.name).into());
        }
        let wanted = resolver.wanted(pass, &pool).await?;
        pass.status_mut().show_generated();
        // A set that loses its label, or gives up a wanted name, is known by its name alone.
        let named = target.labelled(&sets).chain(wanted.iter().map(|wanted| &wanted.set));
        remote.wake_on(pass, named.map(|set| Subject::Named(set.name_any())));

        let diff = rules.diff(&wanted, &sets)?;
        let scaling = scaling_steps(&remote, &pool.name, &diff.sets).await;
        // The search goes through the whole hub, so a recorded pool makes it only before a write.
        let will_write = !diff.steps.is_empty() || scaling.as_ref().is_ok_and(|steps| !steps.is_empty());
        if will_write && !is_first_sight {
            refuse(self.hub.twin(pass, &target, &sets)?)?;
        }

        if let Some(record) = target.announcement(&diff.names(), &sets) {
            pass.save("record the pool's sets", |object| {
                gates::ensure_finalizer(object);
                RECORD.write(&mut object.metadata, &record);
            })
            .await?;
        }
        Ok(Decision { target, pool, remote, diff, scaling })
    }

    /// Acts and reports.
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
            // Should Hive take over again, this status is all that tells it which labels the pool has applied.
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

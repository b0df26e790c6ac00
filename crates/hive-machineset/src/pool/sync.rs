//! Generates the sets of a pool that is not being deleted, and writes them to its cluster.

use keelson_core::{Claim, Defer, Failure, Outcome, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::claim::Target;
use super::record::RECORD;
use super::{Pass, PoolReconciler, applied, finalizer, spec, summary};
use crate::api::name_lease::MachinePoolNameLease;
use crate::api::remote::{MachineSet, OS_STREAM_LABEL};
use crate::api::v1::OVERRIDE_PLATFORM;
use crate::platform::{Generated, Lookups, View, describe_outdated, generate_for_pool};
use crate::remote::Remote;
use crate::remote_watch::Subject;
use crate::services::{unsized_pool, warn_of_unset_replicas};
use crate::sets::{Diff, Pool, Rules, Size, Step, autoscalers, fail_on_conflict, owned_by};

/// The writes that a pass has decided on.
pub struct Decision {
    target: Target,
    pool: Pool,
    remote: Remote,
    /// The MachinePoolNameLease to create before the sets.
    new_lease: Option<ObjectMeta>,
    diff: Diff,
    /// Describes the sets whose providerSpec differs from the pool, and will not be updated.
    outdated: Option<String>,
    /// The steps for the autoscalers, or the error from reading them.
    scaling: Result<Vec<Step>, Failure>,
}

impl Decision {
    /// The providerSpec that each of the pool's sets has after the writes.
    pub(super) fn provider_specs(&self) -> Vec<&Value> {
        self.diff.sets.iter().map(|(set, _)| &set.spec.template.spec.provider_spec.value).collect()
    }
}

impl PoolReconciler {
    /// Reads the cluster and decides what to write. This stores the pool's record and finalizer, and writes
    /// nothing to the cluster.
    pub(super) async fn decide(&self, pass: &mut Pass, target: Target) -> Result<Decision> {
        let (mut pool, mut owned) = (spec::pool(pass.object())?, pass.status().owned.clone());
        let is_aws = target.deployment.spec.platform.aws.is_some();
        if !is_aws {
            // On these platforms Hive overwrites the label, so a pool has never controlled it. We leave it to the cluster.
            pool.machine_labels.remove(OS_STREAM_LABEL);
            owned.machine_labels.retain(|label| label != OS_STREAM_LABEL);
        }
        pass.status_mut().show_supported(is_aws);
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

        let (cluster, known_sets) = (spec::cluster(&target.deployment), target.known_sets(pass));
        let view = View {
            cluster: &cluster,
            pool: &pool,
            sets: &sets,
            known_sets: &known_sets,
            is_takeover: is_unrecorded,
        };
        if view.has_machines_but_no_size() {
            return Err(unsized_pool(&pool.name).into());
        }
        let mut lookups = Lookups { pass, remote: &remote, clouds: &self.services.clouds };
        let Generated { wanted, outdated, new_lease, has_leased_name } =
            generate_for_pool(&target.deployment, view, &mut lookups).await?;
        let remedy =
            format!("annotate the pool with {OVERRIDE_PLATFORM}=true, which affects only new Machines");
        let outdated = describe_outdated(&outdated, &remedy);
        pass.status_mut().show_generated(is_aws, has_leased_name);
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
        Ok(Decision { target, pool, remote, new_lease, diff, outdated, scaling })
    }

    /// Sends the writes, then updates the record and the status.
    pub(super) async fn sync(&self, pass: &mut Pass, decision: Decision) -> Result<Outcome> {
        let Decision { target, pool, remote, new_lease, diff, outdated, scaling } = decision;
        if !diff.steps.is_empty() && pool.has_no_size {
            warn_of_unset_replicas(pass, &pool.name);
        }
        if let Some(lease) = new_lease {
            pass.before_changes(self.ensure_still_admitted(pass, &target.deployment)).await?;
            let why = "the cluster has one-character pool names";
            pass.create::<MachinePoolNameLease>(vec![(lease, json!({"spec": {}}))], why).await.defer()?;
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
            applied::report_sync(pass, outdated.as_deref());
            // If Hive takes over again, only this status tells it which labels the pool has applied. So the
            // status is stored even after a conflict.
            pass.retry_status_on_conflict();
            Ok(())
        })
        .await?;
        Ok(outdated.map_or(Outcome::Done, Outcome::waiting))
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

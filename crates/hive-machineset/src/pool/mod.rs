//! The controller for v1, which syncs one MachinePool at a time.

mod admission;
mod applied;
mod claim;
mod conditions;
mod connection;
mod doctor;
mod finalizer;
mod interlock;
mod log_fields;
mod preflight;
mod record;
mod spec;
mod summary;
mod sync;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use keelson_core::{Admission, Defer, Error, Failure, Key, Outcome, Reconciler, Result};
use kube::api::{ApiResource, ObjectMeta};
use kube::{Resource, ResourceExt};

pub use self::claim::Hub;
use self::claim::Target;
pub use self::doctor::Clusters;
use self::interlock::Blocker;
pub use self::interlock::Interlock;
use self::sync::Decision;
use crate::api::name_lease::{NameLease, POOL_OBJECT_LABEL};
use crate::api::remote::MachineSet;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::remote::Remote;
use crate::remote_watch::Subject;
use crate::services::Services;
use crate::sets::{Conflict, Diff, Step, autoscalers};

type Pass = keelson_core::Pass<MachinePool>;

#[derive(Clone)]
pub struct PoolReconciler {
    pub services: Arc<Services>,
    pub hub: Hub,
    pub interlock: Interlock,
    pub unready_poll_interval: Duration,
}

/// The work of a pass whose preconditions are met.
pub enum Scope {
    Sync(Box<Decision>),
    Remove(Box<Target>),
    /// The pool is being deleted and has nothing to clean up, so only its finalizer is removed.
    Detached,
}

impl Reconciler for PoolReconciler {
    type Object = MachinePool;
    type Scope = Scope;

    const FINALIZER: Option<&'static str> = Some(finalizer::FINALIZER);

    fn concurrency_key(pool: &MachinePool) -> String {
        admission::deployment_key(pool).to_string()
    }

    fn ignore_reason(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn postpone_reason(&self, pass: &mut Pass) -> Result<Option<String>> {
        Ok(self.blocked_by_hive(pass).await)
    }

    /// Admission adds the finalizer. A pool is therefore admitted only once its sets have been generated, so
    /// that a pool which never reached its cluster can always be deleted.
    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        pass.status_mut().initialise();
        let admission = self.check_preconditions(pass).await?;
        if let Admission::Waiting(reason) | Admission::Skipped(reason) = &admission {
            applied::report_delay(pass, reason);
        }
        Ok(admission)
    }

    async fn apply(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope::Sync(decision) = scope else { return Ok(Outcome::Done) };
        self.sync(pass, *decision).await
    }

    /// Deletes the pool's sets and autoscalers. This makes no cloud call, and does not wait for Machines to
    /// drain.
    async fn cleanup(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope::Remove(target) = scope else { return Ok(Outcome::Done) };
        let (remote, sets) = self.observe(pass, &target).await?;
        let claimant = target.claimant();
        let conflict = match claimant.conflict(target.labelled(&sets)) {
            // The kubeconfig reaches the wrong cluster, so it cannot show that the recorded sets are gone.
            Some(conflict @ Conflict::OtherCluster { .. }) if target.origin.record().is_some() => {
                return Err(Failure::from(conflict).into());
            }
            Some(conflict) => Some(conflict),
            None => self.hub.find_duplicate(pass, &target, &sets)?,
        };
        let (steps, scaling) = if let Some(conflict) = conflict {
            warn_of_sets_left_behind(pass, Failure::from(conflict));
            (Diff::removal(target.labelled(&sets).filter(|set| claimant.holds(set))), Ok(Vec::new()))
        } else {
            // An autoscaler has the name of its set.
            let found = remote.autoscalers(&target.known_sets(pass)).await;
            (
                Diff::removal(target.labelled(&sets)),
                found.map(|found| autoscalers::diff(&target.pool, &[], &found)),
            )
        };
        self.write(pass, &target.deployment, &remote, steps, scaling).await.defer()?;
        if pass.object().spec.platform.gcp.is_some() {
            delete_ownerless_lease(pass).await?;
        }
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        if let Err(failure) = result {
            applied::report_failure(pass, failure);
        }
        self.services.schedule_retry(pass, result.err());
    }
}

impl PoolReconciler {
    /// Why Hive blocks all writes to the pool, if it does. A failed check also blocks them, and is not
    /// written to the status.
    async fn blocked_by_hive(&self, pass: &mut Pass) -> Option<String> {
        let reason = match self.interlock.blocker(pass).await.transpose()? {
            // In maintenance mode, events are not written either.
            Ok(blocker @ Blocker::Maintenance) => return Some(blocker.to_string()),
            Ok(blocker) => blocker.to_string(),
            Err(failure) => format!("nothing is written while Hive's own controller may run: {failure}"),
        };
        pass.emit_warning("HiveIsActive", reason.clone());
        // Poll, because only the StatefulSet in `--hive-namespace` is watched.
        pass.requeue_after(self.services.retry_interval);
        Some(reason)
    }

    async fn observe(&self, pass: &Pass, target: &Target) -> Result<(Remote, Vec<MachineSet>), Failure> {
        let remote = connection::open(&self.services.remotes, pass, &target.deployment).await?;
        remote.wake_on(pass, [Subject::Labelled(target.pool.clone())]);
        let sets = remote.sets(&target.known_sets(pass)).await?;
        Ok((remote, sets))
    }

    /// Sends the steps for the sets, then those for the autoscalers. The sets are written even if the
    /// autoscalers could not be read.
    async fn write(
        &self,
        pass: &mut Pass,
        deployment: &ClusterDeployment,
        remote: &Remote,
        mut steps: Vec<Step>,
        scaling: Result<Vec<Step>, Failure>,
    ) -> Result<()> {
        let read_failure = scaling.map(|more| steps.extend(more)).err();
        if !steps.is_empty() {
            pass.before_changes(self.ensure_still_admitted(pass, deployment)).await?;
        }
        let written = self.services.write(pass, remote, &steps).await;
        match read_failure {
            Some(failure) => written.defer().and(Err(failure.into())),
            None => written,
        }
    }

    /// An edit, a pause or a maintenance that began during the pass must still stop a write.
    async fn ensure_still_admitted(&self, pass: &Pass, deployment: &ClusterDeployment) -> Result<()> {
        pass.ensure_current().await?;
        let live = pass.fetch::<ClusterDeployment>(&Key::of(&deployment.metadata)).await?;
        let is_admitted = live
            .is_some_and(|live| admission::still_admits(deployment, &live, pass.is_deleting()))
            && matches!(self.interlock.blocker(pass).await, Ok(None));
        if is_admitted { Ok(()) } else { Err(Error::Stale) }
    }
}

/// Garbage collection deletes a name lease with its pool, unless a restore has dropped the owner reference.
async fn delete_ownerless_lease(pass: &mut Pass) -> Result<()> {
    let leases = pass.fetch_all_if_installed::<NameLease>().await?;
    let is_ownerless = |lease: &&Arc<NameLease>| {
        lease.labels().get(POOL_OBJECT_LABEL) == pass.object().metadata.name.as_ref()
            && lease.owner_references().is_empty()
    };
    let ownerless: Vec<_> = leases.iter().filter(is_ownerless).map(|lease| lease.meta()).collect();
    pass.delete_dynamic(&ApiResource::erase::<NameLease>(&()), &ownerless, "its pool is being deleted").await
}

fn warn_of_sets_left_behind(pass: &mut Pass, cause: impl Display) {
    pass.emit_warning(
        "SetsLeftBehind",
        format!("sets with the label of this pool are left in place: {cause}"),
    );
}

//! The controller for v1, which syncs one MachinePool at a time.

mod claim;
mod conditions;
mod doctor;
mod gates;
mod interlock;
mod record;
mod spec;
mod summary;
mod sync;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use keelson_core::{Admission, Defer, Error, Failure, Key, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

pub use self::claim::Hub;
use self::claim::Target;
pub use self::doctor::Clusters;
use self::interlock::Hold;
pub use self::interlock::Interlock;
use self::sync::Decision;
use crate::api::remote::MachineSet;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::remote::Remote;
use crate::remote_watch::Subject;
use crate::services::Services;
use crate::sets::{Diff, Rival, Step, autoscalers};

type Pass = keelson_core::Pass<MachinePool>;

/// Hive's own, so that either controller can finish a deletion.
const FINALIZER: &str = "hive.openshift.io/remotemachineset";

pub struct PoolReconciler {
    pub services: Arc<Services>,
    pub hub: Hub,
    pub interlock: Interlock,
    pub unready_poll_interval: Duration,
}

/// What an admitted pass is to do.
pub enum Scope {
    Sync(Box<Decision>),
    Remove(Box<Target>),
    /// There is nothing that the pool may clean up, so it just goes.
    Detached,
}

impl Reconciler for PoolReconciler {
    type Object = MachinePool;
    type Scope = Scope;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn concurrency_key(pool: &MachinePool) -> String {
        gates::deployment_key(pool).to_string()
    }

    fn ignore_reason(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn postpone_reason(&self, pass: &mut Pass) -> Result<Option<String>> {
        Ok(self.held_by_hive(pass).await)
    }

    /// A pool is admitted only once its sets are known, so one that never got so far can always be deleted.
    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        pass.status_mut().initialise();
        let admission = self.gates(pass).await?;
        if let Admission::Waiting(reason) | Admission::Skipped(reason) = &admission {
            let is_deleting = pass.is_deleting();
            pass.status_mut().explain_delay(reason, is_deleting);
        }
        Ok(admission)
    }

    async fn apply(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        if let Scope::Sync(decision) = scope {
            self.sync(pass, *decision).await?;
        }
        Ok(Outcome::Done)
    }

    /// Asks AWS nothing, and does not wait for Machines to drain.
    async fn cleanup(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope::Remove(target) = scope else { return Ok(Outcome::Done) };
        let (remote, sets) = self.observe(pass, &target).await?;
        let claimant = target.claimant();
        let rival = match claimant.rival(target.labelled(&sets)) {
            // The recorded sets are in another cluster, so their absence from this one proves nothing.
            Some(rival @ Rival::Cluster { .. }) if target.provenance.record().is_some() => {
                return Err(Failure::from(rival).into());
            }
            Some(rival) => Some(rival),
            None => self.hub.twin(pass, &target, &sets)?,
        };
        let (steps, scaling) = if let Some(rival) = rival {
            warn_of_sets_left_behind(pass, Failure::from(rival));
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
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        self.services.pace_retry(pass, result.err());
    }
}

impl PoolReconciler {
    /// Why the pool gets no write at all. Not even a failure to find that out may show in its status.
    async fn held_by_hive(&self, pass: &mut Pass) -> Option<String> {
        let reason = match self.interlock.hold(pass).await.transpose()? {
            // Not even an event.
            Ok(hold @ Hold::Maintenance) => return Some(hold.to_string()),
            Ok(hold) => hold.to_string(),
            Err(failure) => format!("nothing is written while Hive's own controller may run: {failure}"),
        };
        pass.emit_warning("HiveIsActive", reason.clone());
        // Only the StatefulSet in `--hive-namespace` is watched.
        pass.requeue_after(self.services.retry_interval);
        Some(reason)
    }

    async fn observe(&self, pass: &Pass, target: &Target) -> Result<(Remote, Vec<MachineSet>), Failure> {
        let (secret, route) = spec::access(&target.deployment)?;
        let remote = self.services.remotes.open(pass, secret, |_| route).await?;
        remote.wake_on(pass, [Subject::Labelled(target.pool.clone())]);
        let sets = remote.sets(&target.known_sets(pass)).await?;
        Ok((remote, sets))
    }

    /// The sets are written even if the autoscalers could not be read.
    async fn write(
        &self,
        pass: &mut Pass,
        deployment: &ClusterDeployment,
        remote: &Remote,
        mut steps: Vec<Step>,
        scaling: Result<Vec<Step>, Failure>,
    ) -> Result<()> {
        let unread = scaling.map(|more| steps.extend(more)).err();
        if !steps.is_empty() {
            pass.before_changes(self.ensure_still_admitted(pass, deployment)).await?;
        }
        let written = self.services.write(pass, remote, &steps).await;
        match unread {
            Some(failure) => written.defer().and(Err(failure.into())),
            None => written,
        }
    }

    /// An edit, a pause or a maintenance that began during the pass must still stop a write.
    async fn ensure_still_admitted(&self, pass: &Pass, deployment: &ClusterDeployment) -> Result<()> {
        pass.ensure_current().await?;
        let live = pass.fetch::<ClusterDeployment>(&Key::of(&deployment.metadata)).await?;
        let is_admitted = live.is_some_and(|live| gates::still_admits(deployment, &live, pass.is_deleting()))
            && matches!(self.interlock.hold(pass).await, Ok(None));
        if is_admitted { Ok(()) } else { Err(Error::Stale) }
    }
}

fn warn_of_sets_left_behind(pass: &mut Pass, cause: impl Display) {
    pass.emit_warning(
        "SetsLeftBehind",
        format!("sets with the label of this pool are left in place: {cause}"),
    );
}

//! The controller for v1, which syncs one MachinePool at a time.

mod conditions;
mod doctor;
mod gates;
mod spec;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use keelson_core::remote::Subject;
use keelson_core::{Admission, Cache, Error, Failure, Key, OnDemand, Outcome, Reconciler, Result, past_plan};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::doctor::Clusters;
use self::gates::Scope;
use crate::api::remote::MachineSet;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::remote::Remote;
use crate::resolve::{Credentials, Resolver};
use crate::services::{Services, warn_of_unset_replicas};
use crate::sets::{Diff, Pool, Rules, Size, Step, Wanted, autoscalers, owned_by};

type Pass = keelson_core::Pass<MachinePool>;

/// Hive's own, so that either controller can finish a deletion.
const FINALIZER: &str = "hive.openshift.io/remotemachineset";

pub struct PoolReconciler {
    pub services: Arc<Services>,
    pub deployments: Cache<ClusterDeployment>,
    pub stateful_sets: OnDemand<StatefulSet>,
    /// The StatefulSet of Hive's own controller.
    pub hive_controller: Key,
    pub unready_poll_interval: Duration,
}

impl Reconciler for PoolReconciler {
    type Object = MachinePool;
    type Scope = Scope;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn lane(pool: &MachinePool) -> String {
        gates::deployment_key(pool).to_string()
    }

    fn ignores(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        if let Some(reason) = self.interlock(pass).await? {
            return Ok(Admission::Skipped(reason));
        }
        pass.status_mut().initialise();
        let admission = self.gates(pass).await?;
        if let Admission::Waiting(reason) | Admission::Held(reason) | Admission::Skipped(reason) = &admission
        {
            pass.status_mut().explain_delay(reason);
        }
        Ok(admission)
    }

    async fn apply(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope::Remote(deployment) = scope else { return Ok(Outcome::Done) };
        let (pool, owned) = (spec::pool(pass.object())?, pass.status().owned.clone());
        pass.status_mut().show_supported();
        let rules = Rules::OnePool { pool: &pool, owned: &owned };

        let (remote, sets) = self.observe(pass, &deployment).await?;
        rules.check(&sets)?;
        let wanted = self.resolve(pass, &deployment, &pool, (&remote, &sets), rules).await?;
        pass.status_mut().show_generated();
        // A set that loses its label, or gives up a wanted name, is known by its name alone.
        let own = sets.iter().filter(|set| set.pool() == Some(&pool.name));
        let named = own.chain(wanted.iter().map(|wanted| &wanted.set));
        remote.wake_on(pass, named.map(|set| Subject::Named(set.name_any())));

        let Diff { steps, sets: sized } = rules.diff(&wanted, &sets)?;
        if !steps.is_empty() && !pool.size.autoscaled && pass.object().spec.replicas.is_none() {
            warn_of_unset_replicas(pass, &pool.name);
        }
        let scaling = scaling_steps(&remote, &pool.name, &sized).await;
        match self.write(pass, &deployment, &remote, steps, scaling).await {
            // A plan has every step by now. Only the status would depend on their result.
            Err(Error::Planned) => return Ok(Outcome::Done),
            written => written?,
        }

        let summaries = summary::of_sets(&remote, &sized).await;
        if summaries.iter().any(|set| set.ready_replicas != set.replicas) {
            pass.look_again_in(self.unready_poll_interval);
        }
        pass.status_mut().show_synced(summaries, owned_by(&pool), pool.size.autoscaled);
        // Were an edit of the spec to void this status, a label that was just applied would stay for good.
        pass.record_status();
        Ok(Outcome::Done)
    }

    /// Asks AWS nothing, and does not wait for Machines to drain.
    async fn cleanup(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope::Remote(deployment) = scope else { return Ok(Outcome::Done) };
        let (remote, sets) = self.observe(pass, &deployment).await?;
        let name = &pass.object().spec.name;
        let (steps, scaling) = (Diff::removal(name, &sets), scaling_steps(&remote, name, &[]).await);
        past_plan(self.write(pass, &deployment, &remote, steps, scaling).await)?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        self.services.pace_retry(pass, result.err());
    }
}

impl PoolReconciler {
    async fn observe(
        &self,
        pass: &Pass,
        deployment: &ClusterDeployment,
    ) -> Result<(Remote, Vec<MachineSet>), Failure> {
        let (secret, route) = spec::access(deployment)?;
        let remote = self.services.remotes.open(pass, secret, |_| route).await?;
        remote.wake_on(pass, [Subject::Labelled(pass.object().spec.name.clone())]);
        let sets = remote.sets().await?;
        Ok((remote, sets))
    }

    async fn resolve(
        &self,
        pass: &mut Pass,
        deployment: &ClusterDeployment,
        pool: &Pool,
        (remote, sets): (&Remote, &[MachineSet]),
        rules: Rules<'_>,
    ) -> Result<Vec<Wanted>, Failure> {
        let aws = deployment.spec.platform.aws.clone().unwrap_or_default();
        let resolver = Resolver {
            accounts: &self.services.accounts,
            credentials: Credentials {
                secret: &aws.credentials_secret_ref.name,
                role: Some(&aws.credentials_assume_role),
            },
            cluster: &spec::cluster(deployment, &aws),
            remote,
            sets,
            rules,
        };
        resolver.wanted(pass, pool).await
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
        // An edit or a pause that the caches have not seen yet must still stop a write.
        if !steps.is_empty() && !pass.is_plan() {
            pass.ensure_current().await?;
            let live = pass.fetch::<ClusterDeployment>(&Key::of(&deployment.metadata)).await?;
            if !live.is_some_and(|live| gates::still_admits(deployment, &live)) {
                return Err(Error::Stale);
            }
        }
        let written = self.services.write(pass, remote, &steps).await;
        match unread {
            Some(failure) => past_plan(written).and(Err(failure.into())),
            None => written,
        }
    }
}

async fn scaling_steps(
    remote: &Remote,
    pool: &str,
    sets: &[(MachineSet, Size)],
) -> Result<Vec<Step>, Failure> {
    let mut steps = autoscalers::diff(pool, sets, &remote.autoscalers().await?);
    if sets.iter().any(|(_, size)| size.autoscaled) && !remote.has_cluster_autoscaler().await? {
        steps.push(autoscalers::create_cluster_autoscaler());
    }
    Ok(steps)
}

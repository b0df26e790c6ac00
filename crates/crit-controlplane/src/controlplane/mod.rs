//! The CritControlPlane controller: certificates, the kubeconfig, and the control-plane Machines.

mod age;
mod annotations;
mod claims;
mod deletion;
mod digest;
mod e2d;
mod factory;
mod in_place;
mod kube_proxy;
mod labels;
mod liveness;
mod names;
mod origin;
mod orphans;
mod planner;
mod restore;
mod roster;
mod rota;
mod status;
mod takeover;
mod version;
mod vigil;
mod wanted;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::references::CrdMetadata;
use keelson_core::values::duration;
use keelson_core::{
    Admission, Cache, Defer, Error, Failure, Key, LazyCache, Outcome, Reconciler, Result, remote,
};
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};

use self::factory::Template;
use self::origin::Origin;
use self::planner::{Allowed, Ledger, Liveness, Purpose, Snapshot, Step, Timing};
pub use self::rota::Rota;
pub use self::vigil::Vigil;
use self::wanted::Wanted;
use self::workload::Workload;
use crate::api::{CritConfig, CritControlPlane, EtcdTopology};
use crate::views::{MachineDetail, MachinePool, Machines};
use crate::{certificates, kubeconfig, secret};

type Pass = keelson_core::Pass<CritControlPlane>;

const FINALIZER: &str = "crit.controlplane.cluster.x-k8s.io";
/// A settled plane is polled this many times less often.
const SETTLED_POLL_FACTOR: u32 = 3;
/// How late a poll may come before the plane counts as having been out of sight.
const POLL_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Waits {
    /// How long e2d is given to evict the member of a deleted Machine; keep it above e2d's health-check-timeout
    #[arg(long = "etcd-settle-time", default_value = "6m", value_parser = duration, value_name = "DURATION")]
    settle: Duration,
    /// Pause between two replacements of unhealthy Machines; it doubles while they keep failing
    #[arg(long = "replacement-backoff", default_value = "1m", value_parser = duration, value_name = "DURATION")]
    backoff: Duration,
    /// Age at which a CritConfig or infrastructure machine that has no Machine is deleted
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub orphan_age: Duration,
    /// How long a restored plane waits for its Machines and Secrets before it takes them for lost
    #[arg(long = "restore-settle-time", default_value = "15m", value_parser = duration, value_name = "DURATION")]
    restore: Duration,
    /// How long the last known health stands while a workload cluster does not answer
    #[arg(long = "remote-conditions-grace-period", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    grace: Duration,
    /// How often a workload cluster's health is read; a settled one's a third as often
    #[arg(long = "health-poll-interval", default_value = "20s", value_parser = duration, value_name = "DURATION")]
    poll: Duration,
}

pub struct PlaneReconciler {
    pub filter: WatchFilter,
    pub waits: Waits,
    pub workload_clients: Arc<remote::Clients>,
    pub secrets: LazyCache<Secret>,
    pub crds: LazyCache<CrdMetadata>,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<MachineDetail>,
    pub pools: Cache<MachinePool>,
    pub configs: Cache<CritConfig>,
    pub vigil: Vigil,
    pub rota: Rota,
}

/// What one pass has gathered by the time it takes its step.
struct Scene<'a> {
    cluster: &'a Cluster,
    wanted: &'a Wanted,
    template: &'a Template,
    machines: &'a Machines,
}

impl Reconciler for PlaneReconciler {
    type Object = CritControlPlane;
    /// The Cluster, which a deletion does not need.
    type Scope = Option<Arc<Cluster>>;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    /// Clusters that answer share their workers, which bounds the memory. One that was lost has its own,
    /// and those that never came up share others, since each may hang until the timeout.
    fn concurrency_key(plane: &CritControlPlane) -> String {
        match plane.status.as_ref().filter(|status| status::is_unreachable(status)) {
            None => String::new(),
            Some(status) if status.initialized == Some(true) => Key::of(&plane.metadata).to_string(),
            Some(_) => "starting".into(),
        }
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Self::Scope>> {
        let (cluster, admission) = keelson_capi_types::admit_for_cluster(pass, &self.clusters).await?;
        if !pass.is_deleting() {
            let objection = origin::objection(pass.object(), cluster.as_deref())?;
            status::describe_objection(pass.status_mut(), objection.as_deref());
            if let Some(objection) = objection {
                return Ok(Admission::Skipped(objection));
            }
        }
        let is_ready =
            cluster.as_ref().is_some_and(|cluster| cluster.status.initialization.infrastructure_provisioned);
        let admission = match admission {
            Admission::Active(_) if is_ready || pass.is_deleting() => Admission::Active(cluster),
            Admission::Active(_) => Admission::Waiting("waiting for the Cluster's infrastructure".into()),
            Admission::Held(reason) => Admission::Held(reason),
            Admission::Skipped(reason) => Admission::Skipped(reason),
            Admission::Waiting(reason) => Admission::Waiting(reason),
        };
        if matches!(admission, Admission::Active(_) | Admission::Held(_)) && !pass.is_deleting() {
            origin::record(pass).await?;
        }
        Ok(admission)
    }

    async fn apply(&self, pass: &mut Pass, cluster: Self::Scope) -> Result<Outcome> {
        let Some(cluster) = cluster else { return Ok(Outcome::waiting("no Cluster owns it yet")) };
        pass.requeue_after(self.waits.poll * SETTLED_POLL_FACTOR);
        // Observation comes first, so that the status stays true while the spec is broken.
        let is_restored = origin::of(pass.object())? == Origin::Restored;
        let claims = self.own_machines(pass, &cluster).await?;
        let workload = self.observe(pass, &cluster, &claims.own, is_restored).await?;
        let liveness = self.liveness(pass, &cluster, &claims.own, &workload).await?;
        status::describe(pass, &cluster, &claims.own, &workload, liveness);
        status::describe_copies(pass.status_mut(), &claims.copies);
        let was_initialised = annotations::note_initialised(pass, &cluster, &claims.own).await?;
        if is_restored
            && let Some(awaited) =
                self.complete_restore(pass, &claims, workload.stray_node.as_deref()).await?
        {
            return Ok(status::wait(pass.status_mut(), "WaitingForRestore", &awaited));
        }

        let machines = claims.own;
        let may_generate = machines.is_empty() && !was_initialised;
        let (wanted, members, template) = match self.read_spec(pass, &cluster, &machines, &workload).await {
            Err(Error::Failed(failure)) if was_initialised => {
                // A broken spec must not let the kubeconfig of a running cluster expire.
                self.ensure_secrets(pass, &cluster, false).await?;
                return Err(Error::Failed(failure));
            }
            read => read?,
        };
        let has_endpoint = self.ensure_secrets(pass, &cluster, may_generate).await?;
        self.record_secrets(pass, &cluster).await?;
        if !has_endpoint {
            return Ok(status::wait(
                pass.status_mut(),
                "WaitingForEndpoint",
                "waiting for the Cluster's control-plane endpoint",
            ));
        }

        let snapshot =
            self.snapshot(pass.object(), &cluster, &wanted, (&workload, liveness), members, was_initialised);
        let recorded = annotations::ledger(pass.object())?;
        let mut ledger = recorded.clone();
        let step = planner::decide(&snapshot, &mut ledger);
        if ledger != recorded || matches!(step, Step::Create { .. } | Step::Delete { .. }) {
            roster::ensure_complete(pass, &cluster, &machines).await?;
        }
        annotations::store(pass, &ledger).await?;
        status::describe_step(pass, &snapshot, &ledger, &step);

        let scene = Scene { cluster: &cluster, wanted: &wanted, template: &template, machines: &machines };
        if step == Step::Rest {
            kube_proxy::follow_version(pass, &workload, &wanted.version, &mut ledger).await?;
        }
        self.take(pass, &scene, step, ledger).await
    }

    async fn cleanup(&self, pass: &mut Pass, cluster: Self::Scope) -> Result<Outcome> {
        self.delete(pass, cluster.as_deref()).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        status::summarise(pass, result);
    }
}

impl PlaneReconciler {
    /// What the spec asks for, how the Machines compare with that, and the template of new ones.
    async fn read_spec(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        machines: &Machines,
        workload: &Workload,
    ) -> Result<(Wanted, Vec<planner::Member>, Template)> {
        let wanted = Wanted::from_spec(&pass.object().spec)?;
        let members = self.judge(pass, &wanted, machines, workload).await?;
        status::describe_currency(pass.status_mut(), &members);
        version::check(pass.status_mut(), &wanted.version, machines)?;
        let template = self.template(pass, cluster, &wanted).await?;
        Ok((wanted, members, template))
    }

    /// Sees to the certificates and the kubeconfig. Returns false while the endpoint is unknown.
    async fn ensure_secrets(&self, pass: &mut Pass, cluster: &Cluster, may_generate: bool) -> Result<bool> {
        let owner = pass.object().controller_owner_ref(&()).unwrap_or_default();
        // The Machines of a new plane do not depend on what its Secrets hold.
        let made = certificates::ensure(pass, &self.secrets, cluster, &owner, may_generate).await;
        let certificates = if may_generate { made.defer()?.require().ok() } else { Some(made?) };
        status::mark_certificates_available(pass.status_mut());
        if cluster.spec.endpoint().is_none() {
            return Ok(false);
        }
        let key = kubeconfig::key(cluster);
        let made = match certificates {
            Some(certificates) => {
                kubeconfig::ensure(pass, &self.secrets, cluster, &owner, &certificates).await
            }
            None if secret::find(pass, &self.secrets, &key).await?.is_some() => Ok(()),
            // The gate holds it back, and there is no CA yet to sign its content.
            None => secret::create(pass, cluster, &owner, vec![(key, Vec::new())]).await,
        };
        if may_generate { made.defer().map(|_| true) } else { made.map(|()| true) }
    }

    fn snapshot(
        &self,
        plane: &CritControlPlane,
        cluster: &Cluster,
        wanted: &Wanted,
        (workload, liveness): (&Workload, Liveness),
        members: Vec<planner::Member>,
        was_initialised: bool,
    ) -> Snapshot {
        let domains = cluster.status.failure_domains.iter().filter(|domain| domain.control_plane);
        let (now, uid) = (Timestamp::now(), plane.metadata.uid.as_deref().unwrap_or_default());
        Snapshot {
            topology: plane.spec.etcd_topology.unwrap_or(EtcdTopology::Colocated),
            replicas: plane.spec.replicas.try_into().unwrap_or_default(),
            was_initialised,
            members,
            domains: domains.map(|domain| domain.name.clone()).collect(),
            etcd: wanted.etcd,
            allowed: Allowed {
                rollout: annotations::allows_rollout(plane),
                recreate: annotations::allows_recreation(plane),
            },
            liveness,
            stray_node: workload.stray_node.clone(),
            now,
            watched_since: self.vigil.note(uid, now, self.waits.poll * SETTLED_POLL_FACTOR + POLL_SLACK),
            timing: Timing { settle: self.waits.settle, backoff: self.waits.backoff },
        }
    }

    async fn take(&self, pass: &mut Pass, scene: &Scene<'_>, step: Step, ledger: Ledger) -> Result<Outcome> {
        let poll = self.waits.poll;
        let (taken, purpose, event) = match step {
            Step::Rest => {
                self.sweep_orphans(pass, scene).await?;
                return Ok(Outcome::Done);
            }
            Step::Wait(wait) => {
                self.sweep_orphans(pass, scene).await?;
                return Ok(Outcome::polling(
                    wait.message,
                    wait.remaining.map_or(poll, |remaining| remaining.min(poll)),
                ));
            }
            Step::Create { domains, purpose } => {
                confirm(pass, scene.cluster).await?;
                let event =
                    if purpose == Purpose::FirstStart { "FailedInitialization" } else { "FailedScaleUp" };
                (self.create_machines(pass, scene, &domains, purpose, ledger).await, purpose, event)
            }
            Step::Delete { names, purpose } => {
                confirm(pass, scene.cluster).await?;
                let mut doomed: Vec<_> = scene.machines.iter().map(|machine| &machine.metadata).collect();
                doomed.retain(|meta| meta.name.as_ref().is_some_and(|name| names.contains(name)));
                (
                    pass.delete_dynamic(&machine_kind(), &doomed, purpose.describe().1).await,
                    purpose,
                    "FailedScaleDown",
                )
            }
        };
        if let Err(Error::Failed(failure)) = &taken {
            pass.emit_warning(event, failure.to_string());
        }
        taken.map(|()| Outcome::polling(purpose.describe().1, poll))
    }
}

/// No Machine is created or deleted on the word of a cached plane, or of a Cluster that may be paused by now,
/// or name another plane.
async fn confirm(pass: &Pass, cluster: &Cluster) -> Result<()> {
    pass.ensure_current().await?;
    let live = pass.fetch::<Cluster>(&Key::of(&cluster.metadata)).await?;
    let is_active = live.is_some_and(|live| !live.spec.paused && origin::is_named_by(&live, pass.object()));
    if is_active { Ok(()) } else { Err(Error::Stale) }
}

fn machine_kind() -> ApiResource {
    ApiResource::erase::<MachineDetail>(&())
}

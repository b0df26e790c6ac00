//! The CritControlPlane controller. It manages a cluster's certificates, kubeconfig and control-plane
//! Machines.
//!
//! "Plane" is short for one CritControlPlane. A pass observes the Machines and the workload cluster, asks the
//! [`planner`] for the next step, and executes that step.

mod age;
mod annotations;
mod claims;
mod deletion;
mod desired;
mod digest;
mod e2d;
mod factory;
mod foresight;
mod in_place;
mod kube_proxy;
mod labels;
mod liveness;
mod machines;
mod names;
mod observed_since;
mod origin;
mod orphan_schedule;
mod orphans;
mod planner;
mod preflight;
mod restore;
mod status;
mod takeover;
mod version;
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

use self::desired::Desired;
use self::factory::Template;
pub use self::observed_since::ObservedSince;
use self::origin::Origin;
pub use self::orphan_schedule::OrphanScanSchedule;
use self::planner::{Allowed, Ledger, Liveness, Purpose, Snapshot, Step, Timing};
pub use self::preflight::{InfrastructureTemplates, PlanePreflight};
use self::workload::Workload;
use crate::api::{CritConfig, CritControlPlane, EtcdTopology};
use crate::views::{MachineDetail, MachinePool, Machines};
use crate::{certificates, kubeconfig, secret};

type Pass = keelson_core::Pass<CritControlPlane>;

const FINALIZER: &str = "crit.controlplane.cluster.x-k8s.io";
/// A converged plane is polled at this multiple of `--health-poll-interval`.
const CONVERGED_POLL_FACTOR: u32 = 3;
/// If a poll is later than this, the plane has not been observed continuously. See [`ObservedSince`].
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
    /// How long a restored plane waits for its Machines and Secrets before it treats them as lost
    #[arg(long = "restore-settle-time", default_value = "15m", value_parser = duration, value_name = "DURATION")]
    restore: Duration,
    /// How long the last known health is still reported while a workload cluster does not answer
    #[arg(long = "remote-conditions-grace-period", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    grace: Duration,
    /// How often a workload cluster's health is read; the interval is three times as long for a converged
    /// plane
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
    pub observed_since: ObservedSince,
    pub orphan_schedule: OrphanScanSchedule,
}

/// What a pass has read by the time it executes the planner's step.
struct StepInputs<'a> {
    cluster: &'a Cluster,
    desired: &'a Desired,
    template: &'a Template,
    machines: &'a Machines,
}

impl Reconciler for PlaneReconciler {
    type Object = CritControlPlane;
    /// The Cluster. It may be absent while the plane is being deleted.
    type Scope = Option<Arc<Cluster>>;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    /// Planes with a reachable cluster share one concurrency limit, which bounds memory use. A request to an
    /// unreachable cluster can hang until the timeout, so those planes are kept apart. Each cluster that has
    /// been up before gets its own limit, and clusters that never came up share one.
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
            let not_referenced = origin::not_referenced(pass.object(), cluster.as_deref())?;
            status::describe_not_referenced(pass.status_mut(), not_referenced.as_deref());
            if let Some(not_referenced) = not_referenced {
                return Ok(Admission::Skipped(not_referenced));
            }
        }
        let is_ready =
            cluster.as_ref().is_some_and(|cluster| cluster.status.initialization.infrastructure_provisioned);
        let admission = match admission {
            Admission::Active(_) if is_ready || pass.is_deleting() => Admission::Active(cluster),
            Admission::Active(_) => {
                foresight::first_start(pass);
                Admission::Waiting("waiting for the Cluster's infrastructure".into())
            }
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
        pass.requeue_after(self.waits.poll * CONVERGED_POLL_FACTOR);
        // In a takeover this is the first write, so that every later backup shows which Secrets are the plane's.
        if !origin::is_recorded(pass.object()) {
            self.record_secrets(pass, &cluster).await?;
        }
        // Observe first, so that the status stays accurate even while the spec is invalid.
        let is_restored = origin::of(pass.object())? == Origin::Restored;
        let claims = self.own_machines(pass, &cluster).await?;
        let workload = self.observe(pass, &cluster, &claims.own, is_restored).await?;
        let liveness = self.liveness(pass, &cluster, &claims.own, &workload).await?;
        status::describe(pass, &cluster, &claims.own, &workload, liveness);
        status::describe_copies(pass.status_mut(), &claims.copies);
        let was_initialised = annotations::record_initialised(pass, &cluster, &claims.own).await?;
        if is_restored
            && let Some(awaited) =
                self.complete_restore(pass, &claims, workload.unknown_node.as_deref()).await?
        {
            return Ok(status::wait(pass.status_mut(), "WaitingForRestore", &awaited));
        }

        let machines = claims.own;
        let may_generate = machines.is_empty() && !was_initialised;
        let (desired, members, template) = match self.read_spec(pass, &cluster, &machines, &workload).await {
            Err(Error::Failed(failure)) if was_initialised => {
                // An invalid spec must not stop the renewal of a running cluster's kubeconfig.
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
            self.snapshot(pass.object(), &cluster, &desired, (&workload, liveness), members, was_initialised);
        let recorded = annotations::ledger(pass.object())?;
        let mut ledger = recorded.clone();
        let step = planner::decide(&snapshot, &mut ledger);
        if ledger != recorded || matches!(step, Step::Create { .. } | Step::Delete { .. }) {
            machines::ensure_no_unknown_machines(pass, &cluster, &machines).await?;
        }
        annotations::store(pass, &ledger).await?;
        status::describe_step(pass, &snapshot, &ledger, &step);
        foresight::after_step(pass, (&desired, &workload), (&snapshot, &ledger), &step).await;

        let inputs =
            StepInputs { cluster: &cluster, desired: &desired, template: &template, machines: &machines };
        if step == Step::Idle {
            kube_proxy::follow_version(pass, &workload, &desired.version, &mut ledger).await?;
        }
        self.execute(pass, &inputs, step, ledger).await
    }

    async fn cleanup(&self, pass: &mut Pass, cluster: Self::Scope) -> Result<Outcome> {
        self.delete(pass, cluster.as_deref()).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        status::summarise(pass, result);
    }
}

impl PlaneReconciler {
    /// Parses the spec, compares each Machine with it, and reads the infrastructure template.
    async fn read_spec(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        machines: &Machines,
        workload: &Workload,
    ) -> Result<(Desired, Vec<planner::Member>, Template)> {
        let desired = Desired::from_spec(&pass.object().spec)?;
        let members = self.assess_machines(pass, &desired, machines, workload).await?;
        status::describe_up_to_date(pass.status_mut(), &members);
        version::check(pass.status_mut(), &desired.version, machines)?;
        let template = self.template(pass, cluster, &desired).await?;
        Ok((desired, members, template))
    }

    /// Creates or renews the certificates and the kubeconfig. Returns false while the Cluster has no
    /// endpoint.
    async fn ensure_secrets(&self, pass: &mut Pass, cluster: &Cluster, may_generate: bool) -> Result<bool> {
        self.record_missing_secrets(pass, cluster, may_generate).await?;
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
            // Only a dry run gets here. The Secret is just listed in the plan, and there is no CA yet to sign
            // its content.
            None => secret::create(pass, cluster, &owner, vec![(key, Vec::new())]).await,
        };
        // No step depends on the kubeconfig that is written here, so `plan` goes on.
        made.defer().map(|_| true)
    }

    fn snapshot(
        &self,
        plane: &CritControlPlane,
        cluster: &Cluster,
        desired: &Desired,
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
            etcd: desired.etcd,
            allowed: Allowed {
                rollout: annotations::allows_rollout(plane),
                recreate: annotations::allows_recreation(plane),
            },
            liveness,
            unknown_node: workload.unknown_node.clone(),
            now,
            observed_since: self.observed_since.observe(
                uid,
                now,
                self.waits.poll * CONVERGED_POLL_FACTOR + POLL_SLACK,
            ),
            timing: Timing { settle: self.waits.settle, backoff: self.waits.backoff },
        }
    }

    async fn execute(
        &self,
        pass: &mut Pass,
        inputs: &StepInputs<'_>,
        step: Step,
        ledger: Ledger,
    ) -> Result<Outcome> {
        let poll = self.waits.poll;
        let (executed, purpose, event) = match step {
            Step::Idle => {
                self.delete_orphans_when_due(pass, inputs).await?;
                return Ok(Outcome::Done);
            }
            Step::Wait(wait) => {
                self.delete_orphans_when_due(pass, inputs).await?;
                return Ok(Outcome::polling(
                    wait.message,
                    wait.remaining.map_or(poll, |remaining| remaining.min(poll)),
                ));
            }
            Step::Create { domains, purpose } => {
                ensure_still_active(pass, inputs.cluster).await?;
                let event =
                    if purpose == Purpose::FirstStart { "FailedInitialization" } else { "FailedScaleUp" };
                (self.create_machines(pass, inputs, &domains, purpose, ledger).await, purpose, event)
            }
            Step::Delete { names, purpose } => {
                ensure_still_active(pass, inputs.cluster).await?;
                let mut to_delete: Vec<_> = inputs.machines.iter().map(|machine| &machine.metadata).collect();
                to_delete.retain(|meta| meta.name.as_ref().is_some_and(|name| names.contains(name)));
                (
                    pass.delete_dynamic(&machine_kind(), &to_delete, purpose.describe().1).await,
                    purpose,
                    "FailedScaleDown",
                )
            }
        };
        if let Err(Error::Failed(failure)) = &executed {
            pass.emit_warning(event, failure.to_string());
        }
        executed.map(|()| Outcome::polling(purpose.describe().1, poll))
    }
}

/// Rereads the plane and the Cluster from the API server before a Machine is created or deleted. The cached
/// plane may be outdated, and the Cluster may have been paused or pointed at another plane.
async fn ensure_still_active(pass: &Pass, cluster: &Cluster) -> Result<()> {
    pass.ensure_current().await?;
    let live = pass.fetch::<Cluster>(&Key::of(&cluster.metadata)).await?;
    let is_active = live.is_some_and(|live| !live.spec.paused && origin::is_named_by(&live, pass.object()));
    if is_active { Ok(()) } else { Err(Error::Stale) }
}

fn machine_kind() -> ApiResource {
    ApiResource::erase::<MachineDetail>(&())
}

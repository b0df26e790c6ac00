//! Holds the caches and controllers of a binary.

mod inspecting;
mod planning;
mod running;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, LocalBoxFuture, join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tower::BoxError;
use tracing::warn;

use super::flags::Flags;
use super::{About, Leases};
use crate::backoff::Backoff;
use crate::cache::Informer;
use crate::client::{self, ClusterName, ConnectError, Endpoint, Limits, Throttle};
use crate::crd::storage;
use crate::doctor::{AnyDoctorCheck, CheckedCache, InstallationCheck};
use crate::metrics::Metrics;
use crate::preflight::AnyPreflight;
use crate::preview::PreviewRules;
use crate::reconcile::{AnyController, Context, Controller, Mode, Recorder, Timing};
use crate::untyped::{Collection, EditKind};
use crate::{Attempt, Cache, DoctorCheck, Failure, Key, Kind, LazyCache, Preflight, Reconciler};

const ALL_ALPHA: &str = "AllAlpha";

/// Together with the default `--shutdown-timeout`, this fits in a pod's default grace period.
const SHUTDOWN_HOOK_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on concurrent API requests. Each needs buffers, and the number of passes is limited only per
/// concurrency group.
const REQUESTS_AT_ONCE: usize = 32;
const SYNC_PERIOD: Duration = Duration::from_secs(600);
const CREATION_RETRY: Duration = Duration::from_secs(5);

type LeaderTask = Box<dyn Fn(Leases) -> BoxFuture<'static, Infallible> + Send + Sync>;

type StartupHook = Box<dyn FnOnce(&mut Manager, Client) -> LocalBoxFuture<'_, Result<(), BoxError>>>;
type ClientWrapper = fn(Client) -> LocalBoxFuture<'static, Result<Client, Failure>>;

/// Where a provider registers its caches and controllers.
pub struct Manager {
    about: About,
    flags: Flags,
    /// Identifies this process in the lease and in events.
    identity: String,
    metrics: Arc<Metrics>,
    informers: Vec<Arc<dyn Informer>>,
    controllers: Vec<Arc<dyn AnyController>>,
    doctor_checks: Vec<Box<dyn AnyDoctorCheck>>,
    preflights: Vec<Box<dyn AnyPreflight>>,
    preview_rules: Vec<Arc<dyn PreviewRules>>,
    unused_roles: Vec<&'static str>,
    /// This is a function, so that the schemas use memory only while they are needed.
    crds: fn() -> Vec<CustomResourceDefinition>,
    installation_checks: Vec<Box<dyn InstallationCheck>>,
    startup_hooks: Vec<StartupHook>,
    inspection_client: Option<ClientWrapper>,
    /// Whether the command is `plan` or `doctor`.
    pub(super) is_inspecting: bool,
    serves_webhook: bool,
    leader_tasks: Vec<LeaderTask>,
    shutdown_hooks: Vec<BoxFuture<'static, ()>>,
}

impl Manager {
    pub(super) fn new(about: About, crds: fn() -> Vec<CustomResourceDefinition>, flags: Flags) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| about.name.into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let metrics = Arc::new(Metrics::new());
        metrics.set_build(about.name, about.version);
        let observer = Arc::clone(&metrics);
        keelson_cloud::observe_calls(move |call| observer.count_cloud_request(call));
        Self {
            about,
            flags,
            identity,
            metrics,
            informers: vec![],
            controllers: vec![],
            doctor_checks: vec![],
            preflights: vec![],
            preview_rules: vec![],
            unused_roles: vec![],
            crds,
            installation_checks: vec![],
            startup_hooks: vec![],
            inspection_client: None,
            is_inspecting: false,
            serves_webhook: false,
            leader_tasks: vec![],
            shutdown_hooks: vec![],
        }
    }

    /// Registers a cache of all objects of a kind within `--namespace`. No pass runs until it has synced.
    pub fn cache<K: Kind>(&mut self) -> Cache<K> {
        self.register(Cache::new())
    }

    /// Like [`cache`](Self::cache), for a kind that need not be installed.
    pub fn optional_cache<K: Kind>(&mut self) -> Cache<K> {
        self.register(Cache::optional())
    }

    /// Registers a cache of only those objects that passes read, within `--namespace` and the namespace
    /// `also_in`.
    pub fn lazy_cache<K: Kind>(&mut self, also_in: &str) -> LazyCache<K> {
        self.register(LazyCache::new(also_in.into()))
    }

    /// Like [`lazy_cache`](Self::lazy_cache), for one object. It needs no RBAC permission for other objects
    /// of the kind.
    pub fn single_object_cache<K: Kind>(&mut self, key: Key) -> LazyCache<K> {
        self.register(LazyCache::single(key))
    }

    fn register<F: Informer + Clone + 'static>(&mut self, informer: F) -> F {
        self.informers.push(Arc::new(informer.clone()));
        informer
    }

    /// Whether the API server serves a kind. Use it to choose between the versions of an API.
    pub async fn serves<K: Kind>(&self) -> Result<bool, BoxError> {
        let (endpoint, _) = self.discover()?;
        let client = self.connect(&endpoint, &self.client_limits())?;
        match client.list_api_group_resources(&K::api_version(&())).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            listed => {
                let served = listed.attempt(format!("discover {}", K::api_version(&())))?.resources;
                Ok(served.iter().any(|resource| resource.name == K::plural(&())))
            }
        }
    }

    /// Sets `--sync-period`, unless it was given.
    pub fn default_sync_period(&mut self, period: Duration) {
        self.flags.sync_period.get_or_insert(period);
    }

    /// Whether `--feature-gates` enables this alpha feature gate, by its name or with `AllAlpha`. Feature
    /// gates that no provider code asks about cause a warning at startup.
    pub fn feature_gate(&mut self, name: &str) -> bool {
        let settings = self.flags.feature_gates.extract_if(.., |(gate, _)| gate == name);
        let own = settings.last().map(|(_, enabled)| enabled);
        let for_all = self.flags.feature_gates.iter().rfind(|(gate, _)| gate == ALL_ALPHA);
        own.or(for_all.map(|(_, enabled)| *enabled)).unwrap_or_default()
    }

    /// Runs `task` while this process is the leader, and never under `plan`. Use it for the process's own
    /// state, such as a heartbeat. Any other change belongs in a pass.
    pub fn leader_task<Running>(&mut self, task: impl Fn(Leases) -> Running + Send + Sync + 'static)
    where
        Running: Future<Output = Infallible> + Send + 'static,
    {
        self.leader_tasks.push(Box::new(move |leases| Box::pin(task(leases))));
    }

    /// Makes the leader create `object`, unless an object with its name exists. Use it for a setting that
    /// gets its first value from the installation, and belongs to the administrator afterwards.
    pub fn create_if_absent<K: Kind + Serialize>(&mut self, object: &K) {
        let creation = Collection::of::<K>().edit(object.meta(), EditKind::Create(json!(object)));
        self.leader_task(move |Leases { client, leadership }| {
            let creation = creation.clone();
            async move {
                while leadership.check().is_ok()
                    && let Err(error) = creation.send(&client).await
                {
                    warn!(%error, "cannot create an initial setting; retrying");
                    tokio::time::sleep(CREATION_RETRY).await;
                }
                std::future::pending().await
            }
        });
    }

    /// The namespace for this process's Leases, if a flag or `POD_NAMESPACE` sets it.
    pub fn lease_namespace(&self) -> Option<&str> {
        self.flags.election.lease_namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    /// Runs `hook` before the process exits, for at most a few seconds. Use it to log out of a cloud.
    pub fn shutdown_hook(&mut self, hook: impl Future<Output = ()> + Send + 'static) {
        self.shutdown_hooks.push(Box::pin(hook));
    }

    /// Returns a future that runs all [shutdown hooks](Self::shutdown_hook), within their timeout.
    pub(super) fn take_shutdown_hooks(&mut self) -> impl Future<Output = ()> + use<> {
        let shutdown_hooks = join_all(std::mem::take(&mut self.shutdown_hooks));
        async { drop(tokio::time::timeout(SHUTDOWN_HOOK_TIMEOUT, shutdown_hooks).await) }
    }

    /// Registers a controller for the objects in `cache`. `workers` overrides `--max-concurrent-reconciles`.
    pub fn add_controller<R: Reconciler>(
        &mut self,
        reconciler: R,
        cache: &Cache<R::Object>,
        workers: Option<NonZeroUsize>,
    ) {
        let workers = workers.unwrap_or(self.flags.max_concurrent_reconciles).get();
        self.controllers.push(Arc::new(Controller::new(reconciler, cache.clone(), workers, &self.metrics)));
    }

    /// Makes `doctor` run `check` for each object in `cache`.
    pub fn add_doctor_check<E: DoctorCheck>(&mut self, check: E, cache: &Cache<E::Object>) {
        self.doctor_checks.push(Box::new(CheckedCache { check, cache: cache.clone() }));
    }

    /// Makes `plan` and `doctor` run `preflight` for each object in `cache`.
    pub fn add_preflight<P: Preflight>(&mut self, preflight: P, cache: &Cache<P::Object>) {
        self.preflights.push(Box::new((preflight, cache.clone())));
    }

    /// Like [`optional_cache`](Self::optional_cache), for a kind that only `plan` and `doctor` read. A running
    /// controller leaves it empty, and needs no permission for it.
    pub fn inspection_cache<K: Kind>(&mut self) -> Cache<K> {
        if self.is_inspecting { self.optional_cache() } else { Cache::optional() }
    }

    /// Tells `plan` about versions, pausing and other controllers.
    pub fn add_preview_rules(&mut self, rules: impl PreviewRules) {
        self.preview_rules.push(Arc::new(rules));
    }

    /// Tells `doctor` that a ClusterRole in the manifests is not needed with the current flags.
    pub fn mark_role_unused(&mut self, name: &'static str) {
        self.unused_roles.push(name);
    }

    /// Makes `doctor` run `check` on what is installed in the cluster.
    pub fn add_installation_check(&mut self, check: impl InstallationCheck + 'static) {
        self.installation_checks.push(Box::new(check));
    }

    /// Runs `hook` with a read-only client before the listeners and caches start. It runs on every
    /// replica, but not under `plan` or `doctor`. An error ends the process.
    pub fn startup_hook(
        &mut self,
        hook: impl FnOnce(&mut Self, Client) -> LocalBoxFuture<'_, Result<(), BoxError>> + 'static,
    ) {
        self.startup_hooks.push(Box::new(hook));
    }

    /// Makes `plan` and `doctor` read through the client that `wrap` builds from their read-only client.
    pub fn wrap_inspection_client(&mut self, wrap: ClientWrapper) {
        self.inspection_client = Some(wrap);
    }

    /// Makes the leader rewrite all objects of these CRDs in their storage version. A process with
    /// `--namespace` must not write outside that namespace, so it leaves the migration to `doctor --fix`.
    pub fn migrate_stored_objects(&mut self, crd_names: Vec<&'static str>) {
        if self.flags.namespace.is_empty() {
            self.leader_task(move |Leases { client, .. }| storage::migrate(client, crd_names.clone()));
        }
    }

    fn client_limits(&self) -> Limits {
        let throttle =
            self.flags.kube_api_qps.and_then(|rate| Throttle::new(rate, self.flags.kube_api_burst));
        Limits {
            throttle: throttle.map(Arc::new),
            in_flight: Some(Arc::new(Semaphore::new(REQUESTS_AT_ONCE))),
            ..Limits::with_timeout(self.flags.kube_api_timeout)
        }
    }

    fn discover(&self) -> Result<(Endpoint, ClusterName), ConnectError> {
        client::discover(self.flags.kubeconfig.as_deref(), self.flags.context.as_deref())
    }

    fn connect(&self, endpoint: &Endpoint, limits: &Limits) -> Result<Client, ConnectError> {
        let limits =
            Limits { metrics: Some((Arc::clone(&self.metrics), endpoint.host_and_port())), ..limits.clone() };
        Ok(client::connect(endpoint, &format!("{}/{}", self.about.name, self.about.version), &limits)?)
    }

    fn context(&self, client: Client, mode: Mode) -> Context {
        let flags = &self.flags;
        let backoff = Backoff { min: flags.error_backoff_min, max: flags.error_backoff_max };
        let resync = flags.sync_period.unwrap_or(SYNC_PERIOD);
        Context {
            overlay: None,
            name: self.about.name,
            client,
            namespace: flags.namespace.clone(),
            mode,
            timing: Timing { resync, deadline: flags.reconcile_timeout, backoff },
            metrics: Arc::clone(&self.metrics),
            recorder: Recorder::new(self.about.name, self.identity.clone()),
        }
    }
}

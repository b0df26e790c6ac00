//! Holds the caches and controllers of a binary.

mod inspecting;
mod running;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, LocalBoxFuture, join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Config};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tower::BoxError;
use tracing::warn;

use super::flags::Flags;
use super::{About, Leases};
use crate::cache::Feed;
use crate::client::{self, Bounds, Throttle};
use crate::crd::storage;
use crate::doctor::{Examine, Examining, InstallationCheck};
use crate::metrics::Metrics;
use crate::reconcile::{Backoff, Context, Control, Controller, Mode, Pacing, Recorder};
use crate::untyped::{Collection, EditKind};
use crate::{Attempt, Cache, DoctorCheck, Failure, Key, Kind, LazyCache, Reconciler};

const ALL_ALPHA: &str = "AllAlpha";

/// With the default `--shutdown-timeout`, this stays within a pod's default grace period.
const SHUTDOWN_HOOK_TIMEOUT: Duration = Duration::from_secs(3);
/// Each takes a connection with its buffers, and passes are limited only for each outside server.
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
    /// Names this process in the lease and in events.
    identity: String,
    metrics: Arc<Metrics>,
    feeds: Vec<Arc<dyn Feed>>,
    controllers: Vec<Arc<dyn Control>>,
    examiners: Vec<Box<dyn Examine>>,
    unused_roles: Vec<&'static str>,
    /// A function, so that the schemas take up room only while they are needed.
    crds: fn() -> Vec<CustomResourceDefinition>,
    installation_checks: Vec<Box<dyn InstallationCheck>>,
    startup_hooks: Vec<StartupHook>,
    inspection_client: Option<ClientWrapper>,
    serves_webhook: bool,
    leader_tasks: Vec<LeaderTask>,
    shutdown_hooks: Vec<BoxFuture<'static, ()>>,
}

impl Manager {
    pub(super) fn new(about: About, crds: fn() -> Vec<CustomResourceDefinition>, flags: Flags) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| about.name.into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self {
            about,
            flags,
            identity,
            metrics: Arc::new(Metrics::new()),
            feeds: vec![],
            controllers: vec![],
            examiners: vec![],
            unused_roles: vec![],
            crds,
            installation_checks: vec![],
            startup_hooks: vec![],
            inspection_client: None,
            serves_webhook: false,
            leader_tasks: vec![],
            shutdown_hooks: vec![],
        }
    }

    /// A cache of all objects of a kind, within `--namespace`. No pass runs until it is loaded.
    pub fn cache<K: Kind>(&mut self) -> Cache<K> {
        self.feed(Cache::new())
    }

    /// Like [`cache`](Self::cache), for a kind that need not be installed.
    pub fn optional_cache<K: Kind>(&mut self) -> Cache<K> {
        self.feed(Cache::optional())
    }

    /// A copy of just those objects of a kind that passes read, within `--namespace` and `also_in`.
    pub fn lazy_cache<K: Kind>(&mut self, also_in: &str) -> LazyCache<K> {
        self.feed(LazyCache::new(also_in.into()))
    }

    /// Like [`lazy_cache`](Self::lazy_cache), for one object. It needs no right to any other of its kind.
    pub fn single_object_cache<K: Kind>(&mut self, key: Key) -> LazyCache<K> {
        self.feed(LazyCache::single(key))
    }

    fn feed<F: Feed + Clone + 'static>(&mut self, feed: F) -> F {
        self.feeds.push(Arc::new(feed.clone()));
        feed
    }

    /// Whether the API server serves a kind, for choosing between the generations of an API.
    pub async fn serves<K: Kind>(&self) -> Result<bool, BoxError> {
        let config = client::discover(self.flags.kubeconfig.as_deref()).await?;
        let client = self.connect(config, &self.throttled())?;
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

    /// Whether `--feature-gates` turns this alpha gate on, by its name or with `AllAlpha`. The gates that
    /// nobody asks for get a warning.
    pub fn feature_gate(&mut self, name: &str) -> bool {
        let settings = self.flags.feature_gates.extract_if(.., |(gate, _)| gate == name);
        let own = settings.last().map(|(_, enabled)| enabled);
        let for_all = self.flags.feature_gates.iter().rfind(|(gate, _)| gate == ALL_ALPHA);
        own.or(for_all.map(|(_, enabled)| *enabled)).unwrap_or_default()
    }

    /// Runs `task` beside the controllers, so never on a standby or under `plan`. It is for a record of
    /// the process itself, such as a heartbeat; a change to the world belongs in a pass.
    pub fn leader_task<Running>(&mut self, task: impl Fn(Leases) -> Running + Send + Sync + 'static)
    where
        Running: Future<Output = Infallible> + Send + 'static,
    {
        self.leader_tasks.push(Box::new(move |leases| Box::pin(task(leases))));
    }

    /// Has the leader create `object` unless one of its name exists. It is for a setting that starts with
    /// a value from the installation, and is the administrator's from then on.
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

    /// Where the process keeps its Leases, if a flag or the pod says so.
    pub fn lease_namespace(&self) -> Option<&str> {
        self.flags.election.lease_namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    /// Runs `hook` before the process exits, for a few seconds at most. It is for logging out.
    pub fn shutdown_hook(&mut self, hook: impl Future<Output = ()> + Send + 'static) {
        self.shutdown_hooks.push(Box::pin(hook));
    }

    /// Ends once all that [`shutdown_hook`](Self::shutdown_hook) was given has, or has had its time.
    pub(super) fn take_shutdown_hooks(&mut self) -> impl Future<Output = ()> + use<> {
        let shutdown_hooks = join_all(std::mem::take(&mut self.shutdown_hooks));
        async { drop(tokio::time::timeout(SHUTDOWN_HOOK_TIMEOUT, shutdown_hooks).await) }
    }

    /// Has `reconciler` look after the objects in `cache`, with `workers` passes at once.
    pub fn add_controller<R: Reconciler>(
        &mut self,
        reconciler: R,
        cache: &Cache<R::Object>,
        workers: Option<NonZeroUsize>,
    ) {
        let workers = workers.unwrap_or(self.flags.max_concurrent_reconciles).get();
        self.controllers.push(Arc::new(Controller::new(reconciler, cache.clone(), workers, &self.metrics)));
    }

    /// Has `doctor` show each object in `cache` to `examiner`.
    pub fn add_doctor_check<E: DoctorCheck>(&mut self, examiner: E, cache: &Cache<E::Object>) {
        self.examiners.push(Box::new(Examining { examiner, cache: cache.clone() }));
    }

    /// Tells `doctor` that with these flags a ClusterRole of the manifests is not needed.
    pub fn mark_role_unused(&mut self, name: &'static str) {
        self.unused_roles.push(name);
    }

    /// Has `doctor` run `check` on what is installed in the cluster.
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

    /// Has `plan` and `doctor` read through the client that `wrap` makes from their read-only client.
    pub fn wrap_inspection_client(&mut self, wrap: ClientWrapper) {
        self.inspection_client = Some(wrap);
    }

    /// Has the leader rewrite all objects of these CRDs in their storage version. A process with
    /// `--namespace` must not write outside it, and leaves the migration to `doctor --fix`.
    pub fn migrate_stored_objects(&mut self, crd_names: Vec<&'static str>) {
        if self.flags.namespace.is_empty() {
            self.leader_task(move |Leases { client, .. }| storage::migrate(client, crd_names.clone()));
        }
    }

    fn throttled(&self) -> Bounds {
        let throttle =
            self.flags.kube_api_qps.and_then(|rate| Throttle::new(rate, self.flags.kube_api_burst));
        Bounds {
            throttle: throttle.map(Arc::new),
            turns: Some(Arc::new(Semaphore::new(REQUESTS_AT_ONCE))),
            ..Bounds::with_timeout(self.flags.kube_api_timeout)
        }
    }

    fn connect(&self, config: Config, bounds: &Bounds) -> Result<Client, client::ConnectError> {
        let url = &config.cluster_url;
        let host = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        let bounds = Bounds { metrics: Some((Arc::clone(&self.metrics), host)), ..bounds.clone() };
        Ok(client::connect(config, &format!("{}/{}", self.about.name, self.about.version), &bounds)?)
    }

    fn context(&self, client: Client, mode: Mode) -> Arc<Context> {
        let flags = &self.flags;
        let backoff = Backoff { min: flags.error_backoff_min, max: flags.error_backoff_max };
        let resync = flags.sync_period.unwrap_or(SYNC_PERIOD);
        Arc::new(Context {
            name: self.about.name,
            client,
            namespace: flags.namespace.clone(),
            mode,
            pacing: Pacing { resync, deadline: flags.reconcile_timeout, backoff },
            metrics: Arc::clone(&self.metrics),
            recorder: Recorder::new(self.about.name, self.identity.clone()),
        })
    }
}

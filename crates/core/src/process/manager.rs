//! Holds the caches and controllers of a binary, and runs or plans them.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all, try_join_all};
use kube::{Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower::BoxError;
use tracing::{info, warn};

use super::flags::Flags;
use super::leader::Elector;
use super::{About, Leadership, diagnostics, health, listener};
use crate::cache::Feed;
use crate::client::{self, Bounds, Throttle};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::reconcile::{Backoff, Context, Control, Controller, Mode, Pacing, Recorder};
use crate::{Cache, Kind, OnDemand, Reconciler, Step};

/// With the default `--shutdown-timeout`, this stays within a pod's default grace period.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);
const SYNC_PERIOD: Duration = Duration::from_secs(600);

type Chore = Box<dyn Fn(Client) -> BoxFuture<'static, Infallible> + Send + Sync>;

/// Where a provider registers its caches and controllers.
pub struct Manager {
    about: About,
    flags: Flags,
    /// Names this process in the lease and in events.
    identity: String,
    metrics: Arc<Metrics>,
    feeds: Vec<Arc<dyn Feed>>,
    controllers: Vec<Arc<dyn Control>>,
    chores: Vec<Chore>,
    farewells: Vec<BoxFuture<'static, ()>>,
}

impl Manager {
    pub(super) fn new(about: About, flags: Flags) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| about.name.into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self {
            about,
            flags,
            identity,
            metrics: Arc::new(Metrics::new()),
            feeds: vec![],
            controllers: vec![],
            chores: vec![],
            farewells: vec![],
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
    pub fn on_demand<K: Kind>(&mut self, also_in: &str) -> OnDemand<K> {
        self.feed(OnDemand::new(also_in.into()))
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
                let served = listed.step(format!("discover {}", K::api_version(&())))?.resources;
                Ok(served.iter().any(|resource| resource.name == K::plural(&())))
            }
        }
    }

    /// Sets `--sync-period`, unless it was given.
    pub fn default_sync_period(&mut self, period: Duration) {
        self.flags.sync_period.get_or_insert(period);
    }

    /// Whether `--feature-gates` turns this gate on. The gates that nobody asks for get a warning.
    pub fn feature_gate(&mut self, name: &str) -> bool {
        let settings = self.flags.feature_gates.extract_if(.., |(gate, _)| gate == name);
        settings.last().is_some_and(|(_, enabled)| enabled)
    }

    /// Runs `chore` beside the controllers, so never on a standby or under `plan`. It is for a record of
    /// the process itself, such as a heartbeat; a change to the world belongs in a pass.
    pub fn while_leading<Running>(&mut self, chore: impl Fn(Client) -> Running + Send + Sync + 'static)
    where
        Running: Future<Output = Infallible> + Send + 'static,
    {
        self.chores.push(Box::new(move |client| Box::pin(chore(client))));
    }

    /// Runs `farewell` before the process exits, for a few seconds at most. It is for logging out.
    pub fn on_exit(&mut self, farewell: impl Future<Output = ()> + Send + 'static) {
        self.farewells.push(Box::pin(farewell));
    }

    /// Ends once all that [`on_exit`](Self::on_exit) was given has, or has had its time.
    pub(super) fn farewell(&mut self) -> impl Future<Output = ()> + use<> {
        let farewells = join_all(std::mem::take(&mut self.farewells));
        async { drop(tokio::time::timeout(FAREWELL_TIMEOUT, farewells).await) }
    }

    /// Has `reconciler` look after the objects in `cache`, with `workers` passes at once.
    pub fn control<R: Reconciler>(
        &mut self,
        reconciler: R,
        cache: &Cache<R::Object>,
        workers: Option<NonZeroUsize>,
    ) {
        let workers = workers.unwrap_or(self.flags.max_concurrent_reconciles).get();
        self.controllers.push(Arc::new(Controller::new(reconciler, cache.clone(), workers, &self.metrics)));
    }

    /// One read-only pass over every object.
    pub(super) async fn plan(self) -> Result<Plan, BoxError> {
        let config = client::discover(self.flags.kubeconfig.as_deref()).await?;
        let client = self.connect(config, &Bounds { read_only: true, ..self.throttled() })?;
        try_join_all(self.feeds.iter().map(|feed| feed.load(&client, &self.flags.namespace))).await?;
        let context = self.context(client, Mode::Plan);
        let entries = join_all(self.controllers.iter().map(|controller| controller.plan(&context))).await;
        Ok(Plan::new(entries.into_iter().flatten().collect()))
    }

    /// Runs until a signal comes, or until the lease is lost, which is an error.
    pub(super) async fn run(self) -> Result<(), BoxError> {
        let mut signalled = Box::pin(termination()?);
        info!(version = self.about.version, "starting {}", self.about.name);
        self.warn_of_ignored_flags();
        let config = client::discover(self.flags.kubeconfig.as_deref()).await?;
        // The lease and the metrics guard have a client of their own: a busy fleet must not starve them.
        let priority_client =
            self.connect(config.clone(), &Bounds::with_timeout(self.flags.kube_api_timeout))?;
        let client = self.connect(config, &self.throttled())?;
        let elector = (self.flags.election.enabled.unwrap_or(self.about.leader_elect))
            .then(|| {
                Elector::new(
                    priority_client.clone(),
                    &self.flags.election,
                    self.about.lease,
                    self.identity.clone(),
                )
            })
            .transpose()?;
        self.listen(priority_client).await?;

        let mut watches = JoinSet::new();
        for feed in &self.feeds {
            let (feed, client, namespace) = (Arc::clone(feed), client.clone(), self.flags.namespace.clone());
            watches.spawn(async move { feed.watch(&client, &namespace).await });
        }
        tokio::select! {
            ended = self.lead(client, elector, &mut signalled) => ended,
            Some(_) = watches.join_next() => Err("a watch has stopped for good".into()),
        }
    }

    /// Runs the controllers for as long as this process leads.
    async fn lead(
        &self,
        client: Client,
        elector: Option<Elector>,
        signalled: &mut (impl Future<Output = ()> + Unpin),
    ) -> Result<(), BoxError> {
        let Some(mut elector) = elector else {
            return self
                .reconcile(self.context(client, Mode::Live(Leadership::uncontested())), signalled)
                .await;
        };
        let leading = self.metrics.leading(&elector.lease.name);
        tokio::select! {
            () = elector.acquire() => leading.set(1),
            () = &mut *signalled => return Ok(()),
        };
        let context = self.context(client, Mode::Live(elector.leadership()));
        let ended = tokio::select! {
            lost = elector.hold() => return Err(lost.into()),
            ended = self.reconcile(context, signalled) => ended,
        };
        elector.release().await;
        ended
    }

    /// Runs the controllers until the signal, then lets the passes in progress end.
    async fn reconcile(
        &self,
        context: Arc<Context>,
        signalled: &mut (impl Future<Output = ()> + Unpin),
    ) -> Result<(), BoxError> {
        tokio::select! {
            _ = join_all(self.feeds.iter().map(|feed| feed.until_loaded())) => info!("caches are loaded; reconciling"),
            () = &mut *signalled => return Ok(()),
        }
        let (stop, stopped) = watch::channel(false);
        let mut controllers: JoinSet<()> = (self.controllers.iter())
            .map(|controller| Arc::clone(controller).run(Arc::clone(&context), stopped.clone()))
            .collect();
        let mut chores: JoinSet<_> = self.chores.iter().map(|chore| chore(context.client.clone())).collect();
        tokio::select! {
            Some(_) = chores.join_next() => return Err("a background task has stopped for good".into()),
            Some(_) = controllers.join_next() => return Err("a controller has stopped for good".into()),
            () = signalled => info!("shutting down"),
        }
        stop.send_replace(true);
        if tokio::time::timeout(self.flags.shutdown_timeout, controllers.join_all()).await.is_err() {
            warn!("cutting off the passes still in progress; the next leader resumes them");
        }
        Ok(())
    }

    async fn listen(&self, reviewer: Client) -> Result<(), BoxError> {
        let flags = &self.flags.listeners;
        listener::spawn("health", &flags.health_addr, health::router(self.feeds.clone()), None).await?;
        let (address, secure) = match flags.metrics_bind_addr.as_ref().filter(|address| !address.is_empty()) {
            Some(address) => (address, false),
            None => (&flags.diagnostics_address, !flags.insecure_diagnostics),
        };
        let router = diagnostics::router(Arc::clone(&self.metrics), secure.then_some(reviewer));
        let tls = secure.then(|| flags.tls.self_signed()).transpose()?;
        Ok(listener::spawn("diagnostics", address, router, tls).await?)
    }

    fn warn_of_ignored_flags(&self) {
        for flag in &self.flags.ignored.0 {
            warn!("--{flag} has no effect");
        }
        for (gate, _) in self.flags.feature_gates.iter().filter(|(gate, _)| !gate.is_empty()) {
            warn!("the feature gate {gate} has no effect");
        }
    }

    fn throttled(&self) -> Bounds {
        let throttle =
            self.flags.kube_api_qps.and_then(|rate| Throttle::new(rate, self.flags.kube_api_burst));
        Bounds { throttle: throttle.map(Arc::new), ..Bounds::with_timeout(self.flags.kube_api_timeout) }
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

/// Ends on SIGTERM or SIGINT, which are caught from this call on.
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::sleep;

    use super::*;
    use crate::Provider;
    use crate::process::tests::{NoFlags, flags};
    use crate::testing::{FakeApi, counting_waker};

    #[tokio::test(start_paused = true)]
    async fn a_chore_runs_from_the_start_of_the_lead_to_its_end() {
        let (mut manager, (beat, beats)) =
            (Manager::new(NoFlags::ABOUT, flags("").unwrap()), counting_waker());
        manager.while_leading(move |_| {
            let beat = Arc::clone(&beat);
            async move {
                loop {
                    beat();
                    sleep(Duration::from_secs(2)).await;
                }
            }
        });
        sleep(Duration::from_secs(60)).await;
        assert_eq!(beats(), 0);

        let mut signalled = sleep(Duration::from_secs(5)).boxed();
        manager.lead(FakeApi::default().client(), None, &mut signalled).await.unwrap();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(beats(), 3);
    }
}

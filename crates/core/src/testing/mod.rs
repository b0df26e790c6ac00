//! Runs a provider's decisions and reconcilers in a unit test, without etcd or a cluster.
//!
//! Enable the feature `testing` in `[dev-dependencies]` only.

mod fake_api;
#[cfg(test)]
mod fixtures;

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::fake_api::FakeApi;
#[cfg(test)]
pub(crate) use self::fixtures::*;
use crate::backoff::Backoff;
use crate::cache::Informer;
use crate::leadership::Leadership;
use crate::metrics::Metrics;
pub use crate::process::common_flags;
use crate::reconcile::{AnyController, Context, Controller, Mode, Recorder, Timing};
use crate::terminal::Progress;
use crate::wake::Waker;
use crate::{Cache, Failure, Kind, LazyCache, Notifier, Pass, Reconciled, Reconciler};

const WORKERS: usize = 4;

/// The framework around a [`FakeApi`], with the default timeouts of a real process.
///
/// Use it with `#[tokio::test(start_paused = true)]`. A test then lets minutes go by at no cost, with
/// `tokio::time::sleep`.
pub struct Bench {
    /// The API server.
    pub api: FakeApi,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) stop: watch::Sender<bool>,
}

impl Default for Bench {
    fn default() -> Self {
        Self { api: FakeApi::default(), metrics: Arc::new(Metrics::new()), stop: watch::Sender::new(false) }
    }
}

impl Bench {
    /// A cache of the objects that the server holds now. It sees the writes of passes, but a test's own
    /// edits only after [`reload`](Self::reload).
    pub async fn cache<K: Kind>(&self) -> Result<Cache<K>, Failure> {
        let cache = Cache::new();
        self.reload(&cache).await?;
        Ok(cache)
    }

    /// Reads the server's objects into `cache` again. Those that have changed are requeued.
    pub async fn reload<K: Kind>(&self, cache: &Cache<K>) -> Result<(), Failure> {
        cache.load(&self.api.client(), "").await
    }

    /// An empty cache that fetches each object when it is first read.
    pub fn lazy_cache<K: Kind>(&self) -> LazyCache<K> {
        LazyCache::new(String::new())
    }

    /// A pass over `object`, for calling one function of a reconciler.
    pub fn pass<K: Reconciled>(&self, object: K) -> Pass<K> {
        Pass::detached(self.context(Mode::Live(Leadership::uncontested())), Cache::new(), Arc::new(object))
    }

    /// Reconciles the objects in `cache` in the background, until the bench is dropped.
    pub fn run<R: Reconciler>(&self, reconciler: R, cache: &Cache<R::Object>) -> JoinHandle<()> {
        self.run_as(Leadership::uncontested(), reconciler, cache)
    }

    /// The entries that `plan -o json` would print for the objects in `cache`.
    pub async fn plan<R: Reconciler>(&self, reconciler: R, cache: &Cache<R::Object>) -> Value {
        let controller = Controller::new(reconciler, cache.clone(), WORKERS, &self.metrics);
        let visits = controller.plan(&self.context(Mode::Plan), &Progress::default(), None).await;
        visits.into_iter().map(|visit| json!(visit.entry)).collect()
    }

    pub(crate) fn run_as<R: Reconciler>(
        &self,
        leadership: Leadership,
        reconciler: R,
        cache: &Cache<R::Object>,
    ) -> JoinHandle<()> {
        let controller = Arc::new(Controller::new(reconciler, cache.clone(), WORKERS, &self.metrics));
        tokio::spawn(controller.run(self.context(Mode::Live(leadership)), self.stop.subscribe()))
    }

    fn context(&self, mode: Mode) -> Arc<Context> {
        let backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_mins(5) };
        Arc::new(Context {
            overlay: None,
            name: "test",
            client: self.api.client(),
            namespace: String::new(),
            mode,
            timing: Timing { resync: Duration::from_mins(10), deadline: Duration::from_mins(2), backoff },
            metrics: Arc::clone(&self.metrics),
            recorder: Recorder::new("test", "test-0".into()),
        })
    }
}

/// Subscribes to `topic`, and returns a function that says how often it has been notified.
pub fn count_wakes<T: Hash>(notifier: &Notifier<T>, topic: &T) -> impl Fn() -> usize + use<T> {
    let (waker, wakes) = counting_waker();
    let subscription = notifier.subscribe(topic, waker);
    move || {
        let _subscribed = &subscription;
        wakes()
    }
}

/// A waker, and a function that says how often it was called.
pub(crate) fn counting_waker() -> (Waker, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    let waker = Arc::new(move || {
        counter.fetch_add(1, Ordering::Relaxed);
    });
    (waker, move || count.load(Ordering::Relaxed))
}

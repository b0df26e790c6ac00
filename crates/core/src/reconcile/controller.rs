//! Runs the passes of one kind, and decides when each object is looked at again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::core::FinalizerExt;
use kube::{Client, Resource};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{Instrument, Span, debug, error, error_span};

use super::backoff::jittered;
use super::driver::Finished;
use super::intent::EmptySearch;
use super::queue::Priority;
use super::stale::StaleStreak;
use super::{Backoff, Ending, Outcome, Queue, Reconciler, Recorder};
use crate::cache::Decoded;
use crate::metrics::Metrics;
use crate::plan::Entry;
use crate::process::Leadership;
use crate::terminal::Progress;
use crate::wake::{Subscription, Waker};
use crate::{Cache, Key, Retry};

/// What all passes of the process share.
pub(crate) struct Context {
    /// The name of the binary.
    pub name: &'static str,
    pub client: Client,
    /// The one namespace that is looked after, or empty for all.
    pub namespace: String,
    pub mode: Mode,
    pub pacing: Pacing,
    pub metrics: Arc<Metrics>,
    pub recorder: Recorder,
}

/// Whether passes act, or only say what they would do.
pub(crate) enum Mode {
    Live(Leadership),
    Plan,
}

/// The waits that are the same for every kind.
#[derive(Clone, Copy)]
pub(crate) struct Pacing {
    pub resync: Duration,
    pub deadline: Duration,
    pub backoff: Backoff,
}

impl Pacing {
    /// When the next pass is due, if nothing wakes the object before.
    fn next_pass(self, ending: &Ending, earlier_failures: u32) -> (Priority, Duration) {
        let resync = (Priority::Resync, jittered(self.resync));
        let backoff = self.backoff.delay(earlier_failures);
        match ending {
            Ending::Reached(Outcome::Waiting { poll: Some(poll), .. }) => (Priority::Change, *poll),
            Ending::Reached(_) | Ending::Skipped(_) | Ending::Planned => resync,
            Ending::Stale => (Priority::Change, backoff),
            Ending::Failed(failure) => match failure.retry() {
                Retry::Backoff => (Priority::Change, backoff),
                Retry::NotBefore(delay) => (Priority::Change, backoff.max(delay)),
                Retry::Never => resync,
            },
        }
    }
}

/// A controller of any kind, as the manager sees it.
pub(crate) trait Control: Send + Sync {
    /// Runs passes until `stop` turns true, then waits for those in progress.
    fn run(self: Arc<Self>, context: Arc<Context>, stop: watch::Receiver<bool>) -> BoxFuture<'static, ()>;

    /// Runs one pass for each object.
    fn plan<'a>(&'a self, context: &'a Arc<Context>, progress: &'a Progress) -> BoxFuture<'a, Vec<Entry>>;
}

pub(crate) struct Controller<R: Reconciler> {
    pub(super) reconciler: R,
    pub(super) cache: Cache<R::Object>,
    workers: usize,
    queue: Arc<Queue>,
    memories: Mutex<HashMap<Key, Memory>>,
}

/// What is kept of an object between its passes.
#[derive(Default)]
struct Memory {
    failures: u32,
    empty_search: Option<EmptySearch>,
    stale: Option<StaleStreak>,
    _subscriptions: Vec<Subscription>,
}

impl<R: Reconciler> Controller<R> {
    pub fn new(reconciler: R, cache: Cache<R::Object>, workers: usize, metrics: &Metrics) -> Self {
        let queue = Arc::new(Queue::new(workers));
        metrics.add_controller(R::Object::kind(&()), workers, Arc::clone(&queue));
        Self { reconciler, cache, workers, queue, memories: Mutex::default() }
    }

    fn span(key: &Key) -> Span {
        // At the highest level, so that errors name their object at every verbosity.
        error_span!("reconcile", kind = %R::Object::kind(&()), object = %key)
    }

    fn lane(object: Option<&Decoded<R::Object>>) -> String {
        match object {
            Some(Decoded::Valid(object)) => R::concurrency_key(object),
            _ => String::new(),
        }
    }

    fn queue_everything(&self) {
        let queue = Arc::clone(&self.queue);
        self.cache.on_change(move |key, object| queue.offer(key, &Self::lane(object), Priority::Change));
        for object in self.cache.list("") {
            let meta = object.meta();
            let known = R::FINALIZER.is_some_and(|finalizer| object.has_finalizer(finalizer));
            let priority =
                if known && meta.deletion_timestamp.is_none() { Priority::Resync } else { Priority::Change };
            self.queue.offer(&Key::of(meta), &Self::lane(Some(&object)), priority);
        }
    }

    async fn process(&self, context: &Arc<Context>, key: &Key, queued_for: Duration) {
        let memory = self.memories.lock().remove(key).unwrap_or_default();
        let Some(object) = self.cache.get(key) else {
            self.queue.set_waiting(key, false);
            return self.finish(key, None, None);
        };
        let started = Instant::now();
        let waker: Waker = {
            let (queue, key) = (Arc::clone(&self.queue), key.clone());
            let lane = Self::lane(Some(&object));
            Arc::new(move || queue.wake(&key, &lane))
        };
        let finished = self.drive(context, object, waker, memory.empty_search).await;
        context.metrics.count_pass(&R::Object::kind(&()), &finished.ending, queued_for, started.elapsed());

        let (priority, delay) = context.pacing.next_pass(&finished.ending, memory.failures);
        let delay = finished.journal.next_look.map_or(delay, |latest| delay.min(latest));
        let mut stale = None;
        match &finished.ending {
            Ending::Failed(failure) => error!(error = %failure, next_in = ?delay, "the pass failed"),
            Ending::Stale => {
                self.refresh(context, key).await;
                let refused_write = finished.journal.refused_write.as_deref();
                stale = Some(self.note_stale(context, key, memory.stale, refused_write).await);
            }
            ending => debug!(?ending, next_in = ?delay, "the pass ended"),
        }
        let failed = matches!(finished.ending, Ending::Failed(_) | Ending::Stale);
        if !failed {
            self.queue.set_waiting(key, matches!(finished.ending, Ending::Reached(Outcome::Waiting { .. })));
        }
        let failures = if failed { memory.failures.saturating_add(1) } else { 0 };
        let memory = Memory {
            failures,
            empty_search: finished.empty_search,
            stale,
            _subscriptions: finished.subscriptions,
        };
        self.memories.lock().insert(key.clone(), memory);
        self.finish(key, Some((priority, delay)), finished.version.as_deref());
    }

    /// Gives the object back to the queue, at once if it is no longer at the version that the pass saw.
    /// The pass's own writes thus never cut its delay short, and nobody else's are missed.
    fn finish(&self, key: &Key, again: Option<(Priority, Duration)>, seen_version: Option<&str>) {
        // In this order: the queue ignores changes until `finish`, and the cache has them by then.
        self.queue.finish(key, &Self::lane(self.cache.get(key).as_ref()), again);
        let current = self.cache.get(key);
        let unchanged = match &current {
            Some(current) => current.meta().resource_version.as_deref() == seen_version,
            None => again.is_none(),
        };
        if !unchanged {
            self.queue.wake(key, &Self::lane(current.as_ref()));
        }
    }

    /// Catches up with the API server, in case the watch is stuck.
    async fn refresh(&self, context: &Context, key: &Key) {
        let before = self.cache.get(key);
        match context.fetch(key).await {
            Ok(Some(object)) => self.cache.refresh(object),
            Ok(None) => before.iter().for_each(|gone| self.cache.remove_gone(gone)),
            Err(failure) => error!(error = %failure, "cannot catch up with the API server"),
        }
    }
}

impl<R: Reconciler> Control for Controller<R> {
    fn run(
        self: Arc<Self>,
        context: Arc<Context>,
        mut stop: watch::Receiver<bool>,
    ) -> BoxFuture<'static, ()> {
        async move {
            self.queue_everything();
            let mut passes = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    _ = stop.wait_for(|stop| *stop) => break,
                    // A panic beyond the guard of a pass would leave its object marked as running
                    // for good. Returning ends the process.
                    Some(ended) = passes.join_next() => if ended.is_err() { return },
                    (key, queued_for) = self.queue.next() => {
                        let (this, context, span) = (Arc::clone(&self), Arc::clone(&context), Self::span(&key));
                        passes.spawn(async move { this.process(&context, &key, queued_for).await }.instrument(span));
                    }
                }
            }
            while passes.join_next().await.is_some() {}
        }
        .boxed()
    }

    fn plan<'a>(&'a self, context: &'a Arc<Context>, progress: &'a Progress) -> BoxFuture<'a, Vec<Entry>> {
        let pass = move |object: Decoded<R::Object>| async move {
            let key = Key::of(object.meta());
            let pass = self.drive(context, object, Arc::new(|| ()), None);
            let Finished { ending, journal, .. } = pass.instrument(Self::span(&key)).await;
            let entry = Entry::new(&R::Object::kind(&()), key, ending, journal.changes, journal.bookkeeping);
            entry.partial(journal.is_partial)
        };
        progress.each(self.cache.list(""), self.workers, |object| Self::lane(Some(object)), pass).boxed()
    }
}

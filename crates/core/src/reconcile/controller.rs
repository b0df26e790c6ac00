//! Runs the passes of one kind, and decides when each object is requeued.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Resource;
use kube::api::ApiResource;
use kube::core::FinalizerExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{Instrument, Span, debug, error, error_span};

use super::driver::Finished;
use super::intent::EmptySearch;
use super::stale::StaleStreak;
use super::{Context, Reconciler};
use crate::cache::Decoded;
use crate::metrics::Metrics;
use crate::outcome::Ending;
use crate::plan::{Entry, Visit};
use crate::preview::Target;
use crate::queue::{Priority, Queue};
use crate::terminal::Progress;
use crate::wake::{Subscription, Waker};
use crate::{Cache, Key, Outcome};

/// A controller of any kind, as the manager stores it.
pub(crate) trait AnyController: Send + Sync {
    /// Runs passes until `stop` becomes true, then waits for the running passes.
    fn run(self: Arc<Self>, context: Arc<Context>, stop: watch::Receiver<bool>) -> BoxFuture<'static, ()>;

    fn resource(&self) -> ApiResource;

    /// Runs one dry-run pass for each object, or for `only` some.
    fn plan<'a>(
        &'a self,
        context: &'a Arc<Context>,
        progress: &'a Progress,
        only: Option<&HashSet<Target>>,
    ) -> BoxFuture<'a, Vec<Visit>>;
}

pub(crate) struct Controller<R: Reconciler> {
    pub(super) reconciler: R,
    pub(super) cache: Cache<R::Object>,
    workers: usize,
    queue: Arc<Queue>,
    /// The states are boxed, because up to half of a map's slots are empty.
    states: Mutex<HashMap<Key, Box<ObjectState>>>,
}

/// What the controller remembers about an object between its passes.
#[derive(Default)]
struct ObjectState {
    failures: u32,
    empty_search: Option<EmptySearch>,
    stale: Option<StaleStreak>,
    /// When the last pass ended, if it left nothing to do before the resync.
    done_at: Option<Instant>,
    _subscriptions: Box<[Subscription]>,
}

impl<R: Reconciler> Controller<R> {
    pub fn new(reconciler: R, cache: Cache<R::Object>, workers: usize, metrics: &Metrics) -> Self {
        let queue = Arc::new(Queue::new(workers));
        metrics.add_controller(R::Object::kind(&()), workers, Arc::clone(&queue));
        Self { reconciler, cache, workers, queue, states: Mutex::default() }
    }

    fn span(key: &Key) -> Span {
        // The span has the error level, so that errors name their object at every verbosity.
        error_span!("reconcile", kind = %R::Object::kind(&()), object = %key)
    }

    fn group(object: Option<&Decoded<R::Object>>) -> String {
        match object {
            Some(Decoded::Valid(object)) => R::concurrency_key(object),
            _ => String::new(),
        }
    }

    fn queue_everything(&self) {
        let queue = Arc::clone(&self.queue);
        self.cache.on_change(move |key, object| queue.offer(key, &Self::group(object), Priority::Change));
        for object in self.cache.list("") {
            let meta = object.meta();
            let known = R::FINALIZER.is_some_and(|finalizer| object.has_finalizer(finalizer));
            let priority =
                if known && meta.deletion_timestamp.is_none() { Priority::Resync } else { Priority::Change };
            self.queue.offer(&Key::of(meta), &Self::group(Some(&object)), priority);
        }
    }

    async fn process(&self, context: &Arc<Context>, key: &Key, queued_for: Duration) {
        let state = self.states.lock().remove(key).unwrap_or_default();
        let Some(object) = self.cache.get(key) else {
            self.queue.set_waiting(key, false);
            context.metrics.set_failing_preflight(&R::Object::kind(&()), key, false);
            return self.finish(key, None, None);
        };
        let started = Instant::now();
        let waker: Waker = {
            let (queue, key) = (Arc::clone(&self.queue), key.clone());
            let group = Self::group(Some(&object));
            Arc::new(move || queue.wake(&key, &group))
        };
        let resync_since = state.done_at.filter(|_| self.queue.is_resync(key));
        let finished = self.drive(context, object, waker, state.empty_search, resync_since).await;
        context.metrics.count_pass(&R::Object::kind(&()), &finished.ending, queued_for, started.elapsed());

        let (priority, delay) = context.timing.next_pass(&finished.ending, state.failures);
        let delay = finished.log.requeue_delay.map_or(delay, |latest| delay.min(latest));
        let mut stale = None;
        match &finished.ending {
            Ending::Failed(failure) => error!(error = %failure, next_in = ?delay, "the pass failed"),
            Ending::Stale => {
                self.refresh(context, key).await;
                let refused_write = finished.log.refused_write.as_deref();
                stale = Some(self.note_stale(context, key, state.stale, refused_write).await);
            }
            ending => debug!(?ending, next_in = ?delay, "the pass ended"),
        }
        let failed = matches!(finished.ending, Ending::Failed(_) | Ending::Stale);
        if finished.log.counts_as_waiting {
            self.queue.set_waiting(key, true);
        } else if !failed {
            self.queue.set_waiting(key, matches!(finished.ending, Ending::Reached(Outcome::Waiting { .. })));
        }
        if !matches!(finished.ending, Ending::Stale) {
            context.metrics.set_failing_preflight(&R::Object::kind(&()), key, finished.log.fails_preflight);
        }
        let failures = if failed { state.failures.saturating_add(1) } else { 0 };
        let is_done =
            matches!(finished.ending, Ending::Reached(Outcome::Done)) && finished.log.requeue_delay.is_none();
        let state = ObjectState {
            failures,
            done_at: is_done.then(Instant::now),
            empty_search: finished.empty_search,
            stale,
            _subscriptions: finished.subscriptions.into(),
        };
        self.states.lock().insert(key.clone(), Box::new(state));
        self.finish(key, Some((priority, delay)), finished.version.as_deref());
    }

    /// Returns the object to the queue. It is requeued at once if its version is not the last version that
    /// the pass saw. So the pass's own writes never shorten its delay, and no other writer's change is
    /// missed.
    fn finish(&self, key: &Key, again: Option<(Priority, Duration)>, seen_version: Option<&str>) {
        // The order matters. The queue ignores changes until `finish`, so the cache must be read again after
        // it.
        self.queue.finish(key, &Self::group(self.cache.get(key).as_ref()), again);
        let current = self.cache.get(key);
        let unchanged = match &current {
            Some(current) => current.meta().resource_version.as_deref() == seen_version,
            None => again.is_none(),
        };
        if !unchanged {
            self.queue.wake(key, &Self::group(current.as_ref()));
        }
    }

    /// Reads the object from the API server into the cache, in case the watch is stuck.
    async fn refresh(&self, context: &Context, key: &Key) {
        let before = self.cache.get(key);
        match context.fetch(key).await {
            Ok(Some(object)) => self.cache.refresh(object),
            Ok(None) => before.iter().for_each(|gone| self.cache.remove_gone(gone)),
            Err(failure) => error!(error = %failure, "cannot catch up with the API server"),
        }
    }
}

impl<R: Reconciler> AnyController for Controller<R> {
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
                    // After a panic outside the guard of a pass, its object would stay marked as running for
                    // ever. Returning ends the process.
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

    fn resource(&self) -> ApiResource {
        ApiResource::erase::<R::Object>(&())
    }

    fn plan<'a>(
        &'a self,
        context: &'a Arc<Context>,
        progress: &'a Progress,
        only: Option<&HashSet<Target>>,
    ) -> BoxFuture<'a, Vec<Visit>> {
        let target = |object: &Decoded<R::Object>| Target::of::<R::Object>(Key::of(object.meta()));
        let pass = move |object: Decoded<R::Object>| async move {
            let (target, is_deleting) = (target(&object), object.meta().deletion_timestamp.is_some());
            let pass = self.drive(context, object, Arc::new(|| ()), None, None);
            let Finished { ending, log, .. } = pass.instrument(Self::span(&target.key)).await;
            let changes = [log.changes, log.foreseen].concat();
            let entry =
                Entry::new(&R::Object::kind(&()), target.key.clone(), ending, changes, log.bookkeeping);
            let entry = entry.partial(log.is_partial);
            Visit { target, entry, is_deleting, effects: log.effects, own_patches: log.own_patches }
        };
        let mut objects = self.cache.list("");
        objects.retain(|object| only.is_none_or(|only| only.contains(&target(object))));
        progress.each(objects, self.workers, |object| Self::group(Some(object)), pass).boxed()
    }
}

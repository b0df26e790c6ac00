//! The state of one pass, and its reads from caches.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use super::events::PendingEvent;
use super::intent::EmptySearch;
use super::{Context, Mode, Reconciled};
use crate::cache::{Decoded, Topic};
use crate::preview::{Effect, Target};
use crate::wake::{Subscription, Waker};
use crate::{Cache, Change, Failure, Index, Key, Kind, LazyCache, Notifier, Result};

/// One reconcile of one object. It holds the object and its draft status, and has the methods for all reads
/// and writes.
///
/// The name of a read says where the answer comes from. A watched read also requeues the object when the
/// answer changes, even if the answer was "absent". A provider therefore needs no mapping from events to
/// objects.
///
/// | Read | Source | Watched |
/// |---|---|---|
/// | `get`, `list`, `list_indexed` | A [`Cache`] | Yes |
/// | `get_unwatched`, `list_unwatched`, `list_indexed_unwatched` | A [`Cache`] | No |
/// | `get_lazy` | A [`LazyCache`] | Yes |
/// | `get_or_fetch`, `get_or_fetch_if_deleting` | A [`Cache`], then the API server | Yes |
/// | `fetch`, `fetch_*` | The API server | No |
pub struct Pass<K: Reconciled> {
    pub(super) context: Arc<Context>,
    pub(super) cache: Cache<K>,
    pub(super) object: Arc<K>,
    pub(super) status: K::Status,
    /// Whether the status must be stored even if another writer has changed the object.
    pub(super) retries_status: bool,
    /// Whether the status is left unwritten if the pass ends by polling.
    pub(super) defers_status: bool,
    /// Whether the API server has accepted a conditional write of this pass to the object.
    pub(super) has_written: bool,
    pub(super) resync_since: Option<Instant>,
    pub(super) log: PassLog,
    pub(super) settle_time: Duration,
    pub(super) started: Instant,
    pub(super) empty_search: Option<EmptySearch>,
    /// The version that the pass started from. It is set once a write has found that another writer changed
    /// the object.
    pub(super) superseded: Option<Arc<K>>,
    pub(super) subscriptions: Mutex<Vec<Subscription>>,
    key: Key,
    waker: Waker,
}

/// What a pass reports in addition to its status.
#[derive(Default)]
pub(super) struct PassLog {
    pub events: Vec<PendingEvent>,
    /// The longest delay before the next pass.
    pub requeue_delay: Option<Duration>,
    /// Under `plan`, the changes that a real pass would make.
    pub changes: Vec<Change>,
    /// Under `plan`, the changes that later passes would make.
    pub foreseen: Vec<Change>,
    /// Under `plan`, what the changes do to other Kubernetes objects.
    pub effects: Vec<(Target, Effect)>,
    /// Under `plan`, the writes of status and metadata that a real pass would make.
    pub bookkeeping: Vec<String>,
    /// Under `plan`, the merge patches of those writes, except for the status.
    pub own_patches: Vec<serde_json::Value>,
    /// Under `plan`, whether the pass stopped at a change whose result it needed, and foresaw nothing.
    pub is_partial: bool,
    /// The last write that failed. It completes "failed to …".
    pub refused_write: Option<String>,
    /// The object counts as waiting in the metrics, however the pass ends.
    pub counts_as_waiting: bool,
    /// The object counts as failing its preflight checks in the metrics.
    pub fails_preflight: bool,
}

impl<K: Reconciled> Pass<K> {
    pub(super) fn new(
        context: Arc<Context>,
        cache: Cache<K>,
        object: Arc<K>,
        waker: Waker,
        settle_time: Duration,
        empty_search: Option<EmptySearch>,
    ) -> Self {
        Self {
            key: Key::of(object.meta()),
            status: object.status().cloned().unwrap_or_default(),
            started: Instant::now(),
            empty_search,
            log: PassLog::default(),
            superseded: None,
            retries_status: false,
            defers_status: false,
            has_written: false,
            resync_since: None,
            subscriptions: Mutex::default(),
            context,
            cache,
            object,
            settle_time,
            waker,
        }
    }

    /// A pass outside the controller's queue. Its reads requeue nothing.
    pub(crate) fn detached(context: Arc<Context>, cache: Cache<K>, object: Arc<K>) -> Self {
        Self::new(context, cache, object, Arc::new(|| ()), Duration::ZERO, None)
    }

    /// The object, including what this pass has written to it.
    pub fn object(&self) -> &Arc<K> {
        &self.object
    }

    /// The object's namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Whether the object is being deleted.
    pub fn is_deleting(&self) -> bool {
        self.object.meta().deletion_timestamp.is_some()
    }

    /// Whether this is a dry run. Providers cannot ask.
    pub(super) fn is_plan(&self) -> bool {
        matches!(self.context.mode, Mode::Plan)
    }

    /// When the previous pass ended, if this one is a plain resync: that pass was done, and neither the object
    /// nor anything that it watches has changed since. It is `None` for the first pass of a process.
    ///
    /// A read of the cloud that began after that time is news to this object, so many objects can share one.
    /// Use such a read only to conclude that there is nothing to do.
    pub fn resync_since(&self) -> Option<Instant> {
        self.resync_since
    }

    /// The status that will be written when the pass ends.
    pub fn status(&self) -> &K::Status {
        &self.status
    }

    /// Edits the status that will be written when the pass ends.
    pub fn status_mut(&mut self) -> &mut K::Status {
        &mut self.status
    }

    /// Requeues the object when `topic` is notified. This lasts until the object's next pass has ended.
    pub fn wake_on<T: Hash>(&self, notifier: &Notifier<T>, topic: &T) {
        let subscription = notifier.subscribe(topic, Arc::clone(&self.waker));
        self.subscriptions.lock().push(subscription);
    }

    /// Keeps what `start` returns, such as a watch on another cluster, until the object's next pass has
    /// ended. `plan` and `doctor` have no next pass, so they start nothing.
    pub fn keep_alive<T: Send + Sync + 'static>(&self, start: impl FnOnce() -> T) {
        if !self.is_plan() {
            self.subscriptions.lock().push(Subscription::holding(start()));
        }
    }

    /// Requeues the object after `delay` at the latest, however the pass ends. Use it for what no watch can
    /// see, such as another cluster's health or a certificate's expiry.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.log.requeue_delay = Some(self.log.requeue_delay.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Reads one object from a cache, watched. An object that cannot be decoded is an error, and never counts
    /// as absent.
    pub fn get<T: Kind>(&self, cache: &Cache<T>, key: &Key) -> Result<Option<Arc<T>>, Failure> {
        self.wake_on(cache.readers(), &Topic::Object(key.clone()));
        cache.get(key).map(Decoded::into_valid).transpose()
    }

    /// Lists the cached objects that `filter` accepts, watched. An empty `namespace` means all namespaces.
    /// For an object that cannot be decoded, `filter` gets only the metadata, and accepting it is an error.
    ///
    /// Any change of the kind in that namespace requeues the object. Prefer
    /// [`list_indexed`](Self::list_indexed) for a kind with many objects.
    pub fn list<T: Kind>(
        &self,
        cache: &Cache<T>,
        namespace: &str,
        filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        self.wake_on(cache.readers(), &Topic::Namespace(namespace.into()));
        select(cache.list(namespace), filter)
    }

    /// Like [`list`](Self::list) over all namespaces, but not watched. Use it for a check that nearly always
    /// finds nothing, and that fails the pass if it finds something.
    pub fn list_unwatched<T: Kind>(
        &self,
        cache: &Cache<T>,
        filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        select(cache.list(""), filter)
    }

    /// Like [`list`](Self::list), but limited to the objects in the same namespace that have `term` in
    /// `index`. Only those objects are visited and watched.
    pub fn list_indexed<T: Kind>(
        &self,
        cache: &Cache<T>,
        index: Index<T>,
        term: &str,
        filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        let index_key = index.key_for(&self.key.namespace, term);
        self.wake_on(cache.readers(), &Topic::Indexed(index_key.clone()));
        select(cache.lookup(index, &index_key), filter)
    }

    /// Like [`list_unwatched`](Self::list_unwatched), but limited to the objects, in any namespace, that have
    /// `term` in `index`.
    pub fn list_indexed_unwatched<T: Kind>(
        &self,
        cache: &Cache<T>,
        index: Index<T>,
        term: &str,
        filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        select(cache.lookup_in_all_namespaces(index, term), filter)
    }

    /// Like [`get`](Self::get), but reads from the API server while the object is being deleted. A pause that
    /// the cache has not seen yet must still stop a destroy.
    pub async fn get_or_fetch_if_deleting<T: Kind>(
        &self,
        cache: &Cache<T>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Failure> {
        let cached = self.get(cache, key);
        if self.is_deleting() && key.is_addressable() { self.fetch(key).await } else { cached }
    }

    /// Like [`get`](Self::get), but not watched if the object exists and `complete` accepts it. Use it for an
    /// owner that changes often in ways that do not matter.
    pub fn get_unwatched<T: Kind>(
        &self,
        cache: &Cache<T>,
        key: &Key,
        complete: impl FnOnce(&T) -> bool,
    ) -> Result<Option<Arc<T>>, Failure> {
        match cache.get(key) {
            Some(Decoded::Valid(object)) if complete(&object) => Ok(Some(object)),
            _ => self.get(cache, key),
        }
    }

    /// Like [`get`](Self::get), but asks the API server if the cache does not have the object. Use it before
    /// creating an object, or before concluding that it is gone.
    pub async fn get_or_fetch<T: Kind>(
        &self,
        cache: &Cache<T>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Failure> {
        match self.get(cache, key)? {
            None => self.fetch(key).await,
            cached => Ok(cached),
        }
    }

    /// Reads one object from a [`LazyCache`], watched. The first read fetches it from the API server.
    pub async fn get_lazy<T: Kind>(
        &self,
        source: &LazyCache<T>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Failure> {
        self.wake_on(source.readers(), key);
        source.get_or_fetch(key, self.fetch(key)).await
    }

    /// Counts the object as waiting in the metrics, even if the pass is skipped or fails. Use it when a
    /// change that the user has asked for is still pending.
    pub fn count_as_waiting(&mut self) {
        self.log.counts_as_waiting = true;
    }

    /// Counts the object in the metrics as one from which no machine can be built, until its next pass.
    pub fn count_as_failing_preflight(&mut self) {
        self.log.fails_preflight = true;
    }

    /// Logs `text` and emits it as an event when the pass ends.
    pub fn emit_event(&mut self, reason: &'static str, text: String) {
        info!(reason, "{text}");
        self.log.events.push(PendingEvent { warning: false, reason, text });
    }

    /// Logs `text` and emits it as a Warning event when the pass ends.
    pub fn emit_warning(&mut self, reason: &'static str, text: String) {
        warn!(reason, "{text}");
        self.log.events.push(PendingEvent { warning: true, reason, text });
    }
}

pub(super) fn select<T: Kind>(
    objects: Vec<Decoded<T>>,
    filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
) -> Result<Vec<Arc<T>>, Failure> {
    let picked = objects.into_iter().filter(|object| {
        let (meta, valid) = object.parts();
        filter(meta, valid)
    });
    picked.map(Decoded::into_valid).collect()
}

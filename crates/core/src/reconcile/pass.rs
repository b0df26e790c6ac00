//! One look at one object, and what it reads.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use super::events::Note;
use super::intent::EmptySearch;
use super::{Change, Context, Mode, Reconciled};
use crate::cache::{Decoded, Topic};
use crate::wake::{Subscription, Waker};
use crate::{Cache, Failure, Index, Key, Kind, LazyCache, Notifier, Result};

/// One look at one object: its view of the cluster, its draft status, and the gate for changes.
///
/// Whatever a pass reads from a [`Cache`], present or absent, wakes the object when it changes. A
/// provider therefore writes no mapping from events to objects, and cannot forget one.
pub struct Pass<K: Reconciled> {
    pub(super) context: Arc<Context>,
    pub(super) cache: Cache<K>,
    pub(super) object: Arc<K>,
    pub(super) status: K::Status,
    /// The status holds a fact that must be stored even if someone else has changed the object.
    pub(super) status_is_record: bool,
    pub(super) journal: Journal,
    pub(super) settle_time: Duration,
    pub(super) started: Instant,
    pub(super) empty_search: Option<EmptySearch>,
    /// The object that the pass worked from, once a write has found that someone else had changed it.
    pub(super) overtaken: Option<Arc<K>>,
    pub(super) subscriptions: Mutex<Vec<Subscription>>,
    key: Key,
    waker: Waker,
}

/// What a pass has to tell, besides its status.
#[derive(Default)]
pub(super) struct Journal {
    pub notes: Vec<Note>,
    /// The latest that the next pass may come.
    pub next_look: Option<Duration>,
    /// Under `plan`, the changes that the gate held back.
    pub changes: Vec<Change>,
    /// Under `plan`, the writes to the object itself that were held back.
    pub bookkeeping: Vec<String>,
    /// Under `plan`, the pass stopped at a change whose result it needed.
    pub is_partial: bool,
    /// The last write that did not go through. It completes "failed to …".
    pub refused_write: Option<String>,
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
            journal: Journal::default(),
            overtaken: None,
            status_is_record: false,
            subscriptions: Mutex::default(),
            context,
            cache,
            object,
            settle_time,
            waker,
        }
    }

    /// A pass that only reads, and that nothing wakes.
    pub(crate) fn looking_at(context: Arc<Context>, cache: Cache<K>, object: Arc<K>) -> Self {
        Self::new(context, cache, object, Arc::new(|| ()), Duration::ZERO, None)
    }

    /// The object as it is stored, with the writes of this pass.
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

    /// The status that will be written when the pass ends.
    pub fn status(&self) -> &K::Status {
        &self.status
    }

    /// The status that will be written when the pass ends, for changing.
    pub fn status_mut(&mut self) -> &mut K::Status {
        &mut self.status
    }

    /// Wakes the object when `topic` is notified, from now until its next pass has ended.
    pub fn wake_on<T: Clone + Eq + Hash + Send + Sync + 'static>(&self, notifier: &Notifier<T>, topic: T) {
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

    /// Has the object looked at again after `delay` at the latest, however the pass ends. It is for what
    /// no watch can see, such as another cluster's health or the approach of an expiry.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.journal.next_look = Some(self.journal.next_look.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Reads one object from a cache. One that cannot be decoded is an error, never "absent".
    pub fn get<T: Kind>(&self, cache: &Cache<T>, key: &Key) -> Result<Option<Arc<T>>, Failure> {
        self.wake_on(cache.readers(), Topic::Object(key.clone()));
        cache.get(key).map(Decoded::into_valid).transpose()
    }

    /// Reads the objects that `concerns` picks from a cache, in one namespace or, if that is empty, in
    /// all. Of an undecodable object it sees the metadata alone, and picking one is an error.
    ///
    /// Any change there wakes the object, so this is for small kinds and rare paths.
    pub fn list<T: Kind>(
        &self,
        cache: &Cache<T>,
        namespace: &str,
        concerns: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        self.wake_on(cache.readers(), Topic::Namespace(namespace.into()));
        select(cache.list(namespace), concerns)
    }

    /// Like [`list`](Self::list) in all namespaces, but no change wakes the object. It is for a check that
    /// nearly always finds nothing, and fails the pass if it does.
    pub fn list_unwatched<T: Kind>(
        &self,
        cache: &Cache<T>,
        concerns: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        select(cache.list(""), concerns)
    }

    /// Like [`list`](Self::list), among the objects of the object's own namespace that `index` files under
    /// `term`. No other is gone through, or wakes the object.
    pub fn list_indexed<T: Kind>(
        &self,
        cache: &Cache<T>,
        index: Index<T>,
        term: &str,
        concerns: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        let heading = index.heading(&self.key.namespace, term);
        self.wake_on(cache.readers(), Topic::Filed(heading.clone()));
        select(cache.under(index, &heading), concerns)
    }

    /// Like [`get`](Self::get), but while the object is being deleted the answer comes from the API
    /// server: a pause that the cache has not seen yet must still stop a destroy.
    pub async fn get_or_fetch_if_deleting<T: Kind>(
        &self,
        cache: &Cache<T>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Failure> {
        let cached = self.get(cache, key);
        if self.is_deleting() && key.is_addressable() { self.fetch(key).await } else { cached }
    }

    /// Like [`get`](Self::get), but once the object is `complete` its changes wake nobody. It is for an
    /// owner that changes often, in ways that do not matter.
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

    /// Like [`get`](Self::get), but the API server has the last word on "absent". It is for objects
    /// that the pass would otherwise create, or take for gone.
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

    /// Reads one object of a kind that is too large to cache whole. A change to it wakes the object.
    pub async fn get_lazy<T: Kind>(
        &self,
        source: &LazyCache<T>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Failure> {
        self.wake_on(source.readers(), key.clone());
        source.get_or_fetch(key, self.fetch(key)).await
    }

    /// Logs `text` and emits it as an event when the pass ends.
    pub fn emit_event(&mut self, reason: &'static str, text: String) {
        info!(reason, "{text}");
        self.journal.notes.push(Note { warning: false, reason, text });
    }

    /// Logs `text` and emits it as a Warning event when the pass ends.
    pub fn emit_warning(&mut self, reason: &'static str, text: String) {
        warn!(reason, "{text}");
        self.journal.notes.push(Note { warning: true, reason, text });
    }
}

pub(super) fn select<T: Kind>(
    objects: Vec<Decoded<T>>,
    concerns: impl Fn(&ObjectMeta, Option<&T>) -> bool,
) -> Result<Vec<Arc<T>>, Failure> {
    let picked = objects.into_iter().filter(|object| {
        let (meta, valid) = object.parts();
        concerns(meta, valid)
    });
    picked.map(Decoded::into_valid).collect()
}

//! The in-memory cache of one kind.
//!
//! kube's reflector is not used, for three reasons. It holds two copies of every object during a relist. It
//! does not report objects that were deleted while the watch was down. It cannot store the replies to our own
//! writes.

mod decoded;
mod index;
mod informer;
mod lazy;
mod listing;
#[cfg(test)]
mod tests;
mod undecoded;
mod watch;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use kube::Resource;
use parking_lot::RwLock;
use smol_str::SmolStr;
use tokio::sync::watch::Sender;

pub(crate) use self::decoded::{Decoded, Undecodable};
pub use self::index::Index;
use self::index::{IndexKey, Objects};
pub(crate) use self::informer::{Informer, list_attempt};
pub use self::lazy::LazyCache;
pub(crate) use self::lazy::metadata_api;
pub(crate) use self::listing::pages;
pub(crate) use self::watch::watch_events;
use crate::{Key, Kind, Notifier};

/// The objects of one kind, kept current by a watch. Read it through a [`Pass`](crate::Pass), so that a
/// change requeues the reader.
pub struct Cache<K>(Arc<Store<K>>);

/// Called for each object that has changed, with its new state.
type Listener<K> = Box<dyn Fn(&Key, Option<&Decoded<K>>) + Send + Sync>;

struct Store<K> {
    /// The kind's CRD need not be installed. Until it is, the cache is empty.
    optional: bool,
    objects: RwLock<Objects<K>>,
    loaded: Sender<bool>,
    readers: Notifier<Topic>,
    /// The kind's own controller, if it has one.
    controller: OnceLock<Listener<K>>,
}

/// The [`Cache`] or [`LazyCache`] from which a pass read the object that it edits.
pub trait Source<K>: Sync {
    /// Updates the cache after one of our own writes.
    #[doc(hidden)]
    fn written(&self, object: Arc<K>);
}

impl<K: Kind> Source<K> for Cache<K> {
    fn written(&self, object: Arc<K>) {
        self.refresh(Decoded::Valid(object));
    }
}

/// The part of a cache that a pass has read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Object(Key),
    /// All objects of a namespace. An empty name means all namespaces.
    Namespace(SmolStr),
    Indexed(IndexKey),
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Kind> Cache<K> {
    pub(crate) fn new() -> Self {
        Self::with(false)
    }

    pub(crate) fn optional() -> Self {
        Self::with(true)
    }

    fn with(optional: bool) -> Self {
        Self(Arc::new(Store {
            optional,
            objects: RwLock::new(Objects::new()),
            loaded: Sender::new(false),
            readers: Notifier::default(),
            controller: OnceLock::new(),
        }))
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Decoded<K>> {
        self.0.objects.read().by_key().get(key).cloned()
    }

    /// The objects of one namespace, or of all if `namespace` is empty.
    pub(crate) fn list(&self, namespace: &str) -> Vec<Decoded<K>> {
        let objects = self.0.objects.read();
        let from_first = objects.by_key().range(Key::new(namespace, "")..);
        let within = from_first.take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace);
        within.map(|(_, object)| object.clone()).collect()
    }

    pub(crate) fn lookup(&self, index: Index<K>, index_key: &IndexKey) -> Vec<Decoded<K>> {
        self.0.objects.write().lookup(index, index_key)
    }

    pub(crate) fn lookup_in_all_namespaces(&self, index: Index<K>, term: &str) -> Vec<Decoded<K>> {
        self.0.objects.write().lookup_in_all_namespaces(index, term)
    }

    pub(crate) fn readers(&self) -> &Notifier<Topic> {
        &self.0.readers
    }

    pub(crate) fn on_change(&self, listener: impl Fn(&Key, Option<&Decoded<K>>) + Send + Sync + 'static) {
        self.0.controller.get_or_init(|| Box::new(listener));
    }

    /// Stores the reply to one of our own requests, so that the next pass need not wait for the watch. An
    /// object that the watch has already reported as deleted is not added again.
    pub(crate) fn refresh(&self, object: Decoded<K>) {
        self.put(object, |stored, new| stored.is_some_and(|stored| !is_older(new, stored)));
    }

    /// Stores an object from a watch event, unless the cache already has a newer version.
    fn apply(&self, object: Decoded<K>) {
        self.put(object, |stored, new| stored.is_none_or(|stored| !is_older(new, stored)));
    }

    /// Stores a listed object regardless of its version, because versions go backwards when etcd is restored.
    fn replace(&self, object: Decoded<K>) {
        self.put(object, |_, _| true);
    }

    fn put(&self, mut object: Decoded<K>, accept: impl FnOnce(Option<&Decoded<K>>, &Decoded<K>) -> bool) {
        let key = Key::of(object.meta());
        let mut objects = self.0.objects.write();
        let stored = objects.by_key().get(&key);
        if !accept(stored, &object) {
            return;
        }
        let changed = stored.is_none_or(|stored| differs(stored, &mut object));
        let index_keys = objects.set(&key, Some(object));
        drop(objects);
        if changed {
            self.notify_readers(key, index_keys);
        }
    }

    fn remove(&self, key: Key) {
        self.remove_if(key, |_| true);
    }

    /// Removes an object for which the API server answered 404. A newer object with the same name stays,
    /// because no further watch event would bring it back.
    pub(crate) fn remove_gone(&self, gone: &Decoded<K>) {
        self.remove_if(Key::of(gone.meta()), |stored| stored.meta().uid == gone.meta().uid);
    }

    fn remove_if(&self, key: Key, is_meant: impl FnOnce(&Decoded<K>) -> bool) {
        let mut objects = self.0.objects.write();
        if objects.by_key().get(&key).is_some_and(is_meant) {
            let index_keys = objects.set(&key, None);
            drop(objects);
            self.notify_readers(key, index_keys);
        }
    }

    /// Finishes a list. Objects that it did not contain were deleted while the watch was down.
    fn finish_list(&self, listed: &HashSet<Key>) {
        let gone: Vec<Key> =
            self.0.objects.read().by_key().keys().filter(|key| !listed.contains(key)).cloned().collect();
        for key in gone {
            self.remove(key);
        }
        self.0.loaded.send_replace(true);
    }

    fn notify_readers(&self, key: Key, index_keys: Vec<IndexKey>) {
        if let Some(listener) = self.0.controller.get() {
            listener(&key, self.get(&key).as_ref());
        }
        self.0.readers.notify(&Topic::Namespace(SmolStr::default()));
        self.0.readers.notify(&Topic::Namespace(key.namespace.clone()));
        self.0.readers.notify(&Topic::Object(key));
        for index_key in index_keys {
            self.0.readers.notify(&Topic::Indexed(index_key));
        }
    }
}

fn is_older<K: Kind>(object: &Decoded<K>, other: &Decoded<K>) -> bool {
    is_older_version(object.meta().resource_version.as_deref(), other.meta().resource_version.as_deref())
}

/// Compares resource versions as numbers. A version that is not a number never counts as older.
fn is_older_version(version: Option<&str>, other: Option<&str>) -> bool {
    let number = |version: Option<&str>| version?.parse::<u128>().ok();
    number(version).zip(number(other)).is_some_and(|(version, other)| version < other)
}

/// Whether anything but the resource version differs. Most updates of another controller's kind change only
/// fields that our type leaves out.
fn differs<K: Kind>(stored: &Decoded<K>, new: &mut Decoded<K>) -> bool {
    let stored_version = stored.meta().resource_version.clone();
    let new_version = std::mem::replace(&mut new.meta_mut().resource_version, stored_version);
    let differs = stored != new;
    new.meta_mut().resource_version = new_version;
    differs
}

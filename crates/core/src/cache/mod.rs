//! A local copy of one kind.
//!
//! kube's reflector holds two copies during a relist, misses the deletions of the gap, and cannot
//! take in our own writes. This store does none of that.

mod decoded;
mod feed;
mod index;
mod on_demand;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use kube::Resource;
use parking_lot::RwLock;
use tokio::sync::watch;

pub(crate) use self::decoded::{Decoded, Undecodable};
pub(crate) use self::feed::{Feed, follow, list_attempt, pages};
pub use self::index::Index;
use self::index::{Heading, Objects};
pub use self::on_demand::LazyCache;
pub(crate) use self::on_demand::metadata_api;
use crate::{Key, Kind, Notifier};

/// The objects of one kind, kept current by a watch. Read it through a [`Pass`](crate::Pass), so that
/// a change wakes the reader.
pub struct Cache<K>(Arc<Store<K>>);

/// Told of each object that has changed, and what it now is.
type Listener<K> = Box<dyn Fn(&Key, Option<&Decoded<K>>) + Send + Sync>;

struct Store<K> {
    /// The kind need not be installed. While it is not, it has no objects.
    optional: bool,
    objects: RwLock<Objects<K>>,
    loaded: watch::Sender<bool>,
    readers: Notifier<Topic>,
    /// The kind's own controller, if it has one.
    controller: OnceLock<Listener<K>>,
}

/// A [`Cache`] or an [`LazyCache`]: where an object that a pass edits was read from.
pub trait Source<K>: Sync {
    /// Takes in the reply to a write of our own.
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
    /// All objects of a namespace, or of every namespace if it is empty.
    Namespace(String),
    Filed(Heading),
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
            loaded: watch::Sender::new(false),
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

    pub(crate) fn under(&self, index: Index<K>, heading: &Heading) -> Vec<Decoded<K>> {
        self.0.objects.write().under(index, heading)
    }

    pub(crate) fn readers(&self) -> &Notifier<Topic> {
        &self.0.readers
    }

    pub(crate) fn on_change(&self, listener: impl Fn(&Key, Option<&Decoded<K>>) + Send + Sync + 'static) {
        self.0.controller.get_or_init(|| Box::new(listener));
    }

    /// Takes in the reply to a request of our own, so that the next pass need not wait for the watch.
    /// An object that the watch has meanwhile seen go does not come back.
    pub(crate) fn refresh(&self, object: Decoded<K>) {
        self.put(object, |stored, new| stored.is_some_and(|stored| !is_older(new, stored)));
    }

    /// Takes in a watch event, unless a reply has overtaken it.
    fn apply(&self, object: Decoded<K>) {
        self.put(object, |stored, new| stored.is_none_or(|stored| !is_older(new, stored)));
    }

    /// Takes in a listed object whatever its version, since versions go back when etcd is restored.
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
        let headings = objects.set(&key, Some(object));
        drop(objects);
        if changed {
            self.announce(key, headings);
        }
    }

    fn remove(&self, key: Key) {
        self.remove_if(key, |_| true);
    }

    /// Takes in a 404 for an object that was cached before the request. A namesake that the watch has
    /// brought since must stay, for no further event would bring it back.
    pub(crate) fn remove_gone(&self, gone: &Decoded<K>) {
        self.remove_if(Key::of(gone.meta()), |stored| stored.meta().uid == gone.meta().uid);
    }

    fn remove_if(&self, key: Key, is_meant: impl FnOnce(&Decoded<K>) -> bool) {
        let mut objects = self.0.objects.write();
        if objects.by_key().get(&key).is_some_and(is_meant) {
            let headings = objects.set(&key, None);
            drop(objects);
            self.announce(key, headings);
        }
    }

    /// Ends a list: what it did not name was deleted while nobody watched.
    fn finish_list(&self, listed: &HashSet<Key>) {
        let gone: Vec<Key> =
            self.0.objects.read().by_key().keys().filter(|key| !listed.contains(key)).cloned().collect();
        for key in gone {
            self.remove(key);
        }
        self.0.loaded.send_replace(true);
    }

    fn announce(&self, key: Key, headings: Vec<Heading>) {
        if let Some(listener) = self.0.controller.get() {
            listener(&key, self.get(&key).as_ref());
        }
        self.0.readers.notify(&Topic::Namespace(String::new()));
        self.0.readers.notify(&Topic::Namespace(key.namespace.clone()));
        self.0.readers.notify(&Topic::Object(key));
        for heading in headings {
            self.0.readers.notify(&Topic::Filed(heading));
        }
    }
}

/// Versions of one kind are ordered as numbers. One that is no number is never taken for older.
fn is_older<K: Kind>(object: &Decoded<K>, other: &Decoded<K>) -> bool {
    let version = |of: &Decoded<K>| of.meta().resource_version.as_deref()?.parse::<u128>().ok();
    version(object).zip(version(other)).is_some_and(|(version, other)| version < other)
}

/// Whether more than the version differs. Most updates of a foreign kind miss our narrow view of it.
fn differs<K: Kind>(stored: &Decoded<K>, new: &mut Decoded<K>) -> bool {
    let stored_version = stored.meta().resource_version.clone();
    let new_version = std::mem::replace(&mut new.meta_mut().resource_version, stored_version);
    let differs = stored != new;
    new.meta_mut().resource_version = new_version;
    differs
}

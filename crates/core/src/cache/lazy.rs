//! A cache that holds only the objects that passes are reading.
//!
//! It is meant for Secrets, of which a cluster may have thousands that belong to others. A watch on their
//! metadata invalidates cached objects, and stores nothing itself.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::api::ApiResource;
use kube::core::{DynamicResourceScope, PartialObjectMeta};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use super::{Decoded, Informer, Source, watch_events};
use crate::kind::Scope;
use crate::{Failure, Key, Kind, Notifier};

/// A cache of only those objects of a kind that are in use. Read it with
/// [`Pass::get_lazy`](crate::Pass::get_lazy).
pub struct LazyCache<K>(Arc<Store<K>>);

/// One object, or the fact that it does not exist. It is filled by the first read.
type Entry<K> = Arc<OnceCell<Option<Arc<K>>>>;

struct Store<K> {
    /// A namespace to watch in addition to `--namespace`.
    also_in: String,
    /// If set, only the object with this name in `also_in` is watched.
    name: Option<String>,
    entries: Mutex<HashMap<Key, Entry<K>>>,
    readers: Notifier<Key>,
    loaded: watch::Sender<bool>,
}

impl<K> Clone for LazyCache<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Kind> LazyCache<K> {
    pub(crate) fn new(also_in: String) -> Self {
        Self::with(also_in, None)
    }

    pub(crate) fn single(key: Key) -> Self {
        Self::with(key.namespace.into(), Some(key.name.into()))
    }

    fn with(also_in: String, name: Option<String>) -> Self {
        let loaded = watch::Sender::new(false);
        Self(Arc::new(Store {
            also_in,
            name,
            entries: Mutex::default(),
            readers: Notifier::default(),
            loaded,
        }))
    }

    pub(crate) fn readers(&self) -> &Notifier<Key> {
        &self.0.readers
    }

    /// Returns the cached object, or runs `fetch`. If the object changes during the fetch, its entry has
    /// already been removed, so the outdated result is not kept.
    pub(crate) async fn get_or_fetch(
        &self,
        key: &Key,
        fetch: impl Future<Output = Result<Option<Arc<K>>, Failure>>,
    ) -> Result<Option<Arc<K>>, Failure> {
        let entry = {
            let mut entries = self.0.entries.lock();
            if !entries.contains_key(key) {
                entries.retain(|key, _| self.0.readers.has_subscribers(key));
            }
            Arc::clone(entries.entry(key.clone()).or_default())
        };
        entry.get_or_try_init(|| fetch).await.cloned()
    }

    fn forget(&self, key: &Key) {
        self.0.entries.lock().remove(key);
        self.0.readers.notify(key);
    }

    pub(crate) fn on_event<T: Resource>(&self, event: Event<T>) {
        match event {
            Event::Init | Event::InitApply(_) => {}
            Event::Apply(object) | Event::Delete(object) => self.forget(&Key::of(object.meta())),
            // Anything may have changed while the watch was down.
            Event::InitDone => {
                let keys: Vec<Key> = self.0.entries.lock().keys().cloned().collect();
                for key in &keys {
                    self.forget(key);
                }
                self.0.loaded.send_replace(true);
            }
        }
    }
}

impl<K: Kind> Source<K> for LazyCache<K> {
    fn written(&self, object: Arc<K>) {
        self.0.entries.lock().remove(&Key::of(object.meta()));
    }
}

impl<K: Kind> Informer for LazyCache<K> {
    fn kind(&self) -> String {
        format!("{} ({})", K::kind(&()), K::api_version(&()))
    }

    /// A single object holds the controller's own settings, such as the servers that it trusts. A file must not
    /// change those.
    fn resource(&self) -> Option<ApiResource> {
        self.0.name.is_none().then(|| ApiResource::erase::<K>(&()))
    }

    fn loaded(&self) -> &watch::Sender<bool> {
        &self.0.loaded
    }

    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()> {
        let name = self.0.name.as_deref();
        let namespace = if name.is_some() { &self.0.also_in } else { namespace };
        let namespace = if K::Scope::NAMESPACED { namespace } else { "" };
        let apart = !namespace.is_empty() && !self.0.also_in.is_empty() && namespace != self.0.also_in;
        let watches = [namespace].into_iter().chain(apart.then_some(&*self.0.also_in)).map(|namespace| {
            watch_events(
                metadata_api::<Decoded<K>>(client, namespace),
                name,
                |event| self.on_event(event),
                || false,
            )
        });
        join_all(watches).map(drop).boxed()
    }

    fn load<'a>(&'a self, _: &'a Client, _: &'a str) -> BoxFuture<'a, Result<(), Failure>> {
        self.0.entries.lock().clear();
        std::future::ready(Ok(())).boxed()
    }
}

pub(crate) fn metadata_api<T>(client: &Client, namespace: &str) -> Api<PartialObjectMeta<T>>
where
    T: Resource<DynamicType = (), Scope = DynamicResourceScope>,
{
    if namespace.is_empty() {
        Api::all_with(client.clone(), &())
    } else {
        Api::namespaced_with(client.clone(), namespace, &())
    }
}

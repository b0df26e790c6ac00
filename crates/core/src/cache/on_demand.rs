//! A copy of just those objects of a kind that passes are reading.
//!
//! It is for Secrets, of which a cluster may have thousands that are none of our business. A watch on
//! their metadata says when a copy is out of date, and keeps nothing itself.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::core::{DynamicResourceScope, PartialObjectMeta};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use super::feed::follow_named;
use super::{Decoded, Feed, Source};
use crate::kind::Scope;
use crate::{Failure, Key, Kind, Notifier};

/// The objects of one kind that are in use. Read it with [`Pass::get_lazy`](crate::Pass::get_lazy).
pub struct LazyCache<K>(Arc<Shelf<K>>);

/// One object, or its absence, once it has been read.
type Copy<K> = Arc<OnceCell<Option<Arc<K>>>>;

struct Shelf<K> {
    /// A namespace to watch besides the process's own.
    also_in: String,
    /// The only object to watch, which is in that namespace.
    name: Option<String>,
    copies: Mutex<HashMap<Key, Copy<K>>>,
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
        Self::with(key.namespace, Some(key.name))
    }

    fn with(also_in: String, name: Option<String>) -> Self {
        let loaded = watch::Sender::new(false);
        Self(Arc::new(Shelf {
            also_in,
            name,
            copies: Mutex::default(),
            readers: Notifier::default(),
            loaded,
        }))
    }

    pub(crate) fn readers(&self) -> &Notifier<Key> {
        &self.0.readers
    }

    /// A read that a change overtakes fills a copy that is already off the shelf, so it is not kept.
    pub(crate) async fn get_or_fetch(
        &self,
        key: &Key,
        fetch: impl Future<Output = Result<Option<Arc<K>>, Failure>>,
    ) -> Result<Option<Arc<K>>, Failure> {
        let copy = {
            let mut copies = self.0.copies.lock();
            if !copies.contains_key(key) {
                copies.retain(|key, _| self.0.readers.has_subscribers(key));
            }
            Arc::clone(copies.entry(key.clone()).or_default())
        };
        copy.get_or_try_init(|| fetch).await.cloned()
    }

    fn forget(&self, key: &Key) {
        self.0.copies.lock().remove(key);
        self.0.readers.notify(key);
    }

    pub(crate) fn take_in<T: Resource>(&self, event: Event<T>) {
        match event {
            Event::Init | Event::InitApply(_) => {}
            Event::Apply(object) | Event::Delete(object) => self.forget(&Key::of(object.meta())),
            // Anything may have changed while nobody watched.
            Event::InitDone => {
                let keys: Vec<Key> = self.0.copies.lock().keys().cloned().collect();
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
        self.0.copies.lock().remove(&Key::of(object.meta()));
    }
}

impl<K: Kind> Feed for LazyCache<K> {
    fn kind(&self) -> String {
        format!("{} ({})", K::kind(&()), K::api_version(&()))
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
            follow_named(
                metadata_api::<Decoded<K>>(client, namespace),
                name,
                |event| self.take_in(event),
                || false,
            )
        });
        join_all(watches).map(drop).boxed()
    }

    fn load<'a>(&'a self, _: &'a Client, _: &'a str) -> BoxFuture<'a, Result<(), Failure>> {
        self.0.copies.lock().clear();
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

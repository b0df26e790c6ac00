//! Live reads from the API server. They are not watched, so a later change requeues nothing.

use std::sync::Arc;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};

use super::pass::select;
use super::{Context, Mode, Pass, Reconciled};
use crate::cache::{self, Decoded};
use crate::{Attempt, Error, Failure, Key, Kind, Result, Source};

/// The [`Source`] to pass when editing an object that was fetched from the API server.
pub struct Uncached;

impl<K> Source<K> for Uncached {
    fn written(&self, _: Arc<K>) {}
}

impl<K: Reconciled> Pass<K> {
    /// Reads one object. Use it for a Secret that is needed only once, and wherever an outdated answer would
    /// do harm.
    pub async fn fetch<T: Kind>(&self, key: &Key) -> Result<Option<Arc<T>>, Failure> {
        self.context.fetch::<T>(key).await?.map(Decoded::into_valid).transpose()
    }

    /// Like [`list`](Self::list), but live. An empty `namespace` means everything within `--namespace`.
    pub async fn fetch_all<T: Kind>(
        &self,
        namespace: &str,
        filter: impl Fn(&ObjectMeta, Option<&T>) -> bool,
    ) -> Result<Vec<Arc<T>>, Failure> {
        let namespace = if namespace.is_empty() { &self.context.namespace } else { namespace };
        let api = Decoded::<T>::api(&self.context.client, namespace);
        select(cache::pages(&api, "").await.attempt(cache::list_attempt::<T>())?, filter)
    }

    /// Lists the objects in the same namespace that match a label selector.
    pub async fn fetch_labelled<T: Kind>(&self, selector: &str) -> Result<Vec<Arc<T>>, Failure> {
        let api = Decoded::<T>::api(&self.context.client, &self.key().namespace);
        select(cache::pages(&api, selector).await.attempt(cache::list_attempt::<T>())?, |_, _| true)
    }

    /// Lists the objects in the same namespace. If the kind is not installed, the list is empty.
    pub async fn fetch_all_if_installed<T: Kind>(&self) -> Result<Vec<Arc<T>>, Failure> {
        match cache::pages(&Decoded::<T>::api(&self.context.client, &self.key().namespace), "").await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => select(listed.attempt(cache::list_attempt::<T>())?, |_, _| true),
        }
    }

    /// Reads an object in the same namespace, whose kind is known only at run time.
    pub async fn fetch_dynamic(
        &self,
        kind: &ApiResource,
        name: &str,
    ) -> Result<Option<DynamicObject>, Failure> {
        let key = self.key().sibling(name);
        let attempt = read_attempt(&kind.kind, &key)?;
        self.api_of(kind).get_opt(name).await.attempt(attempt)
    }

    /// Like [`fetch_labelled`](Self::fetch_labelled), for a kind that is known only at run time.
    pub async fn fetch_labelled_dynamic(
        &self,
        kind: &ApiResource,
        selector: &str,
    ) -> Result<Vec<DynamicObject>, Failure> {
        cache::pages(&self.api_of(kind), selector).await.attempt(format!("list {}", kind.plural))
    }

    fn api_of(&self, kind: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.client.clone(), &self.key().namespace, kind)
    }

    /// Ends the pass as stale if the API server has a newer version of the object.
    pub async fn ensure_current(&self) -> Result<()> {
        if matches!(self.context.mode, Mode::Plan) {
            return Ok(());
        }
        let version = |object: &K| object.meta().resource_version.clone();
        let live = self.fetch::<K>(self.key()).await?;
        if live.is_some_and(|live| version(&live) == version(&self.object)) {
            Ok(())
        } else {
            Err(Error::Stale)
        }
    }
}

impl Context {
    pub(super) async fn fetch<T: Kind>(&self, key: &Key) -> Result<Option<Decoded<T>>, Failure> {
        let attempt = read_attempt(&T::kind(&()), key)?;
        Decoded::<T>::api(&self.client, &key.namespace).get_opt(&key.name).await.attempt(attempt)
    }
}

/// Names the attempt to read an object. Fails if the key is not safe to put in a request path.
fn read_attempt(kind: &str, key: &Key) -> Result<String, Failure> {
    let attempt = format!("read {kind} {key}");
    if key.is_addressable() {
        Ok(attempt)
    } else {
        Err(Failure::new(attempt, "that is not a valid name").permanent())
    }
}

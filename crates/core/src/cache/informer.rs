//! Fills a cache from the API server.

use std::collections::HashSet;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ApiResource;
use kube::runtime::watcher::Event;
use kube::{Client, Resource, ResourceExt};
use tokio::sync::watch;

use super::watch::is_absent;
use super::{Cache, Decoded, pages, watch_events};
use crate::preview::{Effect, Target};
use crate::{Attempt, Failure, Key, Kind};

/// Fills a cache of any kind. The manager starts these.
pub(crate) trait Informer: Send + Sync {
    fn kind(&self) -> String;

    /// The kind, if `plan -f` takes its objects from files.
    fn resource(&self) -> Option<ApiResource>;

    /// The deletions that garbage collection or an owner's controller makes when the objects with these UIDs
    /// are deleted.
    fn deletions_after(&self, _owners: &HashSet<String>) -> Vec<(Target, Effect)> {
        Vec::new()
    }

    /// Becomes true when the first list is complete. Before that, every object would appear to be absent.
    fn loaded(&self) -> &watch::Sender<bool>;

    fn is_loaded(&self) -> bool {
        *self.loaded().borrow()
    }

    fn until_loaded(&self) -> BoxFuture<'_, ()> {
        async { drop(self.loaded().subscribe().wait_for(|loaded| *loaded).await) }.boxed()
    }

    /// Keeps the cache current, and never returns. Each kind has its own backoff, so a missing or forbidden
    /// kind does not delay the others.
    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()>;

    /// Fills the cache from one list.
    fn load<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, Result<(), Failure>>;
}

impl<K: Kind> Informer for Cache<K> {
    fn kind(&self) -> String {
        format!("{} ({})", K::kind(&()), K::api_version(&()))
    }

    fn resource(&self) -> Option<ApiResource> {
        Some(ApiResource::erase::<K>(&()))
    }

    fn deletions_after(&self, owners: &HashSet<String>) -> Vec<(Target, Effect)> {
        let deletion = |object: Decoded<K>| {
            let (meta, references) = (object.meta(), object.owner_references());
            let is_decisive =
                |owner: &&OwnerReference| owner.controller == Some(true) || references.len() == 1;
            references.iter().filter(is_decisive).find(|owner| owners.contains(&owner.uid))?;
            Some((Target::of::<K>(Key::of(meta)), Effect::Delete { uid: meta.uid.clone() }))
        };
        self.list("").into_iter().filter_map(deletion).collect()
    }

    fn loaded(&self) -> &watch::Sender<bool> {
        &self.0.loaded
    }

    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()> {
        let mut listed = HashSet::new();
        let when_absent = || self.0.optional.then(|| self.finish_list(&HashSet::new())).is_some();
        watch_events(
            Decoded::<K>::api(client, namespace),
            None,
            move |event| self.on_event(event, &mut listed),
            when_absent,
        )
        .boxed()
    }

    fn load<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            let objects = match pages(&Decoded::<K>::api(client, namespace), "").await {
                Err(error) if self.0.optional && is_absent(&error) => Vec::new(),
                listed => listed.attempt(list_attempt::<K>())?,
            };
            let listed = objects.iter().map(|object| Key::of(object.meta())).collect();
            for object in objects {
                self.replace(object);
            }
            self.finish_list(&listed);
            Ok(())
        }
        .boxed()
    }
}

impl<K: Kind> Cache<K> {
    /// Applies one event of a watch. `listed` holds the keys of the list in progress.
    pub(super) fn on_event(&self, event: Event<Decoded<K>>, listed: &mut HashSet<Key>) {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                listed.insert(Key::of(object.meta()));
                self.replace(object);
            }
            Event::InitDone => self.finish_list(&std::mem::take(listed)),
            Event::Apply(object) => self.apply(object),
            Event::Delete(object) => self.remove(Key::of(object.meta())),
        }
    }
}

pub(crate) fn list_attempt<K: Kind>() -> String {
    format!("list {} ({})", K::plural(&()), K::api_version(&()))
}

//! Fills a cache from the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ListParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::{Cache, Decoded};
use crate::backoff::Backoff;
use crate::preview::{Effect, Target};
use crate::{Attempt, Failure, Key, Kind, describe};

/// A page is in memory twice while it is decoded: as text and as objects.
const PAGE_SIZE: u32 = 200;
const BACKOFF: Backoff = Backoff { min: Duration::from_millis(500), max: Duration::from_secs(30) };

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

/// Watches a kind for ever, and calls `on_event` for each event. `when_absent` is called if the kind is not
/// installed, and returns whether that is acceptable.
pub(crate) async fn watch_events<T>(
    api: Api<T>,
    on_event: impl FnMut(Event<T>),
    when_absent: impl Fn() -> bool,
) where
    T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watch_named(api, None, on_event, when_absent).await;
}

/// Like [`watch_events`], but limited to the object called `name`, if that is given.
pub(super) async fn watch_named<T>(
    api: Api<T>,
    name: Option<&str>,
    mut on_event: impl FnMut(Event<T>),
    when_absent: impl Fn() -> bool,
) where
    T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.field_selector = name.map(|name| format!("metadata.name={name}"));
    let mut events = watcher::watcher(api, config).boxed();
    let (kind, mut failures, mut last_failure) = (T::kind(&()), 0, Instant::now());
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                on_event(event);
                continue;
            }
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                debug!(%kind, "the watch has expired; listing again");
            }
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if is_absent(&error) && when_absent() =>
            {
                debug!(%kind, "this optional kind is not installed");
            }
            Err(error) => warn!(%kind, error = describe(&error), "cannot watch; retrying"),
        }
        // kube's own backoff is reset by each attempt to list, so it never grows.
        if last_failure.elapsed() > BACKOFF.max * 2 {
            failures = 0;
        }
        last_failure = Instant::now();
        sleep(BACKOFF.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
}

fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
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

/// Reads all objects that match a label selector, which may be empty.
pub(crate) async fn pages<T: Clone + Debug + DeserializeOwned>(
    api: &Api<T>,
    selector: &str,
) -> kube::Result<Vec<T>> {
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
    let mut objects = Vec::new();
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

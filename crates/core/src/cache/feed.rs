//! Fills a cache from the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::{Cache, Decoded};
use crate::reconcile::Backoff;
use crate::{Attempt, Failure, Key, Kind, describe};

/// A page is held twice while it is decoded, as text and as objects.
const PAGE_SIZE: u32 = 200;
const BACKOFF: Backoff = Backoff { min: Duration::from_millis(500), max: Duration::from_secs(30) };

/// A cache of any kind, as the manager sees it.
pub(crate) trait Feed: Send + Sync {
    fn kind(&self) -> String;

    /// Turns true once the first list is complete. Before that, "not loaded" would read as "absent".
    fn loaded(&self) -> &watch::Sender<bool>;

    fn is_loaded(&self) -> bool {
        *self.loaded().borrow()
    }

    fn until_loaded(&self) -> BoxFuture<'_, ()> {
        async { drop(self.loaded().subscribe().wait_for(|loaded| *loaded).await) }.boxed()
    }

    /// Keeps the cache current and never ends. Each kind backs off alone, so one that is missing or
    /// forbidden delays no other.
    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()>;

    /// Fills the cache from one list.
    fn load<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, Result<(), Failure>>;
}

impl<K: Kind> Feed for Cache<K> {
    fn kind(&self) -> String {
        format!("{} ({})", K::kind(&()), K::api_version(&()))
    }

    fn loaded(&self) -> &watch::Sender<bool> {
        &self.0.loaded
    }

    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()> {
        let mut listed = HashSet::new();
        let when_absent = || self.0.optional.then(|| self.finish_list(&HashSet::new())).is_some();
        follow(
            Decoded::<K>::api(client, namespace),
            move |event| self.take_in(event, &mut listed),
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
            for object in objects {
                self.replace(object);
            }
            self.0.loaded.send_replace(true);
            Ok(())
        }
        .boxed()
    }
}

/// Hands on the events of a kind for ever. `when_absent` is told when the kind is not installed, and
/// says whether that is in order.
pub(crate) async fn follow<T>(api: Api<T>, take_in: impl FnMut(Event<T>), when_absent: impl Fn() -> bool)
where
    T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    follow_named(api, None, take_in, when_absent).await;
}

/// [`follow`], for the one object that has `name`, if that is given.
pub(super) async fn follow_named<T>(
    api: Api<T>,
    name: Option<&str>,
    mut take_in: impl FnMut(Event<T>),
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
                take_in(event);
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
        // kube's own backoff starts afresh with each attempt to list, and so never grows.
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
    pub(super) fn take_in(&self, event: Event<Decoded<K>>, listed: &mut HashSet<Key>) {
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

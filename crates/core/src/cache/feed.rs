//! Fills a cache from the API server.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use kube::{Client, Resource};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::{Cache, Decoded};
use crate::reconcile::Backoff;
use crate::{Failure, Key, Kind, Step, describe};

/// A page is held twice while it is decoded, as text and as objects.
const PAGE_SIZE: u32 = 200;
const BACKOFF: Backoff = Backoff { min: Duration::from_millis(500), max: Duration::from_secs(30) };

/// A cache of any kind, as the manager sees it.
pub(crate) trait Feed: Send + Sync {
    fn kind(&self) -> String;

    fn is_loaded(&self) -> bool;

    /// Ends once the first list is complete. Before that, "not loaded" would read as "absent".
    fn loaded(&self) -> BoxFuture<'_, ()>;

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

    fn is_loaded(&self) -> bool {
        *self.0.loaded.borrow()
    }

    fn loaded(&self) -> BoxFuture<'_, ()> {
        async { drop(self.0.loaded.subscribe().wait_for(|loaded| *loaded).await) }.boxed()
    }

    fn watch<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, ()> {
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let mut events = watcher::watcher(Decoded::<K>::api(client, namespace), config).boxed();
        async move {
            let (mut listed, mut failures) = (HashSet::new(), 0);
            let mut last_failure = Instant::now();
            while let Some(event) = events.next().await {
                let error = match event {
                    Ok(event) => {
                        self.take_in(event, &mut listed);
                        continue;
                    }
                    Err(error) => error,
                };
                if matches!(&error, watcher::Error::WatchError(status) if status.code == 410) {
                    debug!(kind = self.kind(), "the watch has expired; listing again");
                } else {
                    warn!(kind = self.kind(), error = describe(&error), "cannot watch; retrying");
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
        .boxed()
    }

    fn load<'a>(&'a self, client: &'a Client, namespace: &'a str) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            for object in list::<K>(client, namespace).await? {
                self.replace(object);
            }
            self.0.loaded.send_replace(true);
            Ok(())
        }
        .boxed()
    }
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

/// Reads all objects of a kind from the API server, in one namespace or, if that is empty, in all.
pub(crate) async fn list<K: Kind>(client: &Client, namespace: &str) -> Result<Vec<Decoded<K>>, Failure> {
    let api = Decoded::<K>::api(client, namespace);
    let mut params = ListParams::default().limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page =
            api.list(&params).await.step(format!("list {} ({})", K::plural(&()), K::api_version(&())))?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

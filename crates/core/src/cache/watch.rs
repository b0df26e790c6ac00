//! Lists a kind and then watches it, for ever.
//!
//! kube's watcher resumes from its last resource version after any failure. If etcd was restored meanwhile, that
//! version lies in the future, and the API server sends nothing and reports no error. So here every failure
//! leads to a new list.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::api::{ListParams, WatchEvent};
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::is_older_version;
use super::listing::{Consumer, Listed, Listing};
use super::undecoded::Undecoded;
use crate::backoff::Backoff;
use crate::describe;

const BACKOFF: Backoff = Backoff { min: Duration::from_millis(500), max: Duration::from_secs(30) };
/// The API server is asked to end each watch after this many seconds.
const WATCH_SECONDS: u32 = 290;
/// A watch that has outlived its time is dead. Over HTTP/2, a ping notices that much sooner.
const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A server that ends every watch at once must not be asked in a tight loop.
const MIN_WATCH: Duration = Duration::from_secs(1);

/// Why the events cannot be followed any further.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Request(#[from] kube::Error),
    #[error("an object's metadata is invalid")]
    Metadata(#[from] serde_json::Error),
    #[error("the watch has stayed silent past its timeout")]
    Silent,
    #[error("the server has ended the watch at once")]
    EndedAtOnce,
    #[error("resource versions have gone backwards, as they do when etcd is restored")]
    Rewound,
}

/// Calls `on_event` for each event of a kind, or only of the object called `name`. `when_absent` is called if the
/// kind is not installed, and returns whether that is acceptable.
pub(crate) async fn watch_events<T: Listed<DynamicType = ()>>(
    api: Api<T>,
    name: Option<&str>,
    mut on_event: impl FnMut(Event<T>) + Send,
    when_absent: impl Fn() -> bool + Sync,
) {
    let field_selector = name.map(|name| format!("metadata.name={name}"));
    let listing = Listing::new(&api, ListParams { field_selector, ..ListParams::default() });
    let mut on_undecoded = |event| decode(event).map(&mut on_event);
    watch_for_ever(&listing, &T::kind(&()), &mut on_undecoded, &when_absent).await;
}

fn decode<T: Listed>(event: Event<Undecoded>) -> serde_json::Result<Event<T>> {
    Ok(match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(object.try_into()?),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(object.try_into()?),
        Event::Delete(object) => Event::Delete(object.try_into()?),
    })
}

async fn watch_for_ever(
    listing: &Listing,
    kind: &str,
    on_event: Consumer<'_, Event<Undecoded>>,
    when_absent: &(dyn Fn() -> bool + Sync),
) {
    let mut retries = Retries { kind: kind.into(), failures: 0, last_failure: Instant::now() };
    loop {
        let Err(interruption) = list_and_watch(listing, on_event).await;
        sleep(retries.record(interruption, when_absent)).await;
    }
}

/// The recent interruptions of one watch.
struct Retries {
    kind: String,
    failures: u32,
    last_failure: Instant,
}

impl Retries {
    /// Logs the interruption, and returns how long to wait before the next list.
    fn record(&mut self, interruption: Interruption, when_absent: &dyn Fn() -> bool) -> Duration {
        let kind = &self.kind;
        match interruption {
            Interruption::Request(kube::Error::Api(status)) if status.code == 410 => {
                debug!(%kind, "the watch has expired; listing again");
            }
            Interruption::Request(error) if is_absent(&error) && when_absent() => {
                debug!(%kind, "this optional kind is not installed");
            }
            error => warn!(%kind, error = describe(&error), "cannot watch; retrying"),
        }
        let earlier = if self.last_failure.elapsed() > BACKOFF.max * 2 { 0 } else { self.failures };
        (self.failures, self.last_failure) = (earlier.saturating_add(1), Instant::now());
        BACKOFF.delay(earlier)
    }
}

async fn list_and_watch(
    listing: &Listing,
    on_event: Consumer<'_, Event<Undecoded>>,
) -> Result<Infallible, Interruption> {
    on_event(Event::Init)?;
    let mut version = listing.read(&mut |object| on_event(Event::InitApply(object))).await?;
    on_event(Event::InitDone)?;

    loop {
        let (started, mut events) = (Instant::now(), pin!(listing.watch(&version, WATCH_SECONDS).await?));
        while let Some(event) = timeout(MAX_SILENCE, events.next()).await.map_err(|_| Interruption::Silent)? {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version = object.resource_version();
                    on_event(Event::Apply(object))?;
                }
                WatchEvent::Deleted(object) => {
                    version = object.resource_version();
                    on_event(Event::Delete(object))?;
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        if started.elapsed() < MIN_WATCH {
            return Err(Interruption::EndedAtOnce);
        }
        // Behind a load balancer, a restore may happen without any request failing.
        if is_older_version(listing.newest_version().await?.as_deref(), Some(&version)) {
            return Err(Interruption::Rewound);
        }
    }
}

/// Whether the error says that the kind is not installed.
pub(super) fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use futures::stream;
    use http::{Request, Response};
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use parking_lot::Mutex;
    use serde_json::{Value, json};
    use tower::{BoxError, service_fn};

    use super::*;
    use crate::cache::Decoded;
    use crate::testing::Widget;

    /// Watches a server that gives these replies, each after two seconds, and then hangs. Returns the requests.
    async fn requests_after(replies: Vec<Value>) -> Vec<String> {
        let (requests, replies) =
            (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(replies.into_iter())));
        let log = Arc::clone(&requests);
        let server = service_fn(move |request: Request<_>| {
            let pairs = request.uri().query().unwrap_or_default().split('&');
            let telling =
                pairs.filter(|pair| pair.starts_with("limit=") || pair.starts_with("resourceVersion="));
            log.lock().push(telling.collect::<String>());
            let reply = replies.lock().next();
            let body = stream::once(async move {
                sleep(Duration::from_secs(if reply.is_some() { 2 } else { 3600 })).await;
                Ok::<_, BoxError>(Frame::data(Bytes::from(format!("{}\n", reply.unwrap_or_default()))))
            });
            async { Ok::<_, BoxError>(Response::new(StreamBody::new(body))) }
        });
        let api = Decoded::<Widget>::api(&kube::Client::new(server, "default"), "");
        assert!(timeout(Duration::from_secs(60), watch_events(api, None, drop, || false)).await.is_err());
        requests.lock().clone()
    }

    fn list_at(version: &str) -> Value {
        json!({"metadata": {"resourceVersion": version}, "items": []})
    }

    fn bookmark(version: &str) -> Value {
        let object = json!({"apiVersion": "v1", "kind": "Widget", "metadata": {"resourceVersion": version}});
        json!({"type": "BOOKMARK", "object": object})
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_ends_is_resumed_unless_the_server_is_behind_it() {
        let resumed = requests_after(vec![list_at("5"), bookmark("100"), list_at("100")]).await;
        assert_eq!(resumed, ["limit=40", "resourceVersion=5", "limit=1", "resourceVersion=100"]);

        let restored = requests_after(vec![list_at("5"), bookmark("100"), list_at("99")]).await;
        assert_eq!(restored, ["limit=40", "resourceVersion=5", "limit=1", "limit=40"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_expires_or_fails_is_followed_by_a_list() {
        for code in [410, 500] {
            let requests =
                requests_after(vec![list_at("5"), json!({"type": "ERROR", "object": {"code": code}})]).await;
            assert_eq!(requests, ["limit=40", "resourceVersion=5", "limit=40"]);
        }
    }
}

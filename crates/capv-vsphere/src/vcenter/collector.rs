//! Hears of changes to tasks and VMs through one property collector. It only saves waiting: whoever
//! follows an object must still look at it now and then.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use keelson_core::Notifier;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::error::unless_gone;
use super::login::{Link, Login};
use super::properties::{start_at, wanted};
use super::wire::xml::Element;
use super::{Error, MoRef, Result, Session};

const LONG_POLL: Duration = Duration::from_secs(60);
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(30);

impl Session {
    /// Where changes to followed objects are announced. Subscribe before reading the object.
    pub fn notifier(&self) -> &Notifier<MoRef> {
        &self.collector.followed.notifier
    }

    /// Announces the end of a task, or changes to a VM's power state and guest addresses. It makes no
    /// call itself, and following twice is following once.
    ///
    /// A task that has already ended is announced, and so is every VM once at the start, so nothing is
    /// missed since the caller's read. An object that has ended or is gone is unfollowed by itself.
    pub fn follow(&self, object: &MoRef) {
        self.collector.followed.add(object);
    }

    pub fn unfollow(&self, object: &MoRef) {
        self.collector.followed.remove(object);
    }
}

pub(super) struct Collector {
    followed: Arc<Followed>,
    task: AbortHandle,
}

impl Collector {
    pub fn start(link: Arc<Link>) -> Self {
        let followed = Arc::<Followed>::default();
        Self { task: tokio::spawn(run(link, Arc::clone(&followed))).abort_handle(), followed }
    }

    /// Follows `object`, and returns once it is followed no more.
    pub async fn until_dropped(&self, object: &MoRef) {
        let mut signal = self.followed.add(object);
        while signal.changed().await.is_ok() {}
    }

    /// Wakes the followers, so that those who still care move to another session.
    pub fn stop(&self) {
        self.task.abort();
        let objects = std::mem::take(&mut *self.followed.objects.lock());
        for object in objects.keys() {
            self.followed.notifier.notify(object);
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
struct Followed {
    /// Each channel stands for one spell of following, and closes at its end.
    objects: Mutex<HashMap<MoRef, watch::Sender<()>>>,
    changed: Notify,
    notifier: Notifier<MoRef>,
}

impl Followed {
    fn add(&self, object: &MoRef) -> watch::Receiver<()> {
        let mut objects = self.objects.lock();
        let spell = objects.entry(object.clone()).or_insert_with(|| {
            self.changed.notify_one();
            watch::Sender::default()
        });
        spell.subscribe()
    }

    fn remove(&self, object: &MoRef) {
        if self.objects.lock().remove(object).is_some() {
            self.changed.notify_one();
        }
    }

    fn apply(&self, update: &Element) {
        let Some(object) = update.ref_at("obj") else { return };
        let is_final = |change: &Element| matches!(change.text_at("val"), Some("success" | "error"));
        let is_task = object.kind == "Task";
        if update.text_at("kind") == Some("leave") || (is_task && update.all("changeSet").any(is_final)) {
            self.remove(&object);
        } else if is_task {
            return;
        }
        self.notifier.notify(&object);
    }
}

async fn run(link: Arc<Link>, followed: Arc<Followed>) {
    let mut pause = MIN_PAUSE;
    let mut stale = None;
    loop {
        while followed.objects.lock().is_empty() {
            followed.changed.notified().await;
        }
        let start = Instant::now();
        let error = match link.login(stale.take()).await {
            Ok(login) => {
                let Err(error) = Watch { link: &link, login: &login, followed: &followed }.run().await;
                stale = (error == Error::NotAuthenticated).then_some(login);
                error
            }
            Err(error) => error,
        };
        debug!(server = %link.url, %error, "the property collector will be made again");
        pause = if start.elapsed() > MAX_PAUSE { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        sleep(pause).await;
    }
}

/// The life of one property collector, which cannot outlast its login.
struct Watch<'a> {
    link: &'a Link,
    login: &'a Login,
    followed: &'a Followed,
}

impl Watch<'_> {
    async fn call(&self, request: &Element) -> Result<Element> {
        self.link.call_aside(self.login, request, self.link.settings.timeout).await
    }

    async fn run(&self) -> Result<Infallible> {
        let create =
            Element::method("CreatePropertyCollector", &self.login.content.object("propertyCollector")?);
        let collector = self.call(&create).await?.require_ref("returnval")?;
        let (has_filters, filters_seen) = watch::channel(false);
        let Err(error) = tokio::select! {
            ended = self.keep_filters(&collector, &has_filters) => ended,
            ended = self.receive(&collector, filters_seen) => ended,
            // A long poll under the old login may hang on, and hear nothing.
            () = self.login.ended() => Err(Error::NotAuthenticated),
        };
        if error != Error::NotAuthenticated {
            // If this fails too, the collector ends with the login.
            self.call(&Element::method("DestroyPropertyCollector", &collector)).await.ok();
        }
        Err(error)
    }

    /// Keeps one filter for each spell of following. A new filter reports the current state first.
    async fn keep_filters(&self, collector: &MoRef, has_filters: &watch::Sender<bool>) -> Result<Infallible> {
        let mut filters: HashMap<MoRef, (MoRef, watch::Receiver<()>)> = HashMap::new();
        loop {
            let ended: Vec<_> = filters.extract_if(|_, (_, spell)| spell.has_changed().is_err()).collect();
            for (_, (filter, _)) in ended {
                has_filters.send_replace(!filters.is_empty());
                unless_gone(self.call(&Element::method("DestroyPropertyFilter", &filter)).await)?;
            }
            let new: Vec<_> = (self.followed.objects.lock().iter())
                .filter(|(object, _)| !filters.contains_key(object))
                .map(|(object, spell)| (object.clone(), spell.subscribe()))
                .collect();
            for (object, spell) in new {
                match self.call(&create_filter(collector, &object)).await {
                    Ok(response) => {
                        filters.insert(object, (response.require_ref("returnval")?, spell));
                        has_filters.send_replace(true);
                    }
                    Err(Error::Gone(gone)) if gone == object => {
                        self.followed.remove(&object);
                        self.followed.notifier.notify(&object);
                    }
                    // One object that may not be watched must not silence the rest.
                    Err(Error::Fault(_)) => self.followed.remove(&object),
                    Err(error) => return Err(error),
                }
            }
            self.followed.changed.notified().await;
        }
    }

    async fn receive(&self, collector: &MoRef, mut has_filters: watch::Receiver<bool>) -> Result<Infallible> {
        let mut version = String::new();
        loop {
            has_filters.wait_for(|&has_filters| has_filters).await.ok();
            let request = Element::method("WaitForUpdatesEx", collector)
                .field("version", &version)
                .with(Element::new("options").field("maxWaitSeconds", LONG_POLL.as_secs()));
            let timeout = LONG_POLL.saturating_add(self.link.settings.timeout);
            let response = self.link.call_aside(self.login, &request, timeout).await?;
            version = response.get("returnval/version").unwrap_or(version);
            let filters = response.items("returnval").iter();
            let updates: Vec<_> = filters.flat_map(|filter| filter.all("objectSet")).collect();
            for update in &updates {
                self.followed.apply(update);
            }
            if updates.is_empty() {
                // A server that does not wait must not make this loop spin.
                sleep(MIN_PAUSE).await;
            }
        }
    }
}

fn create_filter(collector: &MoRef, object: &MoRef) -> Element {
    let paths: &[&str] =
        if object.kind == "Task" { &["info.state"] } else { &["runtime.powerState", "guest.net"] };
    Element::method("CreateFilter", collector)
        .with(Element::new("spec").with(wanted(&object.kind, paths)).with(start_at(object, [])))
        .field("partialUpdates", false)
}

//! Hears of changes to tasks and VMs through one property collector. It only saves waiting: whoever
//! follows an object must still look at it now and then.

#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_core::Notifier;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use tracing::debug;

use self::view::View;
use super::login::Link;
use super::{Error, MoRef, Session};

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

    /// Tells the followers of an object, if it has any. One that is over is followed no more.
    fn announce(&self, object: &MoRef, is_over: bool) {
        if !self.objects.lock().contains_key(object) {
            return;
        }
        if is_over {
            self.remove(object);
        }
        self.notifier.notify(object);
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
                let Err(error) = View::new(&link, &login, &followed).watch().await;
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

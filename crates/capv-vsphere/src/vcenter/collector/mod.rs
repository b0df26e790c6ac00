//! Watches tasks and VMs through one property collector. A notification can be lost, so callers must also
//! poll.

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
use super::login::Connection;
use super::{Error, MoRef, Session};

const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(30);

impl Session {
    /// Notifies subscribers of changes to followed objects. Subscribe before reading the object.
    pub fn notifier(&self) -> &Notifier<MoRef> {
        &self.collector.followed.notifier
    }

    /// Starts notifying of the end of a task, or of changes to a VM's power state and guest addresses. It
    /// makes no call itself, and it is idempotent.
    ///
    /// A task that has already ended causes a notification, and so does every VM when it is first followed.
    /// So no change since the caller's last read is missed. A task that has ended, or an object that is gone,
    /// is unfollowed automatically.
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
    pub fn start(connection: Arc<Connection>) -> Self {
        let followed = Arc::<Followed>::default();
        Self { task: tokio::spawn(run(connection, Arc::clone(&followed))).abort_handle(), followed }
    }

    /// Follows `object`, and returns when it is unfollowed.
    pub async fn until_unfollowed(&self, object: &MoRef) {
        let mut signal = self.followed.add(object);
        while signal.changed().await.is_ok() {}
    }

    /// Stops watching, and notifies every subscriber so that it can follow its object in another session.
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
    /// Each channel closes when its object is unfollowed. Following the object again opens a new one.
    objects: Mutex<HashMap<MoRef, watch::Sender<()>>>,
    changed: Notify,
    notifier: Notifier<MoRef>,
}

impl Followed {
    fn add(&self, object: &MoRef) -> watch::Receiver<()> {
        let mut objects = self.objects.lock();
        let channel = objects.entry(object.clone()).or_insert_with(|| {
            self.changed.notify_one();
            watch::Sender::default()
        });
        channel.subscribe()
    }

    fn remove(&self, object: &MoRef) {
        if self.objects.lock().remove(object).is_some() {
            self.changed.notify_one();
        }
    }

    /// Notifies the subscribers of a followed object. If `is_over`, the object is also unfollowed.
    fn notify(&self, object: &MoRef, is_over: bool) {
        if !self.objects.lock().contains_key(object) {
            return;
        }
        if is_over {
            self.remove(object);
        }
        self.notifier.notify(object);
    }
}

async fn run(connection: Arc<Connection>, followed: Arc<Followed>) {
    let mut pause = MIN_PAUSE;
    let mut stale = None;
    loop {
        while followed.objects.lock().is_empty() {
            followed.changed.notified().await;
        }
        let start = Instant::now();
        let error = match connection.login(stale.take()).await {
            Ok(login) => {
                let Err(error) = View::new(&connection, &login, &followed).watch().await;
                stale = (error == Error::NotAuthenticated).then_some(login);
                error
            }
            Err(error) => error,
        };
        debug!(server = %connection.url, %error, "the property collector failed, and will be created again");
        pause = if start.elapsed() > MAX_PAUSE { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        sleep(pause).await;
    }
}

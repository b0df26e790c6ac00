//! Follows tasks and VMs through one subscription for each login.
//!
//! A notification only says that an object should be read again. It can be lost, so callers must also poll or
//! resync.

mod followed;
mod resync;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;
use std::time::Duration;

use keelson_core::Notifier;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use tracing::debug;

use self::followed::Followed;
use self::view::View;
use super::login::Connection;
use super::{Error, MoRef, Session, Vm};

const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(30);

impl Session {
    /// Notifies subscribers of changes to followed objects. Subscribe before reading the object.
    pub fn notifier(&self) -> &Notifier<MoRef> {
        &self.collector.followed.notifier
    }

    /// Starts notifying of the end of a task. It makes no call itself, and it is idempotent.
    ///
    /// A task that has already ended causes a notification too. The task is then unfollowed automatically.
    pub fn follow_task(&self, task: &MoRef) {
        self.collector.followed.add_task(task);
    }

    /// Follows a VM until the result is dropped. Notifications start with [`remember_vm`](Self::remember_vm).
    pub fn follow_vm(&self, vm: &MoRef) -> Following {
        self.collector.followed.hold(vm);
        Following { followed: Arc::clone(&self.collector.followed), vm: vm.clone() }
    }

    /// Notes the state in which a followed VM has been read, and the tags that it must have. Any other state
    /// causes a notification, so no change since that read is missed.
    pub fn remember_vm(&self, vm: &Vm, tags: &[String]) {
        self.collector.followed.remember(vm, tags);
    }
}

/// Keeps a VM followed.
pub struct Following {
    followed: Arc<Followed>,
    vm: MoRef,
}

impl Drop for Following {
    fn drop(&mut self) {
        self.followed.release(&self.vm);
    }
}

pub(super) struct Collector {
    followed: Arc<Followed>,
    /// Held while a batch of VMs is checked, so that concurrent resyncs share it.
    batch_lock: tokio::sync::Mutex<()>,
    task: AbortHandle,
}

impl Collector {
    pub fn start(connection: Arc<Connection>) -> Self {
        let followed = Arc::<Followed>::default();
        let task = tokio::spawn(run(connection, Arc::clone(&followed))).abort_handle();
        Self { followed, batch_lock: tokio::sync::Mutex::default(), task }
    }

    /// Follows `task`, and returns when it is unfollowed.
    pub async fn until_unfollowed(&self, task: &MoRef) {
        let mut signal = self.followed.add_task(task);
        while signal.changed().await.is_ok() {}
    }

    pub fn follows_a_vm(&self) -> bool {
        self.followed.objects.lock().known_vms().next().is_some()
    }

    /// Stops watching, and notifies every subscriber so that it can follow its object in another session.
    pub fn stop(&self) {
        self.task.abort();
        self.followed.end_all();
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Subscribes, and subscribes afresh after any failure. A new subscription reports the state of every object,
/// so only those that have changed in between cause a notification.
async fn run(connection: Arc<Connection>, followed: Arc<Followed>) {
    let mut pause = MIN_PAUSE;
    let mut stale = None;
    loop {
        while followed.objects.lock().wanted().next().is_none() {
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
        if matches!(error, Error::Login { .. } | Error::Certificate { .. }) {
            // Trying again cannot help, and could lock the account. The subscribers may have newer credentials.
            followed.end_all();
        }
        debug!(server = %connection.url, %error, "the property collector failed, and will be created again");
        pause = if start.elapsed() > MAX_PAUSE { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        sleep(pause).await;
    }
}

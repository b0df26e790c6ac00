//! Watches the MachineSets of remote clusters. A watch keeps no objects, and only requeues their owners.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use keelson_core::remote::Connection;
use keelson_core::{Notifier, Pass, Reconciled};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::api::remote::{MachineSet, NAMESPACE, POOL_LABEL};

/// Events are collected for this long. Otherwise a busy cluster, or another controller that undoes each of
/// our writes, would keep an object reconciling without a break.
const DEBOUNCE: Duration = Duration::from_millis(500);

/// The MachineSets that a pass depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Any,
    Named(String),
    /// The sets whose pool label has this value.
    Labelled(String),
}

/// The address of a `Connection`. It is unique while a watch holds the connection.
type ConnectionId = usize;
/// A topic without a subject means a relist, after which any set may have changed.
type Topic = (ConnectionId, Option<Subject>);

/// One watch for each connection that a pass has asked for.
#[derive(Default)]
pub struct Watches {
    readers: Arc<Notifier<Topic>>,
    running: Mutex<HashMap<ConnectionId, Weak<Watch>>>,
}

/// A running watch. It is stopped when no object holds it any more.
struct Watch {
    task: AbortHandle,
    _connection: Arc<Connection>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Watches {
    /// Requeues the object when one of `subjects` changes, until its next pass has ended.
    pub fn wake_on<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        connection: &Arc<Connection>,
        subjects: impl IntoIterator<Item = Subject>,
    ) {
        let id = Arc::as_ptr(connection).addr();
        for subject in subjects.into_iter().map(Some).chain([None]) {
            pass.wake_on(&self.readers, &(id, subject));
        }
        pass.keep_alive(|| self.get_or_start(id, connection));
    }

    fn get_or_start(&self, id: ConnectionId, connection: &Arc<Connection>) -> Arc<Watch> {
        let mut running = self.running.lock();
        if let Some(watch) = running.get(&id).and_then(Weak::upgrade) {
            return watch;
        }
        let (changes, watched) = (Changes::new(id, Arc::clone(&self.readers)), Arc::clone(connection));
        let task = tokio::spawn(async move {
            let events = watched.watch_metadata::<MachineSet>(NAMESPACE, |set| changes.add(set));
            tokio::join!(events, changes.announce());
        });
        let watch = Arc::new(Watch { task: task.abort_handle(), _connection: Arc::clone(connection) });
        running.retain(|_, watch| watch.strong_count() > 0);
        running.insert(id, Arc::downgrade(&watch));
        watch
    }
}

/// The changes in one cluster that have not been announced yet.
struct Changes {
    connection: ConnectionId,
    readers: Arc<Notifier<Topic>>,
    due: Mutex<HashSet<Topic>>,
    arrived: Notify,
}

impl Changes {
    fn new(connection: ConnectionId, readers: Arc<Notifier<Topic>>) -> Self {
        Self { connection, readers, due: Mutex::default(), arrived: Notify::new() }
    }

    fn add(&self, set: Option<&ObjectMeta>) {
        let subjects = set.map_or(vec![None], |set| {
            let pool = set.labels.as_ref().and_then(|labels| labels.get(POOL_LABEL)).cloned();
            let known = set.name.clone().map(Subject::Named).into_iter().chain(pool.map(Subject::Labelled));
            known.chain([Subject::Any]).map(Some).collect()
        });
        let topics = subjects.into_iter().map(|subject| (self.connection, subject));
        let awaited: Vec<_> = topics.filter(|topic| self.readers.has_subscribers(topic)).collect();
        self.due.lock().extend(awaited);
        self.arrived.notify_one();
    }

    async fn announce(&self) {
        loop {
            self.arrived.notified().await;
            tokio::time::sleep(DEBOUNCE).await;
            let due = std::mem::take(&mut *self.due.lock());
            for topic in &due {
                self.readers.notify(topic);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use keelson_core::testing::count_wakes;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_changes_wakes_its_own_readers_once() {
        let changes = Changes::new(1, Arc::default());
        let counters = [(1, "ours"), (1, "theirs"), (2, "ours")].map(|(cluster, pool)| {
            count_wakes(&changes.readers, &(cluster, Some(Subject::Labelled(pool.into()))))
        });
        for name in ["a", "b", "a"] {
            let labels = Some([(POOL_LABEL.into(), "ours".into())].into());
            changes.add(Some(&ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() }));
        }
        let _ = tokio::time::timeout(DEBOUNCE * 10, changes.announce()).await;
        assert_eq!(counters.map(|wakes| wakes()), [1, 0, 0]);
    }
}

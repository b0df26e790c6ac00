//! Watches on other clusters. They keep no objects, and only say when to look again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tracing::{Instrument, error_span};

use super::Connection;
use crate::cache::{Decoded, follow, metadata_api};
use crate::{Kind, Notifier};

/// Changes are gathered for this long, so that a busy cluster, or another controller that undoes each of
/// our writes, cannot keep an object in passes without a break.
const GATHERING: Duration = Duration::from_millis(500);

/// Which objects of a watch a pass cares about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// All of them.
    Any,
    /// The one with this name.
    Named(String),
    /// Those on which the watch's label has this value.
    Labelled(String),
}

/// A watch on the metadata of one kind in another cluster. It ends when no pass
/// [holds](crate::Pass::wake_on_remote) it any more.
pub struct Watch {
    readers: Arc<Notifier<Option<Subject>>>,
    task: AbortHandle,
    _connection: Arc<Connection>,
}

impl Watch {
    pub(crate) fn readers(&self) -> &Notifier<Option<Subject>> {
        &self.readers
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    /// The watch on a kind in one namespace, which is started unless it is running.
    pub fn watch<T: Kind>(self: &Arc<Self>, namespace: &str, label: &'static str) -> Arc<Watch> {
        let mut watches = self.watches.lock();
        let slot = watches.entry(format!("{} {label}", T::url_path(&(), Some(namespace)))).or_default();
        if let Some(running) = slot.upgrade() {
            return running;
        }
        let (api, readers) = (metadata_api::<Decoded<T>>(&self.client.inner, namespace), Arc::default());
        let changes =
            Changes { readers: Arc::clone(&readers), due: Mutex::default(), arrived: Notify::new() };
        let work = async move {
            tokio::join!(follow(api, |event| changes.take_in(event, label), || false), changes.announce());
        };
        let span = error_span!(parent: None, "remote", kubeconfig = %self.secret_key);
        let task = tokio::spawn(work.instrument(span)).abort_handle();
        let watch = Arc::new(Watch { readers, task, _connection: Arc::clone(self) });
        *slot = Arc::downgrade(&watch);
        watch
    }
}

/// What has changed and is not announced yet.
struct Changes {
    readers: Arc<Notifier<Option<Subject>>>,
    due: Mutex<HashSet<Option<Subject>>>,
    arrived: Notify,
}

impl Changes {
    fn take_in(&self, event: Event<impl ResourceExt>, label: &str) {
        let subjects = match event {
            Event::Init | Event::InitApply(_) => return,
            Event::InitDone => vec![None],
            Event::Apply(object) | Event::Delete(object) => {
                let labelled = object.labels().get(label).cloned().map(Subject::Labelled);
                [Subject::Any, Subject::Named(object.name_any())]
                    .into_iter()
                    .chain(labelled)
                    .map(Some)
                    .collect()
            }
        };
        let awaited: Vec<_> =
            subjects.into_iter().filter(|subject| self.readers.has_subscribers(subject)).collect();
        self.due.lock().extend(awaited);
        self.arrived.notify_one();
    }

    async fn announce(&self) {
        loop {
            self.arrived.notified().await;
            tokio::time::sleep(GATHERING).await;
            let due = std::mem::take(&mut *self.due.lock());
            for subject in &due {
                self.readers.notify(subject);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Widget, counting_waker, widget};

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_changes_wakes_its_own_readers_once() {
        let changes = Changes { readers: Arc::default(), due: Mutex::default(), arrived: Notify::new() };
        let [(ours, our_wakes), (theirs, their_wakes)] = [counting_waker(), counting_waker()];
        let _ours = changes.readers.subscribe(Some(Subject::Labelled("ours".into())), ours);
        let _theirs = changes.readers.subscribe(Some(Subject::Labelled("theirs".into())), theirs);
        for name in ["a", "b", "a"] {
            let mut object = widget(name);
            object["metadata"]["labels"] = json!({"owner": "ours"});
            changes.take_in(Event::Apply(serde_json::from_value::<Widget>(object).unwrap()), "owner");
        }
        let _ = tokio::time::timeout(GATHERING * 10, changes.announce()).await;
        assert_eq!((our_wakes(), their_wakes()), (1, 0));
    }
}

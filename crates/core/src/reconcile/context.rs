//! The state that all passes of the process share.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;

use super::events::{PendingEvent, Recorder};
use crate::backoff::{Backoff, jittered};
use crate::leadership::Leadership;
use crate::metrics::Metrics;
use crate::outcome::Ending;
use crate::preview::Overlay;
use crate::queue::Priority;
use crate::{Outcome, Retry};

/// What all passes of the process share.
pub(crate) struct Context {
    /// The name of the binary.
    pub name: &'static str,
    pub client: Client,
    /// The value of `--namespace`. Empty means all namespaces.
    pub namespace: String,
    pub mode: Mode,
    /// Under `plan`, what `client` lays over the stored objects.
    pub overlay: Option<Arc<Overlay>>,
    pub timing: Timing,
    pub metrics: Arc<Metrics>,
    pub recorder: Recorder,
}

/// Whether passes make changes, or are a dry run.
pub(crate) enum Mode {
    Live(Leadership),
    Plan,
}

/// The intervals and timeouts that are the same for every kind.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub resync: Duration,
    pub deadline: Duration,
    pub backoff: Backoff,
}

impl Timing {
    /// When the next pass is due, unless a change requeues the object sooner.
    pub(super) fn next_pass(self, ending: &Ending, earlier_failures: u32) -> (Priority, Duration) {
        let resync = (Priority::Resync, jittered(self.resync));
        let backoff = self.backoff.delay(earlier_failures);
        match ending {
            Ending::Reached(Outcome::Waiting { poll: Some(poll), .. }) => (Priority::Change, *poll),
            Ending::Reached(_) | Ending::Skipped(_) | Ending::Planned => resync,
            Ending::Stale => (Priority::Change, backoff),
            Ending::Failed(failure) => match failure.retry() {
                Retry::Backoff => (Priority::Change, backoff),
                Retry::NotBefore(delay) => (Priority::Change, backoff.max(delay)),
                Retry::Never => resync,
            },
        }
    }
}

impl Context {
    /// Sends an event, unless this is a dry run or the lease has been lost.
    pub(super) async fn publish(&self, regarding: ObjectReference, note: PendingEvent) {
        if matches!(&self.mode, Mode::Live(leadership) if leadership.check().is_ok()) {
            self.recorder.publish(&self.client, regarding, note).await;
        }
    }
}

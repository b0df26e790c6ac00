//! Kubernetes events.
//!
//! kube's recorder is not used. It merges events that have different messages, and it sends messages that are
//! too long for the API server.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::describe;

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;
/// How long an identical warning is suppressed. Events themselves expire after an hour.
const QUIET_PERIOD: Duration = Duration::from_secs(30 * 60);

/// An event that is sent when the pass ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PendingEvent {
    pub warning: bool,
    pub reason: &'static str,
    pub text: String,
}

/// Sends the events of all controllers of the process.
pub(crate) struct Recorder {
    controller: &'static str,
    instance: String,
    warned: Mutex<HashMap<(Option<String>, PendingEvent), Instant>>,
}

impl Recorder {
    pub fn new(controller: &'static str, instance: String) -> Self {
        Self { controller, instance, warned: Mutex::default() }
    }

    /// Sends one event. An error is logged, and does not fail the pass.
    pub(super) async fn publish(&self, client: &Client, regarding: ObjectReference, mut note: PendingEvent) {
        note.text.truncate(note.text.floor_char_boundary(MAX_NOTE_BYTES));
        if note.warning && self.is_repeat(regarding.uid.clone(), &note) {
            return;
        }
        let api = Api::namespaced(client.clone(), regarding.namespace.as_deref().unwrap_or("default"));
        let prefix = regarding.name.as_deref().map(|name| format!("{}-", name.trim_end_matches(['.', '-'])));
        let event = Event {
            metadata: ObjectMeta { generate_name: prefix, ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(if note.warning { "Warning" } else { "Normal" }.into()),
            action: Some("Reconcile".into()),
            reason: Some(note.reason.into()),
            note: Some(note.text),
            regarding: Some(regarding),
            reporting_controller: Some(self.controller.into()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        if let Err(error) = api.create(&PostParams::default(), &event).await {
            warn!(reason = note.reason, error = describe(&error), "cannot record an event");
        }
    }

    fn is_repeat(&self, uid: Option<String>, note: &PendingEvent) -> bool {
        let mut warned = self.warned.lock();
        warned.retain(|_, sent| sent.elapsed() < QUIET_PERIOD);
        let before = warned.len();
        warned.entry((uid, note.clone())).or_insert_with(Instant::now);
        warned.len() == before
    }
}

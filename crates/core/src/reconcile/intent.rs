//! The record that a create request may have been sent.
//!
//! The cloud APIs have no idempotency keys, and their lists lag. So a create is announced on the
//! object first, and until its result is known the object neither creates again nor goes away.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Mode, Pass, Reconciled};
use crate::{Error, Result};

/// Holds the time of the request.
pub(super) const ANNOTATION: &str = "keelson/create-intent";

/// Whether a create was announced on the object and its result has not been seen yet.
pub fn has_intent(object: &impl kube::Resource) -> bool {
    object.annotations().contains_key(ANNOTATION)
}

/// Since when this process has known of an intent, with no request of its own under way.
///
/// The wait is counted from here and not from the stored time: the request may have been in flight
/// long after that, and the clock that wrote it was another host's.
#[derive(Clone, Debug)]
pub(super) struct Sighting {
    intent: String,
    since: Instant,
}

impl Sighting {
    /// The sighting of the object's intent, which goes on from `earlier` if that was of the same one.
    pub fn of<K: Reconciled>(object: &K, earlier: Option<Self>) -> Option<Self> {
        let intent = object.annotations().get(ANNOTATION)?;
        let same = earlier.filter(|earlier| earlier.intent == *intent);
        Some(same.unwrap_or_else(|| Self { intent: intent.clone(), since: Instant::now() }))
    }

    /// How much longer the resource may yet appear.
    pub fn remaining(&self, settle_time: Duration, mode: &Mode) -> Option<Duration> {
        let age = match mode {
            Mode::Live(_) => self.since.elapsed(),
            // A plan has no past, and it risks nothing by trusting the stored time.
            Mode::Plan => self.stored_age().unwrap_or(Duration::MAX),
        };
        settle_time.checked_sub(age).filter(|remaining| !remaining.is_zero())
    }

    fn stored_age(&self) -> Option<Duration> {
        let age = Timestamp::now().duration_since(self.intent.parse().ok()?);
        Some(age.try_into().unwrap_or_default())
    }
}

impl<K: Reconciled> Pass<K> {
    /// Ends the pass as waiting if "not found" cannot be trusted yet.
    ///
    /// This is judged as of the start of the pass, so a search that came up empty began after the wait.
    pub fn ensure_settled(&self) -> Result<()> {
        self.unsettled.map_or(Ok(()), |remaining| Err(Error::Unsettled(remaining)))
    }

    /// Announces a create, and stores `edit` in the same write. Success also proves that the object in
    /// hand is current. Call it after a search that found nothing.
    pub async fn declare_intent(&mut self, edit: impl FnOnce(&mut K)) -> Result<()> {
        self.ensure_settled()?;
        self.save("record the intent to create", |object| {
            object.annotations_mut().insert(ANNOTATION.into(), Timestamp::now().to_string());
            edit(object);
        })
        .await?;
        self.unsettled = Some(self.settle_time);
        Ok(())
    }

    /// Withdraws the intent, because the resource has been seen or the request was refused, and
    /// stores `edit` in the same write. Writes nothing if there is nothing to change.
    pub async fn settle_intent(&mut self, what: &str, edit: impl FnOnce(&mut K)) -> Result<()> {
        self.record(what, |object| {
            if let Some(annotations) = &mut object.meta_mut().annotations {
                annotations.remove(ANNOTATION);
            }
            edit(object);
        })
        .await?;
        self.unsettled = None;
        Ok(())
    }
}

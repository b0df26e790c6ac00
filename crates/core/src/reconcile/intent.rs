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
/// Says what the request was for, on an object that creates several resources.
const TARGET_ANNOTATION: &str = "keelson/create-target";
/// The resource usually appears long before the settle time is over, and should be found then.
const SEARCHES_PER_SETTLE_TIME: u32 = 10;

/// Whether a create was announced on the object and its result has not been seen yet.
pub fn has_intent(object: &impl kube::Resource) -> bool {
    object.annotations().contains_key(ANNOTATION)
}

/// What the open intent is for. It is empty on an object that creates only one resource.
pub(super) fn target(object: &impl kube::Resource) -> Option<&str> {
    has_intent(object).then(|| object.annotations().get(TARGET_ANNOTATION).map_or("", String::as_str))
}

pub(super) fn declare(object: &mut impl kube::Resource, target: &str) {
    withdraw(object);
    object.annotations_mut().insert(ANNOTATION.into(), Timestamp::now().to_string());
    if !target.is_empty() {
        object.annotations_mut().insert(TARGET_ANNOTATION.into(), target.into());
    }
}

pub(super) fn withdraw(object: &mut impl kube::Resource) {
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove(ANNOTATION);
        annotations.remove(TARGET_ANNOTATION);
    }
}

/// The first search of this process that did not find what an intent announces.
///
/// The settle time is counted from here and not from the stored time: the request may have been in
/// flight long after that, and the clock that wrote it was another host's.
#[derive(Clone, Debug)]
pub(super) struct EmptySearch {
    intent: Option<String>,
    ended: Instant,
}

impl<K: Reconciled> Pass<K> {
    /// Starts the settle time, unless it is running.
    pub(super) fn note_empty_search(&mut self) {
        if self.first_empty_search().is_none() {
            let intent = self.object.annotations().get(ANNOTATION).cloned();
            self.empty_search = Some(EmptySearch { intent, ended: Instant::now() });
        }
    }

    fn first_empty_search(&self) -> Option<&EmptySearch> {
        let intent = self.object.annotations().get(ANNOTATION);
        self.empty_search.as_ref().filter(|search| search.intent.as_ref() == intent)
    }

    fn since_first_empty_search(&self) -> Duration {
        self.first_empty_search().map_or(Duration::ZERO, |search| self.started - search.ended)
    }

    /// How much longer the announced resource may yet appear. This is judged as of the start of the
    /// pass, so a search that counts began after the wait.
    pub(super) fn unsettled(&self) -> Option<Duration> {
        let intent = self.object.annotations().get(ANNOTATION)?;
        let waited = match self.context.mode {
            Mode::Live(_) => self.since_first_empty_search(),
            // A plan has no past, and it risks nothing by trusting the stored time.
            Mode::Plan => intent.parse().map_or(Duration::MAX, |stored| {
                Timestamp::now().duration_since(stored).try_into().unwrap_or_default()
            }),
        };
        self.settle_time.checked_sub(waited).filter(|remaining| !remaining.is_zero())
    }

    /// Ends the pass as waiting while an earlier create may still have succeeded unseen. Call it after a
    /// search that found nothing.
    pub fn ensure_no_pending_intent(&mut self) -> Result<()> {
        let Some(remaining) = self.unsettled() else { return Ok(()) };
        self.note_empty_search();
        Err(Error::polling(
            "waiting to see whether an earlier create request took effect",
            remaining.min(self.settle_time / SEARCHES_PER_SETTLE_TIME),
        ))
    }

    /// Ends the pass as waiting until two searches, a settle time apart, have found nothing.
    pub(super) fn ensure_searched_twice(&mut self) -> Result<()> {
        let remaining = self.settle_time.saturating_sub(self.since_first_empty_search());
        if remaining.is_zero() || self.is_plan() {
            return Ok(());
        }
        self.note_empty_search();
        Err(Error::polling(
            "a search found nothing; waiting for the settle time to pass before another confirms it",
            remaining.min(self.settle_time / SEARCHES_PER_SETTLE_TIME),
        ))
    }

    /// Says that the cloud is still working on the create. The settle time then runs from the first
    /// empty search after the last such word.
    pub fn note_create_in_progress(&mut self) {
        self.empty_search = None;
    }

    /// Withdraws the intent with no search: the cloud has reported that the create failed, or the
    /// resource has become another object's to look after.
    pub async fn clear_intent(&mut self) -> Result<()> {
        self.save_with_retry("withdraw the intent to create", withdraw).await
    }
}

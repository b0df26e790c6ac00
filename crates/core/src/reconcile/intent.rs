//! The intent: the record, written before a create, that a create may be under way.
//!
//! The cloud APIs have no idempotency keys, and their lists lag. So the intent is stored on the object before
//! the request is sent. While it is pending, the object sends no other create and keeps its finalizer.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Mode, Pass, Reconciled};
use crate::{Error, Result};

/// Holds the time of the request.
pub(super) const ANNOTATION: &str = "keelson/create-intent";
/// Says which resource the request was for, on an object that creates several.
const TARGET_ANNOTATION: &str = "keelson/create-target";
/// The resource usually appears long before the settle time is over, so search several times.
const SEARCHES_PER_SETTLE_TIME: u32 = 10;

/// Whether the object has a pending intent: a create may have been sent, and its result has not been seen.
pub fn has_intent(object: &impl kube::Resource) -> bool {
    object.annotations().contains_key(ANNOTATION)
}

/// The target of the pending intent. It is empty for an object that creates only one resource.
pub(super) fn target(object: &impl kube::Resource) -> Option<&str> {
    has_intent(object).then(|| object.annotations().get(TARGET_ANNOTATION).map_or("", String::as_str))
}

pub(super) fn set(object: &mut impl kube::Resource, target: &str) {
    clear(object);
    object.annotations_mut().insert(ANNOTATION.into(), Timestamp::now().to_string());
    if !target.is_empty() {
        object.annotations_mut().insert(TARGET_ANNOTATION.into(), target.into());
    }
}

pub(super) fn clear(object: &mut impl kube::Resource) {
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove(ANNOTATION);
        annotations.remove(TARGET_ANNOTATION);
    }
}

/// The first search by this process that did not find the resource of an intent.
///
/// The settle time is counted from this search, and not from the time in the annotation. The request may have
/// been in flight long after that time, and another host's clock may have written it.
#[derive(Clone, Debug)]
pub(super) struct EmptySearch {
    intent: Option<String>,
    ended: Instant,
}

impl<K: Reconciled> Pass<K> {
    /// Starts the settle time, unless it has already started.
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

    /// An earlier create may have succeeded. Returns how long to wait before trusting "not found". The time
    /// is measured at the start of the pass, so the search that is trusted began after the wait.
    pub(super) fn settle_time_remaining(&self) -> Option<Duration> {
        let intent = self.object.annotations().get(ANNOTATION)?;
        let waited = match self.context.mode {
            Mode::Live(_) => self.since_first_empty_search(),
            // `plan` has made no earlier search. It changes nothing, so it can safely trust the stored time.
            Mode::Plan => intent.parse().map_or(Duration::MAX, |stored| {
                Timestamp::now().duration_since(stored).try_into().unwrap_or_default()
            }),
        };
        self.settle_time.checked_sub(waited).filter(|remaining| !remaining.is_zero())
    }

    /// Ends the pass as waiting if an intent is pending and its settle time has not passed. Call it after a
    /// search that found nothing.
    pub fn ensure_no_pending_intent(&mut self) -> Result<()> {
        let Some(remaining) = self.settle_time_remaining() else { return Ok(()) };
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

    /// Restarts the settle time, because the cloud says that it is still working on the create.
    pub fn note_create_in_progress(&mut self) {
        self.empty_search = None;
    }

    /// Clears the intent without a search. Use it when the create's result is known, or when the resource now
    /// belongs to another object.
    pub async fn clear_intent(&mut self) -> Result<()> {
        self.save_with_retry("withdraw the intent to create", clear).await
    }
}

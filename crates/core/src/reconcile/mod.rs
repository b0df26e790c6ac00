//! What a provider writes, and the machinery that calls it.

mod backoff;
mod controller;
mod driver;
mod events;
mod gate;
mod intent;
mod live;
pub mod merge_patch;
mod objects;
mod pass;
mod permit;
mod queue;
mod report;
mod resource;
mod stale;
mod steps;
#[cfg(test)]
mod tests;
mod writer;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::object::HasStatus;
use serde::Serialize;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::controller::{Context, Control, Controller, Mode, Pacing};
pub(crate) use self::driver::Ending;
pub(crate) use self::events::Recorder;
pub use self::gate::{Action, Change};
pub use self::intent::has_intent;
pub use self::live::Uncached;
pub use self::pass::Pass;
pub use self::permit::{BookkeepingPermit, CreatePermit, DestroyPermit, Permit};
pub(crate) use self::queue::{Queue, QueueLoad};
pub use self::report::{HasConditions, Report, SYNCED};
pub use self::resource::{Creator, Destroyer, Ensured, Locator, Observation, Ownership};
pub use self::steps::{Defer, Deferred, Executor};
use crate::{Kind, Result};

/// A kind that has a controller.
pub trait Reconciled: Kind + Serialize + HasStatus<Status: Report> {}

impl<K: Kind + Serialize + HasStatus<Status: Report>> Reconciled for K {}

/// What is particular to the controller of one kind.
///
/// A pass runs [`admit`](Self::admit), stores the finalizer, runs [`apply`](Self::apply) or
/// [`cleanup`](Self::cleanup), then [`summarise`](Self::summarise), and writes the status if it changed.
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that is reconciled.
    type Object: Reconciled;
    /// The related objects that `admit` gathers for the rest of the pass.
    type Scope: Send;

    /// Stored before `apply` first runs, and removed once `cleanup` is done. A kind that owns
    /// nothing has none, and its `cleanup` never runs.
    const FINALIZER: Option<&'static str>;

    /// The outside server that passes over the object wait for, if objects differ in that. The limit
    /// on concurrent passes holds for each server apart, so a dead one delays no other.
    fn concurrency_key(_object: &Self::Object) -> String {
        String::new()
    }

    /// How long a resource may stay unseen after the request that created it. It matters only
    /// to a reconciler that [creates in a cloud](Pass::ensure).
    fn settle_time(&self) -> Duration {
        Duration::from_mins(5)
    }

    /// Why the object is not this process's to touch. It then gets no write at all.
    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String>;

    /// Why the object must not be reconciled right now: nobody has asked for it, or another controller
    /// is still running. `plan` does not ask, because it shows what the next real pass would do.
    fn postpone_reason(
        &self,
        _pass: &mut Pass<Self::Object>,
    ) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Decides whether the pass goes ahead.
    fn admit(
        &self,
        pass: &mut Pass<Self::Object>,
    ) -> impl Future<Output = Result<Admission<Self::Scope>>> + Send;

    /// Moves the world towards the spec.
    fn apply(
        &self,
        pass: &mut Pass<Self::Object>,
        scope: Self::Scope,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Removes what the object owns. Only [`Outcome::Done`] lets go of the finalizer.
    fn cleanup(
        &self,
        pass: &mut Pass<Self::Object>,
        scope: Self::Scope,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Completes the status after `apply` or `cleanup`, and after any failure, a panic or a missed
    /// deadline included.
    fn summarise(&self, pass: &mut Pass<Self::Object>, result: Result<&Outcome, &crate::Failure>);
}

/// Whether a pass goes ahead.
#[derive(Debug, PartialEq)]
pub enum Admission<S> {
    /// It does, with these related objects.
    Active(S),
    /// The object is ours but on hold, as when it is paused. It gets the finalizer and its status.
    Held(String),
    /// The object is to be left as it is for now. It gets no finalizer.
    Skipped(String),
    /// Something is missing, such as an owner. The object gets no finalizer yet.
    Waiting(String),
}

/// How a pass ended, if nothing went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The world matches the object.
    Done,
    /// Something else must happen first. A change to anything that the pass read wakes the object.
    Waiting {
        /// What is awaited.
        reason: String,
        /// When to look again, for what no watch can see.
        poll: Option<Duration>,
    },
}

impl Outcome {
    /// Waits for a change to something that the pass read.
    pub fn waiting(reason: impl Into<String>) -> Self {
        Self::Waiting { reason: reason.into(), poll: None }
    }

    /// Waits, and looks again after `interval` at the latest.
    pub fn polling(reason: impl Into<String>, interval: Duration) -> Self {
        Self::Waiting { reason: reason.into(), poll: Some(interval) }
    }
}

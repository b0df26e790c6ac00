//! The [`Reconciler`] trait that a provider implements, and the framework that calls it.

mod context;
mod controller;
mod driver;
mod events;
mod gate;
mod intent;
mod live;
pub mod merge_patch;
mod objects;
mod pass;
mod previewing;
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

pub(crate) use self::context::{Context, Mode, Timing};
pub(crate) use self::controller::{AnyController, Controller};
pub(crate) use self::events::Recorder;
pub use self::intent::has_intent;
pub use self::live::Uncached;
pub use self::pass::Pass;
pub use self::report::{HasConditions, Report, SYNCED};
pub use self::resource::{Creator, Destroyer, Ensured, Locator, Observation, Ownership};
pub use self::steps::{Defer, Deferred, Executor};
use crate::{Kind, Outcome, Result};

/// A kind that has a controller.
pub trait Reconciled: Kind + Serialize + HasStatus<Status: Report> {}

impl<K: Kind + Serialize + HasStatus<Status: Report>> Reconciled for K {}

/// The reconcile logic for one kind.
///
/// # Flow
///
/// One pass calls [`ignore_reason`](Self::ignore_reason), [`postpone_reason`](Self::postpone_reason) and
/// [`admit`](Self::admit), and each of them can end it. The framework then adds the finalizer. It calls
/// [`apply`](Self::apply), or [`cleanup`](Self::cleanup) if the object is being deleted. Last, it calls
/// [`summarise`](Self::summarise) and writes the status if that has changed.
///
/// # Guarantees
///
/// - One process never runs two passes over the same object at once. No pass starts before all caches have
///   synced.
/// - `apply` runs only after the finalizer has been stored.
/// - `cleanup` runs only if the object still has the finalizer, and the API server has just confirmed that
///   the pass holds its current version.
/// - The finalizer is removed only after `cleanup` has returned [`Outcome::Done`] and no create is pending.
/// - A change to anything that the pass read from a watched cache requeues the object. The pass's own writes
///   to the object do not.
/// - No write is sent once the lease may have expired, or under `plan`.
/// - A panic, a timeout or an undecodable object fails only that object. The status or an event says why.
///
/// # Assumptions
///
/// - Every method is idempotent. A pass can be cancelled at any `await`, and the process can be killed at any
///   point. The next pass starts again from the beginning, possibly in another process.
/// - The object and all cached reads may be outdated. A fact that must outlive the pass is stored on the
///   object, and not kept in memory.
/// - `cleanup` copes with an object on which `apply` never ran, or ran only in part.
/// - Every mutating call goes through the gate: [`Pass::change`], [`Pass::ensure`] or [`Pass::destroy`].
/// - The status is the same for the same situation. A timestamp or a counter in a message causes a write on
///   every pass.
/// - Nobody else removes the finalizer. If somebody does, `cleanup` does not run, and the resources remain.
///
/// # Limits
///
/// Clouds have no fencing. A leader that is frozen between its last lease check and a call can still make
/// that one call. The next search finds the duplicate.
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that is reconciled.
    type Object: Reconciled;
    /// The related objects that `admit` reads for the rest of the pass.
    type Scope: Send;

    /// The finalizer. A kind that owns nothing has none, and its `cleanup` never runs.
    const FINALIZER: Option<&'static str>;

    /// The external server that a pass over this object talks to, if that differs between objects. Objects
    /// with the same key form a concurrency group with its own workers, so a dead server does not delay the
    /// others.
    fn concurrency_key(_object: &Self::Object) -> String {
        String::new()
    }

    /// The settle time: how long a new resource may be missing from the cloud's lists. It matters only to a
    /// reconciler that uses [`Pass::ensure`] or [`Pass::destroy`].
    fn settle_time(&self) -> Duration {
        Duration::from_mins(5)
    }

    /// Why this process must not touch the object, for example because it belongs to another shard. The
    /// object then gets no write at all.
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

    /// Creates and updates resources until they match the spec.
    fn apply(
        &self,
        pass: &mut Pass<Self::Object>,
        scope: Self::Scope,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Removes what the object owns. Only [`Outcome::Done`] removes the finalizer.
    fn cleanup(
        &self,
        pass: &mut Pass<Self::Object>,
        scope: Self::Scope,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Completes the status after `apply` or `cleanup`. It also runs after any failure, including a panic or
    /// a timeout.
    fn summarise(&self, pass: &mut Pass<Self::Object>, result: Result<&Outcome, &crate::Failure>);
}

/// Whether a pass goes ahead.
#[derive(Debug, PartialEq)]
pub enum Admission<S> {
    /// The pass goes ahead, with these related objects.
    Active(S),
    /// The object is on hold, for example because it is paused. Its finalizer and status are still written.
    Held(String),
    /// The object is left alone for now. It gets no finalizer.
    Skipped(String),
    /// Something is missing, such as an owner. The object gets no finalizer yet.
    Waiting(String),
}

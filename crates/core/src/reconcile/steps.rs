//! Runs the steps that a decision has returned.
//!
//! A reconciler cannot ask whether it runs under `plan`. It only says which of its code depends on which
//! change, and the framework derives the dry run from that.

use std::borrow::Borrow;
use std::time::Duration;

use super::{Pass, Reconciled};
use crate::{Error, Interruption, Result};

/// Carries out the steps that a decision has returned. It decides nothing itself.
pub trait Executor<K: Reconciled>: Sync {
    /// One item of the decision. It holds all that is needed to make its change.
    type Step: Sync;

    /// Makes the change of one step through the gate.
    fn execute(&self, pass: &mut Pass<K>, step: &Self::Step) -> impl Future<Output = Result<()>> + Send;
}

/// The result of a change, kept until some code needs it. See [`Defer::defer`].
#[derive(Debug)]
pub struct Deferred<T>(Option<T>);

impl<T> Deferred<T> {
    /// Returns the result. `plan` stops here, because it has not made the change.
    pub fn require(self) -> Result<T> {
        self.0.ok_or(Interruption::PLANNED.into())
    }
}

/// Separates a change from the code that needs its result.
pub trait Defer<T> {
    /// Says that the code which follows does not depend on this change, until it calls
    /// [`Deferred::require`]. `plan` then lists the later changes too. A failure is returned at once.
    fn defer(self) -> Result<Deferred<T>>;
}

impl<T> Defer<T> for Result<T> {
    fn defer(self) -> Result<Deferred<T>> {
        match self {
            Err(Error::Interrupted(Interruption::PLANNED)) => Ok(Deferred(None)),
            result => result.map(|value| Deferred(Some(value))),
        }
    }
}

impl<K: Reconciled> Pass<K> {
    /// Runs the steps in order, and stops at the first one that fails. `plan` lists all of them.
    pub async fn execute<E: Executor<K>>(
        &mut self,
        executor: &E,
        steps: &[impl Borrow<E::Step> + Sync],
    ) -> Result<()> {
        let mut result = Ok(());
        for step in steps {
            result = result.and(executor.execute(self, step.borrow()).await.defer()?.require());
        }
        result
    }

    /// Runs a last `check` that nothing has happened during the pass which forbids its changes. `plan`
    /// makes no changes, so it skips the check.
    pub async fn before_changes(&self, check: impl Future<Output = Result<()>>) -> Result<()> {
        if self.is_plan() { Ok(()) } else { check.await }
    }

    /// Runs `work` that reads back or records what the changes of this pass have done. `plan` skips it
    /// if it has listed any change.
    pub async fn after_changes(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.log.changes.is_empty() { work(self).await } else { Ok(()) }
    }

    /// Runs periodic `work`, or requeues the object if the work is only due after `delay`. `plan` does
    /// not wait.
    pub async fn when_due(
        &mut self,
        delay: Option<Duration>,
        work: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some(delay) = delay.filter(|_| !self.is_plan()) else { return work(self).await };
        self.requeue_after(delay);
        Ok(())
    }

    /// Ends the pass as waiting, unless no time `remaining` is left. `plan` does not wait.
    pub fn wait_for(&self, remaining: Duration, reason: &str) -> Result<()> {
        if remaining.is_zero() || self.is_plan() { Ok(()) } else { Err(Error::polling(reason, remaining)) }
    }
}

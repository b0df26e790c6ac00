//! Runs one pass: admission, the finalizer, the timeout and panic guard, and the status write.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use keelson_conditions::finalizers;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::FinalizerExt;
use kube::core::object::HasStatus;
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use tracing::error;

use super::events::PendingEvent;
use super::intent::EmptySearch;
use super::pass::PassLog;
use super::writer::{Precondition, Write};
use super::{Admission, Context, Controller, Mode, Pass, Reconciler, Report};
use crate::cache::{Decoded, Undecodable};
use crate::outcome::Ending;
use crate::wake::{Subscription, Waker};
use crate::{Error, Failure, Interruption, Outcome, Result};

type Status<R> = <<R as Reconciler>::Object as HasStatus>::Status;

/// What the controller keeps from a finished pass.
pub(super) struct Finished {
    pub ending: Ending,
    pub log: PassLog,
    /// The last resource version that the pass took into account.
    pub version: Option<String>,
    pub empty_search: Option<EmptySearch>,
    pub subscriptions: Vec<Subscription>,
}

/// How far the reconciler took a pass.
enum Progress {
    /// The finalizer is gone, so there is no status to write.
    Released,
    Held(String),
    NotAdmitted(String),
    Worked(Outcome),
}

impl<R: Reconciler> Controller<R> {
    pub(super) async fn drive(
        &self,
        context: &Arc<Context>,
        object: Decoded<R::Object>,
        waker: Waker,
        empty_search: Option<EmptySearch>,
        resync_since: Option<Instant>,
    ) -> Finished {
        let mut finished = Finished {
            ending: Ending::Stale,
            log: PassLog::default(),
            version: object.meta().resource_version.clone(),
            empty_search,
            subscriptions: Vec::new(),
        };
        match (self.reconciler.ignore_reason(object.meta()), &object) {
            (Some(reason), _) => finished.ending = Ending::Skipped(reason),
            (None, Decoded::Invalid(object)) => {
                let reported = self.report_undecodable(context, object, &mut finished).await;
                finished.ending = reported.map_or_else(Ending::from, Ending::Failed);
            }
            (None, Decoded::Valid(object)) => {
                finished = self
                    .reconcile(context, Arc::clone(object), waker, finished.empty_search, resync_since)
                    .await;
            }
        }
        for note in finished.log.events.drain(..) {
            context.publish(object.object_ref(&()), note).await;
        }
        finished
    }

    async fn reconcile(
        &self,
        context: &Arc<Context>,
        object: Arc<R::Object>,
        waker: Waker,
        empty_search: Option<EmptySearch>,
        resync_since: Option<Instant>,
    ) -> Finished {
        let settle_time = self.reconciler.settle_time();
        let mut pass =
            Pass::new(Arc::clone(context), self.cache.clone(), object, waker, settle_time, empty_search);
        pass.resync_since = resync_since;
        let progress = self.guarded(&mut pass).await;
        pass.log.is_partial = matches!(progress, Err(Error::Interrupted(Interruption::PLANNED)))
            && pass.log.foreseen.is_empty();
        let progress = match progress {
            Ok(Progress::Released | Progress::Worked(Outcome::Done)) if !pass.log.changes.is_empty() => {
                Err(Error::Interrupted(Interruption::PLANNED))
            }
            progress => progress,
        };
        let ending = self.report(&mut pass, progress).await;
        Finished {
            ending,
            version: pass.object.meta().resource_version.clone().filter(|_| pass.superseded.is_none()),
            empty_search: pass.empty_search,
            log: pass.log,
            subscriptions: pass.subscriptions.into_inner(),
        }
    }

    /// Turns a panic or a timeout into a failure of this object only.
    async fn guarded(&self, pass: &mut Pass<R::Object>) -> Result<Progress> {
        const ATTEMPT: &str = "finish the pass";
        let context = Arc::clone(&pass.context);
        let deadline = context.timing.deadline;
        match tokio::time::timeout(deadline, AssertUnwindSafe(self.work(pass)).catch_unwind()).await {
            Ok(Ok(progress)) => progress,
            Ok(Err(_panic)) => {
                context.metrics.count_panic(&R::Object::kind(&()));
                Err(Failure::new(ATTEMPT, "the controller hit a bug; its log says where").into())
            }
            Err(_) => {
                Err(Failure::new(ATTEMPT, format!("it took longer than {deadline:?} (--reconcile-timeout)"))
                    .into())
            }
        }
    }

    async fn work(&self, pass: &mut Pass<R::Object>) -> Result<Progress> {
        let held = R::FINALIZER.is_some_and(|finalizer| pass.object.has_finalizer(finalizer));
        if pass.is_deleting() && !held {
            return Ok(Progress::Released);
        }
        if !pass.is_plan()
            && let Some(reason) = self.reconciler.postpone_reason(pass).await?
        {
            return Ok(Progress::Held(reason));
        }
        let admission = self.reconciler.admit(pass).await?;
        if !held && matches!(admission, Admission::Active(_) | Admission::Held(_)) {
            pass.save("add the finalizer", Self::edit_finalizer(finalizers::add)).await?;
        }
        match admission {
            Admission::Waiting(reason) => Ok(Progress::NotAdmitted(reason)),
            Admission::Held(reason) | Admission::Skipped(reason) => Ok(Progress::Held(reason)),
            Admission::Active(scope) if pass.is_deleting() => self.release(pass, scope).await,
            Admission::Active(scope) => self.reconciler.apply(pass, scope).await.map(Progress::Worked),
        }
    }

    async fn release(&self, pass: &mut Pass<R::Object>, scope: R::Scope) -> Result<Progress> {
        // A destroy cannot be undone, so confirm the cached object with the API server.
        pass.ensure_current().await?;
        let outcome = self.reconciler.cleanup(pass, scope).await?;
        if outcome != Outcome::Done {
            return Ok(Progress::Worked(outcome));
        }
        pass.ensure_no_pending_intent()?;
        if pass.superseded.is_some() {
            return Err(Error::Stale);
        }
        pass.save("remove the finalizer", Self::edit_finalizer(finalizers::remove)).await?;
        Ok(Progress::Released)
    }

    fn edit_finalizer(edit: fn(&mut ObjectMeta, &str)) -> impl FnOnce(&mut R::Object) {
        move |object| R::FINALIZER.into_iter().for_each(|finalizer| edit(object.meta_mut(), finalizer))
    }

    /// Writes the status, once, if it changed.
    async fn report(&self, pass: &mut Pass<R::Object>, progress: Result<Progress>) -> Ending {
        let (ending, worked) = match progress {
            Ok(Progress::Released) => return Ending::Reached(Outcome::Done),
            Ok(Progress::Held(reason)) => (Ending::Skipped(reason), false),
            Ok(Progress::NotAdmitted(reason)) => (Ending::Reached(Outcome::waiting(reason)), false),
            Ok(Progress::Worked(outcome)) => (Ending::Reached(outcome), true),
            Err(error) => (error.into(), true),
        };
        let result = match &ending {
            Ending::Stale | Ending::Planned => return ending,
            Ending::Reached(Outcome::Waiting { poll: Some(_), .. }) if pass.defers_status => return ending,
            Ending::Skipped(_) => None,
            Ending::Reached(outcome) => Some(Ok(outcome)),
            Ending::Failed(failure) => Some(Err(failure)),
        };
        if let Some(result) = result {
            if worked {
                self.reconciler.summarise(pass, result);
            }
            if worked || pass.status.shows_failure() {
                pass.status.show(result.err());
            }
        }
        match (pass.write_status().await, ending) {
            // If the status already showed this failure, its event has already been sent.
            (Ok(changed), Ending::Failed(failure)) if changed || !pass.status.shows_failure() => {
                pass.log.events.push(failure_event(&failure));
                Ending::Failed(failure)
            }
            (Ok(_), ending) => ending,
            (Err(unsaved), ending) => {
                if let Ending::Failed(failure) = &ending {
                    error!(error = %failure, "the pass failed, and its status could not be saved");
                }
                unsaved.into()
            }
        }
    }

    /// Shows on an object why it cannot be decoded. Its finalizer stays, because its resources cannot be
    /// identified.
    async fn report_undecodable(
        &self,
        context: &Context,
        object: &Undecodable,
        finished: &mut Finished,
    ) -> Result<Failure> {
        let failure = object.failure::<R::Object>();
        let stored: Status<R> = decodable_fields(&object.status);
        let mut status = stored.clone();
        status.show(Some(&failure));
        status.stamp(&stored, object.metadata.generation);
        if let (Some(write), Mode::Live(_)) = (Write::of_status(&stored, &status)?, &context.mode) {
            let kind = ApiResource::erase::<R::Object>(&());
            let reply: Decoded<_> =
                write.send(context, &kind, &object.metadata, Precondition::Unchanged).await?;
            self.cache.refresh(reply.clone());
            finished.log.events.push(failure_event(&failure));
            // The write may have replaced the invalid field. Leaving the version unchanged then requeues the
            // object.
            if let Decoded::Invalid(reply) = reply {
                finished.version.clone_from(&reply.metadata.resource_version);
            }
        } else if !status.shows_failure() {
            finished.log.events.push(failure_event(&failure));
        }
        Ok(failure)
    }
}

pub(super) fn failure_event(failure: &Failure) -> PendingEvent {
    PendingEvent { warning: true, reason: "ReconcileFailed", text: failure.to_string() }
}

/// The fields of a status that can be decoded.
fn decodable_fields<S: Report>(status: &Value) -> S {
    let decodes = |(name, value): &(&String, &Value)| S::deserialize(json!({*name: value})).is_ok();
    let fields = status.as_object().into_iter().flatten().filter(decodes);
    let sound: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    S::deserialize(Value::Object(sound)).unwrap_or_default()
}

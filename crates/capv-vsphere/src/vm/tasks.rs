//! Runs vCenter tasks on a VM, one at a time.
//!
//! A pass waits for a short task itself. Only a clone or a slow task is recorded in `status.taskRef`. After a
//! restart, any other task is found among the VM's recent tasks.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Change, Error, Failure, Permit, Result, has_intent};

use super::{Pass, VmPass, status};
use crate::conditions::{self, PROVISIONED, reason};
use crate::vcenter::{self, Fault, MoRef, Task, TaskState, Vm};

/// The state of the clone task in `status.taskRef`, for an object whose VM has not been found yet.
pub(super) enum EarlierClone {
    None,
    /// The task succeeded, and created this VM.
    Succeeded(MoRef),
    /// The account may not read the task.
    Unreadable(Failure),
    /// vCenter has forgotten the task, and the object has no intent. The Go controller writes no intent.
    Forgotten,
}

impl EarlierClone {
    pub fn result(&self) -> Option<&MoRef> {
        if let Self::Succeeded(vm) = self { Some(vm) } else { None }
    }

    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Forgotten)
    }

    /// Clears `status.taskRef` after a search that found no VM. It fails if the task cannot be read, because
    /// the clone may still be running.
    pub fn clear_task_ref(&self, pass: &mut Pass) -> Result<()> {
        if let Self::Unreadable(failure) = self {
            return Err(failure.clone().into());
        }
        pass.status_mut().task_ref = None;
        Ok(())
    }
}

impl VmPass<'_> {
    /// Waits for the task in `status.taskRef`. A clone task stays there until its VM is recorded.
    pub(super) async fn resume_task(&mut self) -> Result<EarlierClone> {
        let Some(moref) = self.pass.status().task_ref.as_deref().map(MoRef::task) else {
            return Ok(EarlierClone::None);
        };
        let attempt = format!("read task {}", moref.id);
        // Once the VM has been found, its own state shows the effect of a task.
        let awaits_vm = self.bios_uuid().is_none();
        let task = match self.session.task(&moref).await {
            Err(error) if error.is_no_permission() && awaits_vm => {
                return Ok(EarlierClone::Unreadable(failure(attempt, &error)));
            }
            task => unless_hidden(task).attempt(attempt)?,
        };
        match &task {
            Some(task) if !task.has_ended() => return Err(self.wait_for(task)),
            Some(task @ Task { state: TaskState::Succeeded(Some(vm)), .. })
                if awaits_vm && task.is_clone() =>
            {
                return Ok(EarlierClone::Succeeded(vm.clone()));
            }
            None if awaits_vm && !has_intent(self.object) => return Ok(EarlierClone::Forgotten),
            _ => self.pass.status_mut().task_ref = None,
        }
        let Some(task @ Task { state: TaskState::Failed(fault), .. }) = &task else {
            return Ok(EarlierClone::None);
        };
        if task.is_clone() && !fault.leaves_outcome_open() {
            self.pass.clear_intent().await?;
        }
        // A failed clone does not block a deletion.
        if self.pass.is_deleting() && task.is_clone() {
            Ok(EarlierClone::None)
        } else {
            Err(self.report_failed_task(task, fault))
        }
    }

    /// Starts a task on the VM through the gate, and waits for it for one poll interval. `attempt` completes
    /// "failed to …".
    pub(super) async fn run_task(
        &mut self,
        vm: &Vm,
        attempt: &str,
        change: Change,
        start: impl AsyncFnOnce(Permit<'_>) -> vcenter::Result<MoRef>,
    ) -> Result<()> {
        self.ensure_idle(vm).await?;
        let change = change.named(&vm.name).with_id(&vm.moref.id);
        let task = self.pass.change(change, start).await?.attempt(attempt)?;
        self.await_task(&task, attempt).await
    }

    /// Waits for a task for one poll interval. A task that can no longer be read counts as finished, so the
    /// caller must check its effect if that matters.
    pub(super) async fn await_task(&mut self, moref: &MoRef, attempt: &str) -> Result<()> {
        self.pass.status_mut().task_ref = Some(moref.id.clone());
        let task = unless_hidden(self.session.await_task(moref, self.reconciler.waits.poll).await)
            .attempt(attempt)?;
        if let Some(task) = task.as_ref().filter(|task| !task.has_ended()) {
            return Err(self.wait_for(task));
        }
        self.pass.status_mut().task_ref = None;
        match &task {
            Some(task @ Task { state: TaskState::Failed(fault), .. }) => {
                Err(self.report_failed_task(task, fault))
            }
            _ => Ok(()),
        }
    }

    /// Waits for any running task on the VM. It may have been started before a restart, or by somebody else.
    pub(super) async fn ensure_idle(&mut self, vm: &Vm) -> Result<()> {
        if self.is_idle {
            return Ok(());
        }
        for moref in &vm.recent_tasks {
            let task = self.session.task(moref).await.attempt(format!("read task {}", moref.id))?;
            if let Some(task) = task.filter(|task| !task.has_ended()) {
                return Err(self.wait_for(&task));
            }
        }
        self.is_idle = true;
        Ok(())
    }

    /// Returns the error that makes the pass wait for a running task.
    pub(super) fn wait_for(&mut self, task: &Task) -> Error {
        let message = if task.is_clone() {
            self.pass.note_create_in_progress();
            conditions::cloning().message
        } else {
            format!("waiting for vCenter's task {} ({})", task.moref.id, task.description_id)
        };
        self.follow_task(&task.moref);
        let poll = self.reconciler.waits.poll;
        if self.pass.status().conditions.is_true(PROVISIONED) && !self.pass.is_deleting() {
            return Error::polling(message, poll);
        }
        self.wait(
            if task.is_clone() { reason::WAITING_FOR_CLONE } else { reason::POWERING_ON },
            message,
            Some(poll),
        )
    }

    /// Requeues the object as soon as vCenter reports the end of this task.
    pub(super) fn follow_task(&self, task: &MoRef) {
        self.pass.wake_on(self.session.notifier(), task);
        self.session.follow_task(task);
    }

    fn report_failed_task(&mut self, task: &Task, fault: &Fault) -> Error {
        let failure = Failure::new(format!("run the task {}", task.description_id), fault);
        if self.pass.is_deleting() {
            return failure.into();
        }
        let delay = self.reconciler.waits.task_retry;
        let status = self.pass.status_mut();
        status.retry_after = Timestamp::now().checked_add(delay).ok().map(Time);
        status::mark_unprovisioned(status, reason::TASK_FAILED, &failure.to_string());
        // This status must not be lost, because `retryAfter` is what delays the next attempt.
        self.pass.retry_status_on_conflict();
        failure.not_before(delay).into()
    }

    /// Waits until `status.retryAfter`, even if something requeues the object earlier.
    pub(super) fn await_retry(&mut self) -> Result<()> {
        let status = self.pass.status_mut();
        let remaining = status.retry_after.as_ref().map(|at| at.0.duration_since(Timestamp::now()));
        let Some(remaining) = remaining.filter(SignedDuration::is_positive) else {
            status.retry_after = None;
            return Ok(());
        };
        let message =
            status.conditions.get(PROVISIONED).map(|failed| failed.message.clone()).unwrap_or_default();
        Err(self.wait(reason::TASK_FAILED, message, Some(remaining.unsigned_abs())))
    }
}

/// Treats a task that may not be read as gone. The permission to read a task comes from its VM, and ends when
/// the VM is destroyed.
fn unless_hidden(task: vcenter::Result<Option<Task>>) -> vcenter::Result<Option<Task>> {
    match task {
        Err(error) if error.is_no_permission() => Ok(None),
        task => task,
    }
}

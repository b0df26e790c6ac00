//! vCenter's tasks, of which a VM has one at a time.
//!
//! A pass waits for a short task itself. Only a clone, or a task that takes long, is recorded in
//! `status.taskRef`; any other is found again among the VM's recent tasks.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_core::{Change, Failure, Outcome, Permit};

use super::{Flow, Stop, Work, status};
use crate::conditions::{self, PROVISIONED, reason};
use crate::step::VCenterStep;
use crate::vcenter::{self, Fault, MoRef, Task, TaskState, Vm};

impl Work<'_> {
    /// Sees the recorded task to its end. Returns the VM that it made, if it was a clone.
    pub(super) async fn resume_task(&mut self) -> Flow<Option<MoRef>> {
        let Some(moref) = self.pass.status().task_ref.as_deref().map(MoRef::task) else { return Ok(None) };
        // Only vCenter's own "no such task" lets go of it. Any other error keeps the record.
        let task = self.session.task(&moref).await.step(format!("read task {}", moref.id))?;
        if let Some(task) = task.as_ref().filter(|task| !task.has_ended()) {
            return Err(self.wait_for(task));
        }
        self.pass.status_mut().task_ref = None;
        let Some(task) = task else { return Ok(None) };
        match &task.state {
            TaskState::Failed(fault) => {
                if task.is_clone() {
                    self.pass.settle_intent("withdraw the intent to clone", |_| {}).await?;
                }
                // What failed before a deletion does not matter to it.
                if self.pass.is_deleting() && task.is_clone() {
                    Ok(None)
                } else {
                    Err(self.failed(&task, fault))
                }
            }
            TaskState::Succeeded(made) => Ok(made.clone().filter(|_| task.is_clone())),
            TaskState::Queued | TaskState::Running => Ok(None),
        }
    }

    /// Starts a task on the VM through the gate, and waits for it a while. `step` completes "failed to …".
    pub(super) async fn run_task(
        &mut self,
        vm: &Vm,
        step: &str,
        change: Change,
        start: impl AsyncFnOnce(Permit<'_>) -> vcenter::Result<MoRef>,
    ) -> Flow {
        self.ensure_idle(vm).await?;
        let moref = self.pass.change(change, start).await?.step(step)?;
        self.pass.status_mut().task_ref = Some(moref.id.clone());
        let task = self.session.await_task(&moref, self.reconciler.waits.poll).await.step(step)?;
        if let Some(task) = task.as_ref().filter(|task| !task.has_ended()) {
            return Err(self.wait_for(task));
        }
        self.pass.status_mut().task_ref = None;
        match &task {
            Some(task @ Task { state: TaskState::Failed(fault), .. }) => Err(self.failed(task, fault)),
            _ => Ok(()),
        }
    }

    /// Waits for a task that was started before a restart, or by someone else.
    pub(super) async fn ensure_idle(&mut self, vm: &Vm) -> Flow {
        if self.is_idle {
            return Ok(());
        }
        for moref in &vm.recent_tasks {
            let task = self.session.task(moref).await.step(format!("read task {}", moref.id))?;
            if let Some(task) = task.filter(|task| !task.has_ended()) {
                return Err(self.wait_for(&task));
            }
        }
        self.is_idle = true;
        Ok(())
    }

    pub(super) fn wait_for(&mut self, task: &Task) -> Stop {
        let message = if task.is_clone() {
            conditions::cloning().message
        } else {
            format!("waiting for vCenter's task {} ({})", task.moref.id, task.description_id)
        };
        self.follow(&task.moref);
        let poll = self.reconciler.waits.poll;
        if self.pass.status().conditions.is_true(PROVISIONED) && !self.pass.is_deleting() {
            return Stop::Waiting(Outcome::polling(message, poll));
        }
        self.wait(
            if task.is_clone() { reason::WAITING_FOR_CLONE } else { reason::POWERING_ON },
            message,
            Some(poll),
        )
    }

    /// Wakes the object as soon as vCenter announces a change to a task or a VM.
    pub(super) fn follow(&self, object: &MoRef) {
        self.pass.wake_on(self.session.notifier(), object.clone());
        self.session.follow(object);
    }

    fn failed(&mut self, task: &Task, fault: &Fault) -> Stop {
        let failure = Failure::new(format!("run the task {}", task.description_id), fault);
        if self.pass.is_deleting() {
            return failure.into();
        }
        let delay = self.reconciler.waits.task_retry;
        let status = self.pass.status_mut();
        status.retry_after = Timestamp::now().checked_add(delay).ok().map(Time);
        status::mark_unprovisioned(status, reason::TASK_FAILED, &failure.to_string());
        // The record of the failure is what keeps the next attempt from following at once.
        self.pass.record_status();
        failure.not_before(delay).into()
    }

    /// Holds the VM back for a while after a failed task, whatever wakes it.
    pub(super) fn await_retry(&mut self) -> Flow {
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

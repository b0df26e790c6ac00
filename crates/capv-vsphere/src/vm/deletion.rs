//! Powers a VM off and destroys it, and then lets go of what it used.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use keelson_conditions::Condition;
use keelson_core::{Change, Failure, Outcome, has_intent};

use super::lookup::Finding;
use super::{Flow, Stop, Work};
use crate::api::{PowerOff, PowerOffMode};
use crate::step::VCenterStep;
use crate::vcenter::{self, MoRef, PowerState, Vm};

const SOFT_POWER_OFF: &str = "GuestSoftPowerOffSucceeded";
const IN_PROGRESS: &str = "InProgress";

/// What to do about a VM that is running.
#[derive(Debug, PartialEq, Eq)]
enum Shutdown {
    Force,
    AskGuest,
    /// The guest has been asked, and has this much longer at most.
    Wait(Option<Duration>),
    /// The guest cannot be asked, and force is not allowed.
    Stuck,
}

/// `asked` is how long ago the guest was asked to shut down, if it was.
fn decide(power_off: &PowerOff, can_ask: bool, asked: Option<Duration>) -> Shutdown {
    match (power_off.mode(), asked) {
        (PowerOffMode::Hard, _) => Shutdown::Force,
        // Tools stops early in a shutdown, so its state no longer counts once the guest was asked.
        (PowerOffMode::Soft, Some(_)) => Shutdown::Wait(None),
        (PowerOffMode::TrySoft, Some(ago)) if ago < power_off.timeout() => {
            Shutdown::Wait(Some(power_off.timeout().saturating_sub(ago)))
        }
        (_, None) if can_ask => Shutdown::AskGuest,
        (PowerOffMode::Soft, None) => Shutdown::Stuck,
        (PowerOffMode::TrySoft, _) => Shutdown::Force,
    }
}

/// Of each change that a deletion makes.
pub(super) const REASON: &str = "its VSphereVM is being deleted";

impl Work<'_> {
    pub(super) async fn delete(&mut self) -> Flow {
        let cloned = self.resume_task().await?;
        match self.find_for_deletion(cloned).await? {
            Finding::Ours(vm) => {
                self.pass.status_mut().vm_ref = Some(vm.moref.to_string());
                self.destroy(&vm).await?;
                self.pass.settle_intent("withdraw the intent to clone", |_| {}).await?;
            }
            Finding::Absent => self.confirm_gone().await?,
            Finding::Stranger(clash) => {
                self.confirm_gone().await?;
                self.pass.warn("LeftAlone", format!("No VM is destroyed: {clash}"));
            }
        }
        self.delete_node().await?;
        Ok(self.reconciler.claims.release(self.pass).await?)
    }

    /// An object whose datacenter was misspelt from the start has no VM, and must still go away.
    async fn find_for_deletion(&mut self, cloned: Option<MoRef>) -> Flow<Finding> {
        let has_cloned = self.object.spec.bios_uuid.is_some()
            || has_intent(self.object)
            || self.pass.status().clone_mode.is_some();
        match self.datacenter().await {
            Err(vcenter::Error::NotFound { .. } | vcenter::Error::Ambiguous { .. }) if !has_cloned => {
                Ok(Finding::Absent)
            }
            _ => self.find(cloned).await,
        }
    }

    /// An outage of its storage hides a VM from searches, but not from a read by its reference.
    async fn confirm_gone(&mut self) -> Flow {
        self.pass.ensure_settled()?;
        match self.read(self.recorded_vm()).await? {
            // vCenter may name a VM that it cannot read after the path of its files.
            Some(vm) if vm.name == self.name || vm.bios_uuid.is_none() => {
                let cause = format!(
                    "{} was this object's and still exists, but cannot be proved so now; restore its storage, or remove it by hand",
                    vm.moref
                );
                Err(Failure::new("destroy the VM", cause).into())
            }
            _ => Ok(()),
        }
    }

    async fn destroy(&mut self, vm: &Vm) -> Flow {
        match vm.power_state {
            PowerState::On => self.shut_down(vm).await?,
            PowerState::Suspended => self.force_off(vm).await?,
            PowerState::Off => {}
        }
        let conditions = &mut self.pass.status_mut().conditions;
        if conditions.get(SOFT_POWER_OFF).is_some() {
            conditions.set(Condition::yes(SOFT_POWER_OFF, "Succeeded"));
        }
        self.session.unfollow(&vm.moref);
        self.leave_module(vm).await?;
        let (session, change) =
            (self.session, Change::destroy("VM", format!("{} ({})", vm.name, vm.moref.id), REASON));
        self.run_task(vm, "destroy the VM", change, async |permit| session.destroy(permit, &vm.moref).await)
            .await?;
        // A restart of vCenter forgets a task, whether or not it did its work.
        match self.read(Some(vm.moref.clone())).await? {
            Some(_) => Err(Failure::new("destroy the VM", "its task is over, but it still exists").into()),
            None => Ok(()),
        }
    }

    async fn force_off(&mut self, vm: &Vm) -> Flow {
        let (session, change) = (
            self.session,
            Change::update("VM", format!("{}: power it off, to destroy it", vm.name), REASON).destructive(),
        );
        self.run_task(vm, "power off the VM", change, async |permit| {
            session.power_off(permit, &vm.moref).await
        })
        .await
    }

    /// Ends only once the VM is off.
    async fn shut_down(&mut self, vm: &Vm) -> Flow {
        let (session, power_off) = (self.session, &self.object.spec.power_off);
        let request =
            self.pass.status().conditions.get(SOFT_POWER_OFF).filter(|soft| soft.reason == IN_PROGRESS);
        let asked = (request.and_then(|request| request.last_transition_time.as_ref()))
            .map(|since| Timestamp::now().duration_since(since.0).try_into().unwrap_or_default());
        let mut shutdown = decide(power_off, vm.tools_running && vm.guest_can_change_state, asked);
        if shutdown == Shutdown::AskGuest {
            let conditions = &mut self.pass.status_mut().conditions;
            // The guest's time runs from the condition's transition, so an earlier failure must go first.
            if conditions.get(SOFT_POWER_OFF).is_some() {
                conditions.remove(SOFT_POWER_OFF);
                return Err(Stop::Waiting(Outcome::polling(
                    "the guest can be shut down now",
                    Duration::ZERO,
                )));
            }
            let change = Change::update(
                "VM",
                format!("{}: ask its guest to shut down, to destroy it", vm.name),
                REASON,
            )
            .destructive();
            match self
                .pass
                .change(change, async |permit| session.shut_down_guest(permit, &vm.moref).await)
                .await?
            {
                // A guest that hangs can go on being listed with Tools running.
                Err(error) if error.is_fault("ToolsUnavailable") => shutdown = decide(power_off, false, None),
                reply => reply.step("shut down the guest")?,
            }
        }
        let (reason, message, limit) = match shutdown {
            Shutdown::Force => return self.force_off(vm).await,
            Shutdown::AskGuest => {
                (IN_PROGRESS, "waiting for the guest to shut down", Some(power_off.timeout()))
            }
            Shutdown::Wait(limit) => (IN_PROGRESS, "waiting for the guest to shut down", limit),
            Shutdown::Stuck => (
                "Failed",
                "the guest cannot be shut down without VMware Tools; start it, or set powerOffMode to hard",
                None,
            ),
        };
        self.pass.status_mut().conditions.set(Condition::no(SOFT_POWER_OFF, reason, message));
        self.follow(&vm.moref);
        let poll = self.reconciler.waits.soft_power_off;
        Err(Stop::Waiting(Outcome::polling(message, limit.map_or(poll, |limit| limit.min(poll)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mode: PowerOffMode, can_ask: bool, seconds: Option<u64>) -> Shutdown {
        decide(
            &PowerOff { mode: Some(mode), timeout_seconds: None },
            can_ask,
            seconds.map(Duration::from_secs),
        )
    }

    #[test]
    fn try_soft_gives_the_guest_five_minutes_by_default() {
        assert_eq!(after(PowerOffMode::TrySoft, true, None), Shutdown::AskGuest);
        assert_eq!(
            after(PowerOffMode::TrySoft, false, Some(299)),
            Shutdown::Wait(Some(Duration::from_secs(1)))
        );
        assert_eq!(after(PowerOffMode::TrySoft, true, Some(300)), Shutdown::Force);
        assert_eq!(after(PowerOffMode::TrySoft, false, None), Shutdown::Force);
    }

    #[test]
    fn soft_never_forces_and_hard_never_waits() {
        assert_eq!(after(PowerOffMode::Soft, false, None), Shutdown::Stuck);
        assert_eq!(after(PowerOffMode::Soft, true, Some(86_400)), Shutdown::Wait(None));
        assert_eq!(after(PowerOffMode::Hard, true, Some(1)), Shutdown::Force);
        assert_eq!(decide(&PowerOff::default(), true, None), Shutdown::Force);
    }
}

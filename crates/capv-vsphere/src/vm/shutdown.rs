//! Powers a VM off according to its `powerOffMode`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use keelson_conditions::Condition;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Error, Result};

use super::{DELETION_REASON, VmPass};
use crate::api::{PowerOff, PowerOffMode};
use crate::vcenter::{PowerState, Vm};

const SOFT_POWER_OFF: &str = "GuestSoftPowerOffSucceeded";
const IN_PROGRESS: &str = "InProgress";

/// What to do about a VM that is running.
#[derive(Debug, PartialEq, Eq)]
enum Shutdown {
    Force,
    AskGuest,
    /// The guest has been asked to shut down. This is the time that it has left, if there is a timeout.
    Wait(Option<Duration>),
    /// The guest cannot be asked, and force is not allowed.
    Stuck,
}

/// `asked` is how long ago the guest was asked to shut down, if it was.
fn decide(power_off: &PowerOff, can_ask: bool, asked: Option<Duration>) -> Shutdown {
    match (power_off.mode(), asked) {
        (PowerOffMode::Hard, _) => Shutdown::Force,
        // VMware Tools stops early in a shutdown, so its state is ignored once the guest has been asked.
        (PowerOffMode::Soft, Some(_)) => Shutdown::Wait(None),
        (PowerOffMode::TrySoft, Some(ago)) if ago < power_off.timeout() => {
            Shutdown::Wait(Some(power_off.timeout().saturating_sub(ago)))
        }
        (_, None) if can_ask => Shutdown::AskGuest,
        (PowerOffMode::Soft, None) => Shutdown::Stuck,
        (PowerOffMode::TrySoft, _) => Shutdown::Force,
    }
}

impl VmPass<'_> {
    /// Returns `Ok` only once the VM is off.
    pub(super) async fn power_off(&mut self, vm: &Vm) -> Result<()> {
        match vm.power_state {
            PowerState::On => self.shut_down(vm).await?,
            PowerState::Suspended => self.force_off(vm).await?,
            PowerState::Off => {}
        }
        let conditions = &mut self.pass.status_mut().conditions;
        if conditions.get(SOFT_POWER_OFF).is_some() {
            conditions.set(Condition::yes(SOFT_POWER_OFF, "Succeeded"));
        }
        Ok(())
    }

    async fn force_off(&mut self, vm: &Vm) -> Result<()> {
        let (session, change) = (
            self.session,
            Change::update("VM", format!("{}: power it off, to destroy it", vm.name), DELETION_REASON)
                .with_field("powerState", "poweredOn", "poweredOff")
                .destructive(),
        );
        self.run_task(vm, "power off the VM", change, async |permit| {
            session.power_off(permit, &vm.moref).await
        })
        .await
    }

    async fn shut_down(&mut self, vm: &Vm) -> Result<()> {
        let (session, power_off) = (self.session, &self.object.spec.power_off);
        let request =
            self.pass.status().conditions.get(SOFT_POWER_OFF).filter(|soft| soft.reason == IN_PROGRESS);
        let asked = (request.and_then(|request| request.last_transition_time.as_ref()))
            .map(|since| Timestamp::now().duration_since(since.0).try_into().unwrap_or_default());
        let mut shutdown = decide(power_off, vm.tools_running && vm.guest_can_change_state, asked);
        if shutdown == Shutdown::AskGuest {
            let conditions = &mut self.pass.status_mut().conditions;
            // The timeout counts from the condition's last transition, so an earlier `Failed` must be removed
            // first.
            if conditions.get(SOFT_POWER_OFF).is_some() {
                conditions.remove(SOFT_POWER_OFF);
                return Err(Error::polling("the guest can be shut down now", Duration::ZERO));
            }
            let change = Change::update(
                "VM",
                format!("{}: ask its guest to shut down, to destroy it", vm.name),
                DELETION_REASON,
            )
            .named(&vm.name)
            .with_id(&vm.moref.id)
            .destructive();
            match self
                .pass
                .change(change, async |permit| session.shut_down_guest(permit, &vm.moref).await)
                .await?
            {
                // vCenter can report that Tools is running in a guest that hangs.
                Err(error) if error.is_fault("ToolsUnavailable") => shutdown = decide(power_off, false, None),
                reply => reply.attempt("shut down the guest")?,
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
        self.follow_vm(&vm.moref);
        self.remember(vm);
        let poll = self.reconciler.waits.soft_power_off;
        Err(Error::polling(message, limit.map_or(poll, |limit| limit.min(poll))))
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

//! Follows a device through its states.

use std::time::Duration;

use keelson_conditions::Condition;
use keelson_core::values::duration;
use keelson_core::{Failure, Outcome, Result};

use super::status::{self, Fatal, INSTANCE_READY, reason};
use super::{Family, MachineReconciler, Pass};
use crate::api::{PacketMachineSpec, set};
use crate::metal::Device;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Intervals {
    /// How often a device is read while it provisions, reinstalls or changes power state
    #[arg(long = "provisioning-poll-interval", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub provisioning: Duration,
    /// How often a device is read while it is off, or in an unknown state
    #[arg(long = "stopped-poll-interval", default_value = "60s", value_parser = duration, value_name = "DURATION")]
    pub stopped: Duration,
    /// Shortest delay after a BGP session or an elastic IP could not be set up
    #[arg(long = "network-retry-interval", default_value = "20s", value_parser = duration, value_name = "DURATION")]
    pub network_retry: Duration,
}

enum Health {
    Active,
    /// It may yet become active. The condition says why it is not, the duration when to look again.
    Unready(Condition, Duration),
    Dead(Fatal),
}

fn judge(device: &Device, intervals: Intervals) -> Health {
    let Device { id, state, .. } = device;
    let unready = |reason, poll| {
        Health::Unready(Condition::no(INSTANCE_READY, reason, format!("device {id} is {state}")), poll)
    };
    match state.as_str() {
        "active" => Health::Active,
        "powering_on" | "powering_off" | "reinstalling" => unready(reason::NOT_READY, intervals.provisioning),
        "inactive" => unready(reason::STOPPED, intervals.stopped),
        "failed" => Health::Dead(Fatal::provisioning(id, "its state is failed")),
        _ if device.is_pending() => unready(reason::PROVISION_STARTED, intervals.provisioning),
        _ if device.is_leaving() => {
            let failure = Failure::new(
                format!("keep device {id}"),
                format!("someone has deleted it, and it is {state}"),
            );
            Health::Dead(Fatal::update(reason::TERMINATED, failure))
        }
        _ => {
            let message = format!("device {id} is in the unknown state {state:?}");
            Health::Unready(Condition::unknown(INSTANCE_READY, reason::NOT_READY, message), intervals.stopped)
        }
    }
}

impl MachineReconciler {
    pub(super) async fn follow(&self, pass: &mut Pass, family: &Family, device: Device) -> Result<Outcome> {
        status::describe(pass.status_mut(), &device);
        let outcome = match judge(&device, self.intervals) {
            Health::Dead(fatal) => return Err(status::fail(pass.status_mut(), fatal).into()),
            Health::Unready(condition, poll) => {
                let outcome = Outcome::polling(&condition.message, poll);
                status::mark(pass.status_mut(), condition);
                // The boot script reads its BGP peers, so the session cannot wait for `active`.
                self.ensure_bgp_session(pass, family, &device).await?;
                outcome
            }
            Health::Active => {
                self.ensure_bgp_session(pass, family, &device).await?;
                self.ensure_control_plane_address(pass, family, &device).await?;
                status::mark_ready(pass.status_mut());
                Outcome::Done
            }
        };
        check_location(&pass.object().spec, &device)?;
        Ok(outcome)
    }
}

/// A device cannot be moved, so a spec that names another place is only reported.
fn check_location(spec: &PacketMachineSpec, device: &Device) -> Result<(), Failure> {
    for (field, wanted, actual) in
        [("facility", &spec.facility, &device.facility), ("metro", &spec.metro, &device.metro)]
    {
        if let (Some(wanted), Some(actual)) = (set(wanted.as_ref()), set(actual.code.as_ref()))
            && !wanted.eq_ignore_ascii_case(actual)
        {
            let cause = format!(
                "spec.{field} is {wanted}, but the device is in {actual}; correct the spec, or replace the machine"
            );
            return Err(Failure::new("confirm the device's location", cause));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn device(mut fields: Value) -> Device {
        fields["id"] = json!("0a1b2c3d-0000-4000-8000-000000000001");
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn only_failure_and_deletion_are_final() {
        let seconds = Duration::from_secs;
        let intervals =
            Intervals { provisioning: seconds(10), stopped: seconds(60), network_retry: seconds(20) };
        let cases: [(&[&str], &str); 7] = [
            (&["active"], "active"),
            (&["new", "queued", "provisioning"], "False InstanceProvisionStarted 10s"),
            (&["powering_on", "powering_off", "reinstalling"], "False InstanceNotReady 10s"),
            (&["inactive"], "False InstanceStopped 60s"),
            (&["hibernating", ""], "Unknown InstanceNotReady 60s"),
            (&["failed"], "dead InstanceProvisionFailed"),
            (&["deprovisioning", "deleted"], "dead InstanceTerminated"),
        ];
        for (states, expected) in cases {
            for state in states {
                let verdict = match judge(&device(json!({"state": state})), intervals) {
                    Health::Active => "active".into(),
                    Health::Unready(condition, poll) => {
                        format!("{} {} {poll:?}", condition.status, condition.reason)
                    }
                    Health::Dead(fatal) => format!("dead {}", fatal.reason),
                };
                assert_eq!(verdict, expected, "{state}");
            }
        }
    }

    #[test]
    fn only_a_place_that_both_sides_name_can_differ() {
        let spec = PacketMachineSpec { metro: Some("DA".into()), ..PacketMachineSpec::default() };
        let check = |fields| check_location(&spec, &device(fields)).map_err(|failure| failure.to_string());
        assert_eq!(check(json!({"metro": {"code": "da"}, "facility": {"code": "da11"}})), Ok(()));
        assert_eq!(check(json!({"metro": {"href": "/metros/1"}})), Ok(()));
        assert!(
            check(json!({"metro": {"code": "sv"}}))
                .unwrap_err()
                .contains("spec.metro is DA, but the device is in sv")
        );
    }
}

//! Maps the state of a device to the machine's conditions and to the next poll.

use std::time::Duration;

use keelson_capi_types::contract;
use keelson_conditions::Condition;
use keelson_core::values::duration;
use keelson_core::{Failure, Outcome, Result};

use super::status::{self, INSTANCE_READY, TerminalFailure, reason};
use super::{AllRelated, MachineReconciler, Pass, request};
use crate::api::{PacketClusterSpec, PacketMachineSpec, non_blank_field};
use crate::metal::{Device, Location};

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
    /// The device may still become active. The fields are the condition to set and the delay before the next
    /// poll.
    Unready(Condition, Duration),
    Dead(TerminalFailure),
}

fn assess(device: &Device, intervals: Intervals) -> Health {
    let Device { id, state, .. } = device;
    let unready = |reason, poll| {
        Health::Unready(Condition::no(INSTANCE_READY, reason, format!("device {id} is {state}")), poll)
    };
    match state.as_str() {
        "active" => Health::Active,
        "powering_on" | "powering_off" | "reinstalling" => unready(reason::NOT_READY, intervals.provisioning),
        "inactive" => unready(reason::STOPPED, intervals.stopped),
        "failed" => Health::Dead(TerminalFailure::provisioning(id, "its state is failed")),
        _ if device.is_pending() => unready(reason::PROVISION_STARTED, intervals.provisioning),
        _ if device.is_deleted() => {
            let failure = Failure::new(
                format!("keep device {id}"),
                format!("someone has deleted it, and it is {state}"),
            );
            Health::Dead(TerminalFailure::update(reason::TERMINATED, failure))
        }
        _ => {
            let message = format!("device {id} is in the unknown state {state:?}");
            Health::Unready(Condition::unknown(INSTANCE_READY, reason::NOT_READY, message), intervals.stopped)
        }
    }
}

impl MachineReconciler {
    pub(super) async fn reconcile_device(
        &self,
        pass: &mut Pass,
        related: &AllRelated,
        device: Device,
    ) -> Result<Outcome> {
        status::copy_from_device(pass.status_mut(), &device);
        let outcome = match assess(&device, self.intervals) {
            Health::Dead(terminal) => return Err(status::fail(pass.status_mut(), terminal).into()),
            Health::Unready(condition, poll) => {
                let outcome = Outcome::polling(&condition.message, poll);
                status::set_instance_condition(pass.status_mut(), condition);
                // The boot script reads its BGP peers, so the session must exist before the device is
                // `active`.
                self.ensure_bgp_session(pass, related, &device).await?;
                outcome
            }
            Health::Active => {
                self.ensure_bgp_session(pass, related, &device).await?;
                self.ensure_control_plane_address(pass, related, &device).await?;
                status::mark_ready(pass.status_mut());
                Outcome::Done
            }
        };
        check_location(&pass.object().spec, &device)?;
        let unapplied = unapplied(&pass.object().spec, &related.packet_cluster.spec, &device);
        contract::note_unapplied(&mut pass.status_mut().conditions, &unapplied);
        Ok(outcome)
    }
}

/// How the device differs from one that would be created now. Others may add tags, so only missing ones count.
fn unapplied(spec: &PacketMachineSpec, cluster: &PacketClusterSpec, device: &Device) -> Vec<String> {
    let missing = request::users_tags(spec).filter(|tag| !device.tags.contains(tag));
    let tags = missing
        .map(|tag| format!("the device lacks the tag {tag:?}, so add it by hand or replace the machine"));
    let location = request::location(spec, cluster).and_then(|wanted| {
        let actual = match &wanted {
            Location::Metro(code) => device.metro.other_than(code),
            Location::Facility([code]) => device.facility.other_than(code).filter(|_| code != "any"),
        }?;
        Some(format!("the PacketCluster names the {wanted}, but the device stays in {actual}"))
    });
    tags.chain(location).collect()
}

/// A device cannot be moved. If the spec names a different location, that is only reported.
fn check_location(spec: &PacketMachineSpec, device: &Device) -> Result<(), Failure> {
    for (field, wanted, actual) in
        [("facility", &spec.facility, &device.facility), ("metro", &spec.metro, &device.metro)]
    {
        if let Some(wanted) = non_blank_field(wanted.as_ref())
            && let Some(actual) = actual.other_than(wanted)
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
                let verdict = match assess(&device(json!({"state": state})), intervals) {
                    Health::Active => "active".into(),
                    Health::Unready(condition, poll) => {
                        format!("{} {} {poll:?}", condition.status, condition.reason)
                    }
                    Health::Dead(terminal) => format!("dead {}", terminal.reason),
                };
                assert_eq!(verdict, expected, "{state}");
            }
        }
    }

    #[test]
    fn the_location_is_compared_only_if_both_the_spec_and_the_device_have_one() {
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

//! The status of a PacketMachine.

use std::fmt::Display;

use keelson_capi_types::contract::READY;
use keelson_capi_types::{Initialization, MachineAddress};
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use crate::api::PacketMachineStatus;
use crate::metal::{Device, Id};

pub const INSTANCE_READY: &str = "InstanceReady";

/// Why `InstanceReady`, and with it `Ready`, is not true.
pub mod reason {
    pub const WAITING_FOR_CLUSTER: &str = "WaitingForClusterInfrastructure";
    pub const WAITING_FOR_BOOTSTRAP: &str = "WaitingForBootstrapData";
    pub const PROVISION_STARTED: &str = "InstanceProvisionStarted";
    pub const PROVISION_FAILED: &str = "InstanceProvisionFailed";
    pub const NOT_FOUND: &str = "InstanceNotFound";
    pub const NOT_READY: &str = "InstanceNotReady";
    pub const STOPPED: &str = "InstanceStopped";
    pub const TERMINATED: &str = "InstanceTerminated";
    pub const CLAIMED: &str = "InstanceClaimed";
    pub const DELETING: &str = "Deleting";
}

/// Why a machine has failed for good.
pub struct Fatal {
    /// The value of `failureReason`.
    kind: &'static str,
    pub reason: &'static str,
    message: String,
    failure: Failure,
}

impl Fatal {
    /// No device can be created.
    pub fn create(failure: Failure) -> Self {
        Self { kind: "CreateError", ..Self::update(reason::PROVISION_FAILED, failure) }
    }

    /// The device is lost.
    pub fn update(reason: &'static str, failure: Failure) -> Self {
        Self { kind: "UpdateError", reason, message: failure.to_string(), failure }
    }

    /// The device was created, but Equinix Metal could not set it up.
    pub fn provisioning(device: &Id, cause: impl Display) -> Self {
        let message = format!("device failed to provision: {device}: {cause}");
        Self {
            message,
            ..Self::update(
                reason::PROVISION_FAILED,
                Failure::new(format!("provision device {device}"), cause),
            )
        }
    }
}

/// Copies the device's state and addresses.
pub fn describe(status: &mut PacketMachineStatus, device: &Device) {
    status.instance_status = Some(device.state.clone()).filter(|state| !state.is_empty());
    let addresses = device.ip_addresses.iter().filter(|ip| !ip.address.is_empty()).map(|ip| {
        if ip.public {
            MachineAddress::external_ip(&ip.address)
        } else {
            MachineAddress::internal_ip(&ip.address)
        }
    });
    status.addresses = addresses.take(MachineAddress::MAX_COUNT).collect();
}

/// Sets `InstanceReady`, and all that follows from it.
pub fn mark(status: &mut PacketMachineStatus, instance: Condition) {
    // The Go controller's `ready` counts too, so a takeover never looks like a step back.
    if instance.is_true() || status.ready == Some(true) {
        status.initialization = Some(Initialization::PROVISIONED);
    }
    status.ready = Some(instance.is_true());
    status.conditions.set(instance.mirrored_as(READY));
    status.conditions.set(instance);
}

pub fn mark_ready(status: &mut PacketMachineStatus) {
    mark(status, Condition::yes(INSTANCE_READY, READY));
}

pub fn mark_unready(status: &mut PacketMachineStatus, reason: &str, message: impl Into<String>) {
    mark(status, Condition::no(INSTANCE_READY, reason, message));
}

/// Says what is missing, unless the device runs: its health does not depend on objects here.
pub fn wait_for_cluster(status: &mut PacketMachineStatus, missing: &str) {
    if status.ready != Some(true) {
        mark_unready(status, reason::WAITING_FOR_CLUSTER, missing);
    }
}

/// Fails the machine for good, and returns the failure for the pass to end with.
pub fn fail(status: &mut PacketMachineStatus, fatal: Fatal) -> Failure {
    mark_unready(status, fatal.reason, &fatal.message);
    status.failure_reason = Some(fatal.kind.into());
    status.failure_message = Some(fatal.message);
    fatal.failure.permanent()
}

/// The message of a machine that has failed for good, which is kept unready. The Go controller left
/// `ready` true on such machines.
pub fn keep_failed(status: &mut PacketMachineStatus) -> Option<String> {
    let message = status.failure_message.clone().or_else(|| status.failure_reason.clone())?;
    let known = status
        .conditions
        .get(INSTANCE_READY)
        .filter(|instance| !instance.is_true() && !instance.reason.is_empty());
    let reason = known.map_or(reason::PROVISION_FAILED.into(), |instance| instance.reason.clone());
    mark_unready(status, &reason, &message);
    Some(message)
}

/// Whether the Go controller said that it would create a device, or had tried to. Only it writes a severity.
pub fn shows_create_by_go(status: &PacketMachineStatus) -> bool {
    status.conditions.get(INSTANCE_READY).is_some_and(|instance| {
        instance.severity.is_some()
            && [reason::PROVISION_STARTED, reason::PROVISION_FAILED].contains(&instance.reason.as_str())
    })
}

/// Fills in `InstanceReady` if the pass ended before it could judge the device.
pub fn summarise(status: &mut PacketMachineStatus, is_deleting: bool, result: Result<&Outcome, &Failure>) {
    let (reason, message) = match result {
        Ok(Outcome::Done) => return,
        Ok(Outcome::Waiting { reason, .. }) => (reason::PROVISION_STARTED, reason.clone()),
        Err(failure) => (reason::NOT_READY, failure.to_string()),
    };
    if is_deleting {
        mark_unready(status, reason::DELETING, message);
    } else if result.err().and_then(Failure::reason) == Some(reason::CLAIMED) {
        mark_unready(status, reason::CLAIMED, message);
    } else if status.conditions.get(INSTANCE_READY).is_some_and(Condition::is_fresh)
        || keep_failed(status).is_some()
    {
        // What is known of the device stands.
    } else if status.ready == Some(true) {
        // Core acts on `Ready`. An error of the API says nothing of the device, and shows in `Synced`.
        mark_ready(status);
    } else {
        mark_unready(status, reason, message);
    }
}

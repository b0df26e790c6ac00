//! The status of a PacketMachine.

use std::fmt::Display;

use keelson_capi_types::contract::READY;
use keelson_capi_types::{Initialization, MachineAddress};
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use crate::api::PacketMachineStatus;
use crate::metal::{Device, Id};

pub const INSTANCE_READY: &str = "InstanceReady";

/// The reasons for an `InstanceReady` condition that is not true. `Ready` mirrors them.
pub mod reason {
    pub const WAITING_FOR_CLUSTER: &str = "WaitingForClusterInfrastructure";
    pub const WAITING_FOR_BOOTSTRAP: &str = "WaitingForBootstrapData";
    pub const PROVISION_STARTED: &str = "InstanceProvisionStarted";
    pub const PROVISION_FAILED: &str = "InstanceProvisionFailed";
    pub const NOT_FOUND: &str = "InstanceNotFound";
    pub const NOT_READY: &str = "InstanceNotReady";
    pub const STOPPED: &str = "InstanceStopped";
    pub const TERMINATED: &str = "InstanceTerminated";
    pub const CLAIMED: &str = keelson_capi_types::INSTANCE_CLAIMED;
    pub const DELETING: &str = "Deleting";
}

/// A failure after which the machine must be replaced.
pub struct TerminalFailure {
    /// The value of `failureReason`.
    kind: &'static str,
    pub reason: &'static str,
    message: String,
    failure: Failure,
}

impl TerminalFailure {
    /// The failure for a device that can never be created.
    pub fn create(failure: Failure) -> Self {
        Self { kind: "CreateError", ..Self::update(reason::PROVISION_FAILED, failure) }
    }

    /// The failure for a device that has been lost.
    pub fn update(reason: &'static str, failure: Failure) -> Self {
        Self { kind: "UpdateError", reason, message: failure.to_string(), failure }
    }

    /// The failure for a device that Equinix Metal created but could not provision.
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

/// Copies the device's state and addresses into the status.
pub fn copy_from_device(status: &mut PacketMachineStatus, device: &Device) {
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

/// Sets `InstanceReady`, and the fields and conditions that depend on it.
pub fn set_instance_condition(status: &mut PacketMachineStatus, instance: Condition) {
    // A `ready` that the Go controller wrote counts too, so that a machine never looks unprovisioned after a
    // takeover.
    if instance.is_true() || status.ready == Some(true) {
        status.initialization = Some(Initialization::PROVISIONED);
    }
    status.ready = Some(instance.is_true());
    status.conditions.set(instance.mirrored_as(READY));
    status.conditions.set(instance);
}

pub fn mark_ready(status: &mut PacketMachineStatus) {
    set_instance_condition(status, Condition::yes(INSTANCE_READY, READY));
}

pub fn mark_unready(status: &mut PacketMachineStatus, reason: &str, message: impl Into<String>) {
    set_instance_condition(status, Condition::no(INSTANCE_READY, reason, message));
}

/// Reports a missing Cluster or PacketCluster. A ready machine stays ready, because its device runs without
/// those objects.
pub fn wait_for_cluster(status: &mut PacketMachineStatus, missing: &str) {
    if status.ready != Some(true) {
        mark_unready(status, reason::WAITING_FOR_CLUSTER, missing);
    }
}

/// Marks the machine as permanently failed, and returns the failure that ends the pass.
pub fn fail(status: &mut PacketMachineStatus, terminal: TerminalFailure) -> Failure {
    mark_unready(status, terminal.reason, &terminal.message);
    status.failure_reason = Some(terminal.kind.into());
    status.failure_message = Some(terminal.message);
    terminal.failure.permanent()
}

/// If the machine has failed permanently, marks it unready and returns its failure message. The Go controller
/// left `ready` true on such machines.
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

/// Whether the status shows that the Go controller started or attempted a create. Only the Go controller sets
/// a severity.
pub fn shows_create_by_go(status: &PacketMachineStatus) -> bool {
    status.conditions.get(INSTANCE_READY).is_some_and(|instance| {
        instance.severity.is_some()
            && [reason::PROVISION_STARTED, reason::PROVISION_FAILED].contains(&instance.reason.as_str())
    })
}

/// Sets `InstanceReady` if the pass ended before it could assess the device.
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
        // Keep the condition that was derived from the device.
    } else if status.ready == Some(true) {
        // Cluster API acts on `Ready`. An API error says nothing about the device, so it appears only in
        // `Synced`.
        mark_ready(status);
    } else {
        mark_unready(status, reason, message);
    }
}

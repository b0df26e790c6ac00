//! The status of a VSphereMachine. Most of it mirrors the status of its VSphereVM.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_capi_types::{Initialization, MachineAddress, contract};
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome, Result, SYNCED};
use kube::ResourceExt;

use super::{Pass, desired};
use crate::api::{VSphereMachine, VSphereMachineStatus, VSphereVM, VSphereVMSpec, VSphereVMStatus};
use crate::conditions::{self, DELETING, PROVISIONED, reason};
use crate::vm::{RECORD, VmRecord};

pub const WAITING_FOR_CLUSTER: &str = "WaitingForClusterInfrastructureReady";
pub const WAITING_FOR_CONTROL_PLANE: &str = "WaitingForControlPlaneInitialized";
pub const WAITING_FOR_BOOTSTRAP_DATA: &str = "WaitingForBootstrapData";

/// The schema allows 128 addresses, and one of them is the VM's name.
const MAX_IP_ADDRESSES: usize = 127;

/// Sets `VirtualMachineProvisioned` and `Ready`, and returns the matching outcome of the pass.
fn set_condition(status: &mut VSphereMachineStatus, provisioned: Condition) -> Outcome {
    let outcome = if provisioned.is_true() { Outcome::Done } else { Outcome::waiting(&provisioned.message) };
    status.conditions.set(provisioned);
    conditions::summarise(&mut status.conditions, &[PROVISIONED], &[]);
    outcome
}

/// Shows what the machine is waiting for. A provisioned machine stays provisioned, because a running VM does
/// not depend on the objects in this cluster.
pub fn set_waiting(status: &mut VSphereMachineStatus, reason: &str, message: &str) {
    if !status.conditions.is_true(PROVISIONED) {
        set_condition(status, Condition::no(PROVISIONED, reason, message));
    }
}

/// Whether nothing on the machine says that it has ever had a VSphereVM.
pub fn awaits_first_vm(machine: &VSphereMachine) -> bool {
    let before_vm = [WAITING_FOR_CLUSTER, WAITING_FOR_CONTROL_PLANE, WAITING_FOR_BOOTSTRAP_DATA];
    let provisioned = machine.status.as_ref().and_then(|status| status.conditions.get(PROVISIONED));
    machine.spec.provider_id.is_none() && provisioned.is_none_or(|it| before_vm.contains(&it.reason.as_str()))
}

pub fn set_cloning(status: &mut VSphereMachineStatus) -> Outcome {
    set_condition(status, conditions::cloning())
}

/// Why the machine has failed permanently. Only old releases of the Go controller record such a failure.
pub fn terminal_failure(status: &VSphereMachineStatus) -> Option<String> {
    status.deprecated.as_ref()?.v1beta1.as_ref()?.failure()
}

pub fn set_failed(status: &mut VSphereMachineStatus, failure: &str) -> Outcome {
    set_condition(
        status,
        Condition::no(PROVISIONED, reason::NOT_PROVISIONED, format!("it has failed permanently: {failure}")),
    )
}

/// Mirrors the status of the VSphereVM. Once that is ready, its record and the provider ID are stored too.
pub async fn mirror(pass: &mut Pass, vm: &VSphereVM, progress_delay: Duration) -> Result<Outcome> {
    let reported = vm.status.clone().unwrap_or_default();
    if let Some(old) = reported.deprecated.as_ref().and_then(|deprecated| deprecated.v1beta1.as_ref())
        && let Some(failure) = old.failure()
    {
        let own = pass.status_mut().deprecated.get_or_insert_default().v1beta1.get_or_insert_default();
        own.failure_reason.clone_from(&old.failure_reason);
        own.failure_message.clone_from(&old.failure_message);
        return Ok(set_failed(pass.status_mut(), &failure));
    }
    if reported.ready == Some(true) {
        let provider_id = desired::provider_id(vm.spec.bios_uuid.as_deref().unwrap_or_default())?;
        // The VSphereVM controller reports an unreadable record.
        let record = VmRecord::of(&vm.metadata).ok().filter(|record| record.reference.is_some());
        pass.save("record the provider ID", |object| {
            if let Some(record) = &record {
                RECORD.write(&mut object.metadata, record);
            }
            // The provider ID must equal the Node's, so keep an existing one that differs only in case.
            if !object.spec.provider_id.as_ref().is_some_and(|known| known.eq_ignore_ascii_case(&provider_id))
            {
                object.spec.provider_id = Some(provider_id);
            }
        })
        .await?;
        publish_ready_vm(pass.status_mut(), &reported, vm.name_any());
    }
    let provisioned = provisioned(&reported);
    // Most VMs leave these states within seconds, and mirroring each would cost a write.
    let is_intermediate =
        [reason::POWERING_ON, reason::WAITING_FOR_IP_ALLOCATION].contains(&&*provisioned.reason);
    if let Some(remaining) =
        progress_delay.checked_sub(age(vm)).filter(|_| is_intermediate && reported.ready != Some(true))
    {
        set_cloning(pass.status_mut());
        return Ok(Outcome::polling(provisioned.message, remaining));
    }
    Ok(set_condition(pass.status_mut(), provisioned))
}

/// Shows what the VM cannot take on, because it is set only by the clone.
pub fn report_unapplied(status: &mut VSphereMachineStatus, vm: &VSphereVM, wanted: &VSphereVMSpec) {
    let of_vm = vm.status.as_ref().and_then(|status| status.conditions.get(contract::SPEC_APPLIED));
    let mut differences = Vec::from_iter(of_vm.map(|condition| condition.message.clone()));
    if let (Some(server), Some(wanted)) = (&vm.spec.clone.server, &wanted.clone.server)
        && server != wanted
    {
        differences
            .push(format!("the VM is still reached at {server}, and only a new one would be at {wanted}"));
    }
    contract::note_unapplied(&mut status.conditions, &differences);
}

fn age(vm: &VSphereVM) -> Duration {
    let age = vm.creation_timestamp().map(|created| Timestamp::now().duration_since(created.0));
    age.map_or(Duration::MAX, SignedDuration::unsigned_abs)
}

fn provisioned(vm: &VSphereVMStatus) -> Condition {
    match vm.conditions.get(PROVISIONED) {
        Some(known) => known.mirrored_as(PROVISIONED),
        None if vm.ready == Some(true) => conditions::provisioned(),
        None => match vm.conditions.get(SYNCED).filter(|synced| !synced.is_true()) {
            Some(failed) => Condition::no(PROVISIONED, reason::NOT_PROVISIONED, &failed.message),
            None => conditions::cloning(),
        },
    }
}

fn publish_ready_vm(status: &mut VSphereMachineStatus, vm: &VSphereVMStatus, name: String) {
    let ips = vm.addresses.iter().take(MAX_IP_ADDRESSES).map(MachineAddress::external_ip);
    status.addresses = ips.chain([MachineAddress::internal_dns(name)]).collect();
    status.network.clone_from(&vm.network);
    status.initialization = Some(Initialization::PROVISIONED);
}

/// What the deletion waits for.
pub fn deletion_progress(vm: &VSphereVM) -> String {
    let waiting = format!("waiting for VSphereVM {} to be deleted", vm.name_any());
    let reported = vm.status.as_ref().and_then(|status| status.conditions.get(PROVISIONED));
    match reported.filter(|reported| reported.reason == DELETING) {
        Some(reported) => format!("{waiting}: {}", reported.message),
        None => waiting,
    }
}

/// Sets the condition during a deletion, or if the pass failed before it could mirror the VSphereVM.
pub fn summarise(status: &mut VSphereMachineStatus, is_deleting: bool, result: Result<&Outcome, &Failure>) {
    let known = status.conditions.get(PROVISIONED);
    let provisioned = match result {
        Ok(Outcome::Waiting { reason, .. }) if is_deleting => Condition::no(PROVISIONED, DELETING, reason),
        Err(failure) if is_deleting => Condition::no(PROVISIONED, DELETING, failure.to_string()),
        Err(failure) if !known.is_some_and(|known| known.is_true() || known.is_fresh()) => {
            Condition::no(PROVISIONED, reason::NOT_PROVISIONED, failure.to_string())
        }
        _ => return,
    };
    set_condition(status, provisioned);
}

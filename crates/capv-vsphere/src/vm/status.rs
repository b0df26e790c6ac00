//! The conditions of a VSphereVM.

use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use super::ip_claims::FULFILLED;
use crate::api::VSphereVMStatus;
use crate::conditions::{self, DELETING, PROVISIONED, VCENTER_AVAILABLE, reason};

pub fn mark_unprovisioned(status: &mut VSphereVMStatus, reason: &str, message: &str) {
    status.conditions.set(Condition::no(PROVISIONED, reason, message));
}

/// Shows and returns the reason if the VM has failed permanently. Only old releases of the Go controller
/// record such a failure.
pub fn report_terminal_failure(status: &mut VSphereVMStatus) -> Option<String> {
    let failure = status.deprecated.as_ref()?.v1beta1.as_ref()?.failure()?;
    let message = format!("it has failed permanently: {failure}");
    mark_unprovisioned(status, reason::NOT_PROVISIONED, &message);
    summarise_ready(status);
    Some(message)
}

pub fn summarise(status: &mut VSphereVMStatus, is_deleting: bool, result: Result<&Outcome, &Failure>) {
    let known = status.conditions.get(PROVISIONED);
    let (is_provisioned, is_fresh) =
        (known.is_some_and(Condition::is_true), known.is_some_and(Condition::is_fresh));
    let has_failed_task = is_fresh && known.is_some_and(|known| known.reason == reason::TASK_FAILED);
    match result {
        Ok(Outcome::Waiting { reason, .. }) if is_deleting => mark_unprovisioned(status, DELETING, reason),
        Ok(Outcome::Waiting { reason, .. }) if !is_provisioned && !is_fresh => {
            mark_unprovisioned(status, reason::WAITING_FOR_CLONE, reason);
        }
        Ok(_) => {}
        Err(failure) => {
            conditions::note_unreachable(&mut status.conditions, failure);
            let reason = match failure.reason() {
                _ if is_deleting => Some(DELETING),
                Some(found @ (reason::NOT_FOUND_BY_BIOS_UUID | reason::NOT_PROVISIONED)) => Some(found),
                // The machine mirrors this condition, and Cluster API acts on it. An error that says nothing
                // about the VM itself must not make a running VM look broken.
                _ if is_provisioned || has_failed_task => None,
                _ => Some(reason::NOT_PROVISIONED),
            };
            if let Some(reason) = reason {
                mark_unprovisioned(status, reason, &failure.to_string());
            }
        }
    }
    summarise_ready(status);
}

pub fn summarise_ready(status: &mut VSphereVMStatus) {
    conditions::summarise(&mut status.conditions, &[VCENTER_AVAILABLE, PROVISIONED], &[FULFILLED]);
}

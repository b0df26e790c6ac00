//! The condition `Applied`, which says whether the pool's current spec has reached its cluster.
//!
//! Hive's conditions have no `observedGeneration`, and its CRD would prune one. The message therefore starts
//! with the generation that it is about.

use keelson_core::Failure;

use super::Pass;
use super::conditions::{APPLIED, FALSE, SYNCED, TRUE, UNKNOWN};
use crate::api::status::PoolStatus;
use crate::reason::SET_SYNC_FAILED;

const SPEC_DIFFERS: &str = "ProviderSpecDiffers";
const WAITING_FOR_CLUSTER: &str = "WaitingForCluster";

/// Reports a successful sync. `outdated` describes the sets whose providerSpec differs from the pool.
pub(super) fn report_sync(pass: &mut Pass, outdated: Option<&str>) {
    let subject = subject(pass);
    match outdated {
        None => pass.status_mut().set(APPLIED, TRUE, APPLIED, &format!("{subject}is applied")),
        Some(outdated) => {
            pass.status_mut().set(
                APPLIED,
                FALSE,
                SPEC_DIFFERS,
                &format!("{subject}is only partly applied: {outdated}"),
            );
        }
    }
}

pub(super) fn report_failure(pass: &mut Pass, failure: &Failure) {
    report_not_applied(pass, failure.reason().unwrap_or(SET_SYNC_FAILED), &failure.to_string());
    pass.count_as_waiting();
}

/// Reports a pass that may not contact the cluster. If the current generation was synced before that, the
/// conditions are still true and stay as they are.
pub(super) fn report_delay(pass: &mut Pass, why: &str) {
    let (before, subject) = (pass.status().condition(APPLIED).cloned(), subject(pass));
    let was_synced = before.as_ref().is_some_and(|applied| {
        applied.message.starts_with(&subject) && [APPLIED, SPEC_DIFFERS].contains(&applied.reason.as_str())
    });
    if !was_synced {
        let message = report_not_applied(pass, WAITING_FOR_CLUSTER, why);
        pass.status_mut().show_not_synced(why);
        if before.is_none_or(|before| before.message != message) {
            pass.emit_event("NotApplied", message);
        }
    }
    if pass.status().is(APPLIED, FALSE) {
        pass.count_as_waiting();
    }
}

/// Sets the condition to False, or to Unknown if this generation may have been applied earlier. Returns the message.
fn report_not_applied(pass: &mut Pass, reason: &str, why: &str) -> String {
    let subject = subject(pass);
    let (status, verdict) = if !pass.is_deleting() && may_be_applied(pass.status(), &subject) {
        (UNKNOWN, "cannot be confirmed")
    } else {
        (FALSE, "is not applied")
    };
    let message = format!("{subject}{verdict}: {why}");
    pass.status_mut().set(APPLIED, status, reason, &message);
    message
}

fn may_be_applied(status: &PoolStatus, subject: &str) -> bool {
    match status.condition(APPLIED) {
        Some(applied) => applied.status != FALSE && applied.message.starts_with(subject),
        // Hive synced the pool, but did not record which generation.
        None => status.is(SYNCED, TRUE),
    }
}

/// The start of the message. It ends with a space, so that generation 1 is no prefix of generation 10.
fn subject(pass: &Pass) -> String {
    if pass.is_deleting() {
        return "the deletion ".into();
    }
    format!("generation {} ", pass.object().metadata.generation.unwrap_or_default())
}

//! Mirrors the conditions in their v1beta1 form, with the types and reasons of the Go provider.
//!
//! Clients of v1beta1 see these as `status.conditions`. Scripts wait for them, and so does the Go
//! provider's vcsim test provider.

use keelson_conditions::{Condition, Conditions};

use super::{Deprecated, OldCondition, OldMachineStatus, OldStatus};

const READY: &str = "Ready";

/// The type of each condition in v1beta2 and in v1beta1, in the order in which the Go provider lists them.
const TYPES: [(&str, &str); 12] = [
    (READY, READY),
    // An identity has `Ready` only in v1beta1.
    ("Available", READY),
    ("ClusterModulesReady", "ClusterModulesAvailable"),
    ("Available", "CredentialsAvailable"),
    ("FailureDomainsReady", "FailureDomainsAvailable"),
    ("GuestSoftPowerOffSucceeded", "GuestSoftPowerOffSucceeded"),
    ("IPAddressClaimsFulfilled", "IPAddressClaimed"),
    ("PCIDevicesDetached", "PCIDevicesDetached"),
    ("PlacementConstraintReady", "PlacementConstraintMet"),
    ("VCenterAvailable", "VCenterAvailable"),
    ("VirtualMachineProvisioned", "VMProvisioned"),
    ("FailureDomainValidated", "VSphereFailureDomainValidated"),
];

/// The most serious comes first.
const SEVERITIES: [&str; 3] = [ERROR, WARNING, INFO];
const ERROR: &str = "Error";
const WARNING: &str = "Warning";
const INFO: &str = "Info";

/// The v1beta1 fields of a status.
pub trait HasOldConditions: Default {
    fn old_conditions(&mut self) -> &mut Vec<OldCondition>;
}

impl HasOldConditions for OldStatus {
    fn old_conditions(&mut self) -> &mut Vec<OldCondition> {
        &mut self.conditions
    }
}

impl HasOldConditions for OldMachineStatus {
    fn old_conditions(&mut self) -> &mut Vec<OldCondition> {
        &mut self.conditions
    }
}

/// Rewrites the v1beta1 conditions from `conditions`. Types that other controllers added are kept.
pub fn update(deprecated: &mut Option<Deprecated<impl HasOldConditions>>, conditions: &Conditions) {
    let mut updated: Vec<_> =
        TYPES.iter().filter_map(|(new, old)| convert(conditions.get(new)?, old)).collect();
    // An object that has been paused since the takeover keeps what the Go controller last reported.
    if updated.is_empty() {
        return;
    }
    copy_cause_to_ready(&mut updated);

    let stored = deprecated.get_or_insert_default().v1beta1.get_or_insert_default().old_conditions();
    for old in std::mem::take(stored) {
        match updated.iter_mut().find(|new| new.type_ == old.type_) {
            Some(new) if new.status == old.status => new.last_transition_time = old.last_transition_time,
            None if TYPES.iter().all(|(_, type_)| *type_ != old.type_) => updated.push(old),
            _ => {}
        }
    }
    *stored = updated;
}

fn convert(condition: &Condition, old_type: &str) -> Option<OldCondition> {
    let (reason, severity) = old_reason(&condition.type_, &condition.reason);
    let unless_true = |text: &str| (!condition.is_true() && !text.is_empty()).then(|| text.to_owned());
    Some(OldCondition {
        type_: old_type.into(),
        status: condition.status.clone(),
        severity: (condition.status == "False").then(|| severity.into()),
        last_transition_time: condition.last_transition_time.clone()?,
        reason: unless_true(reason),
        message: unless_true(&condition.message),
    })
}

/// The v1beta1 reason and severity for the reason of a v1beta2 condition that is not true.
fn old_reason<'a>(type_: &str, reason: &'a str) -> (&'a str, &'static str) {
    match (type_, reason) {
        ("ClusterModulesReady", "NotReady") => ("ClusterModuleSetupFailed", WARNING),
        ("FailureDomainsReady", "NotReady") => ("FailureDomainsNotReady", INFO),
        (_, "InvalidVCenterVersion") => ("VCenterVersionIncompatible", INFO),
        (_, "WaitingForClusterInfrastructureReady") => ("WaitingForClusterInfrastructure", INFO),
        (_, "WaitingForControlPlaneInitialized") => ("WaitingForControlPlaneAvailable", INFO),
        (_, "WaitingForClone") => ("Cloning", INFO),
        (_, "TaskFailed") => ("TaskFailure", INFO),
        (_, "InProgress") => ("GuestSoftPowerOffInProgress", INFO),
        (_, "Failed") => ("GuestSoftPowerOffFailed", WARNING),
        (_, "SecretAlreadyInUse") => ("SecretInUse", ERROR),
        (_, "SettingSecretOwnerReferenceFailed") => ("SecretOwnerReferenceFailed", WARNING),
        (_, "RegionMisconfigured") => ("FailureDomainRegionMisconfigured", ERROR),
        (_, "ZoneMisconfigured") => ("FailureDomainZoneMisconfigured", ERROR),
        (_, "NotFoundByBIOSUUID" | "NotFound" | "NotProvisioned" | "SecretNotAvailable") => (reason, WARNING),
        (_, "Deleting" | "PoweringOn" | "IPAddressClaimsBeingCreated") => (reason, INFO),
        _ if reason.starts_with("WaitingFor") => (reason, INFO),
        _ => (reason, ERROR),
    }
}

/// In v1beta1, a false `Ready` has the reason and the severity of the most serious false condition.
fn copy_cause_to_ready(conditions: &mut [OldCondition]) {
    let [ready, others @ ..] = conditions else { return };
    let with_severity = |severity| others.iter().find(|other| other.severity.as_deref() == Some(severity));
    if (&*ready.type_, &*ready.status) == (READY, "False")
        && let Some(cause) = SEVERITIES.into_iter().find_map(with_severity)
    {
        ready.reason.clone_from(&cause.reason);
        ready.severity.clone_from(&cause.severity);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const EARLIER: &str = "2024-01-01T00:00:00Z";
    const LATER: &str = "2026-01-01T00:00:00Z";

    fn updated(stored: &Value, conditions: &[(&str, &str, &str)]) -> Value {
        let condition = |(type_, status, reason): &(_, _, _)| json!({"type": type_, "status": status, "reason": reason, "lastTransitionTime": LATER});
        let mut deprecated: Option<Deprecated<OldStatus>> =
            from_value(json!({"v1beta1": {"conditions": stored}})).unwrap();
        update(&mut deprecated, &from_value(conditions.iter().map(condition).collect()).unwrap());
        json!(deprecated)["v1beta1"]["conditions"].take()
    }

    fn true_since_earlier(type_: &str) -> Value {
        json!({"type": type_, "status": "True", "lastTransitionTime": EARLIER})
    }

    #[test]
    fn ready_takes_its_cause_and_only_our_own_outdated_types_are_dropped() {
        let stored =
            json!(["Ready", "Custom", "IPAddressClaimed", "VCenterAvailable"].map(true_since_earlier));
        let conditions = [
            ("VirtualMachineProvisioned", "False", "WaitingForClone"),
            ("VCenterAvailable", "True", "Available"),
            ("Ready", "False", "NotReady"),
        ];
        let cloning = |type_| {
            json!({
                "type": type_, "status": "False", "reason": "Cloning", "severity": "Info",
                "lastTransitionTime": LATER,
            })
        };
        let [vcenter, custom] = ["VCenterAvailable", "Custom"].map(true_since_earlier);
        let expected = json!([cloning("Ready"), vcenter, cloning("VMProvisioned"), custom]);
        assert_eq!(updated(&stored, &conditions), expected);
    }

    #[test]
    fn an_object_that_was_only_ever_paused_keeps_its_conditions() {
        let stored = json!([true_since_earlier("Ready")]);
        assert_eq!(updated(&stored, &[("Paused", "True", "Paused")]), stored);
    }
}

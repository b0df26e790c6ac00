//! The conditions that several kinds share, and the `Ready` summary.

use keelson_capi_types::contract::READY;
use keelson_conditions::{Condition, Conditions};
use keelson_core::{Failure, Outcome};

/// The condition that says whether the controller can log in. Clusters, zones and VMs have it.
pub const VCENTER_AVAILABLE: &str = "VCenterAvailable";
/// The reason of a false `VCenterAvailable`. It is also the reason of a failure that may be transient.
pub const VCENTER_UNREACHABLE: &str = "VCenterUnreachable";
/// The reason of a failure that lasts until somebody corrects the credentials or a thumbprint.
pub const NO_ACCESS: &str = "NoAccess";
/// The reason of a failure that shows that a spec disagrees with the inventory or with other objects.
pub const MISCONFIGURED: &str = "Misconfigured";
/// The condition that says whether the VM runs and has an address. A machine mirrors that of its VSphereVM.
pub const PROVISIONED: &str = "VirtualMachineProvisioned";

/// The reason of any condition whose object is being deleted.
pub const DELETING: &str = "Deleting";

/// Why a VM is not provisioned.
pub mod reason {
    pub const WAITING_FOR_STATIC_IP: &str = "WaitingForStaticIPAllocation";
    pub const WAITING_FOR_CLONE: &str = "WaitingForClone";
    pub const WAITING_FOR_IP_ADDRESS: &str = "WaitingForIPAddress";
    pub const POWERING_ON: &str = "PoweringOn";
    pub const WAITING_FOR_IP_ALLOCATION: &str = "WaitingForIPAllocation";
    pub const TASK_FAILED: &str = "TaskFailed";
    pub const NOT_FOUND_BY_BIOS_UUID: &str = "NotFoundByBIOSUUID";
    pub const NOT_PROVISIONED: &str = "NotProvisioned";
}

/// The first condition of a new VM. Its machine starts with the same one, which saves a write.
pub fn cloning() -> Condition {
    Condition::no(PROVISIONED, reason::WAITING_FOR_CLONE, "the VM is being cloned")
}

pub fn provisioned() -> Condition {
    Condition::yes(PROVISIONED, "Provisioned")
}

/// Sets `VCenterAvailable` to false if the failure is one of connecting or logging in.
pub fn note_unreachable(conditions: &mut Conditions, failure: &Failure) {
    if matches!(failure.reason(), Some(VCENTER_UNREACHABLE | NO_ACCESS)) {
        conditions.set(Condition::no(VCENTER_AVAILABLE, VCENTER_UNREACHABLE, failure.to_string()));
    }
}

/// Whether somebody has to act before the failure can end.
pub fn needs_user_action(failure: &Failure) -> bool {
    matches!(failure.reason(), Some(NO_ACCESS | MISCONFIGURED))
}

/// Shows what a deletion is waiting for, in `Ready` and in the conditions that it summarises.
pub fn mark_deleting(
    conditions: &mut Conditions,
    required: &[&str],
    optional: &[&str],
    result: Result<&Outcome, &Failure>,
) {
    let message = match result {
        Ok(Outcome::Done) => String::new(),
        Ok(Outcome::Waiting { reason, .. }) => reason.clone(),
        Err(failure) => failure.to_string(),
    };
    for type_ in required.iter().chain(optional) {
        if required.contains(type_) || conditions.get(type_).is_some() {
            conditions.set(Condition::no(type_, DELETING, &message));
        }
    }
    summarise(conditions, required, optional);
}

/// Sets `Ready`. The `required` conditions must be true. The `optional` ones count only if they are present.
pub fn summarise(conditions: &mut Conditions, required: &[&str], optional: &[&str]) {
    let parts = || required.iter().chain(optional).filter_map(|type_| conditions.get(type_));
    let mut causes: Vec<_> = parts().filter(|part| !part.is_true()).map(|part| &*part.message).collect();
    causes.dedup();
    let ready = if parts().any(|part| part.status == "False") {
        Condition::no(READY, "NotReady", causes.join("; "))
    } else if causes.is_empty() && required.iter().all(|type_| conditions.is_true(type_)) {
        Condition::yes(READY, READY)
    } else {
        Condition::unknown(READY, "ReadyUnknown", causes.join("; "))
    };
    conditions.set(ready);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(parts: &[Condition]) -> String {
        let mut conditions = Conditions::default();
        for part in parts {
            conditions.set(part.clone());
        }
        summarise(&mut conditions, &["A"], &["B"]);
        let ready = conditions.get(READY).unwrap();
        format!("{} {} {}", ready.status, ready.reason, ready.message)
    }

    #[test]
    fn ready_needs_the_required_and_gives_each_cause_once() {
        let (up, down) =
            (|type_| Condition::yes(type_, "Up"), |type_, why| Condition::no(type_, "Down", why));
        assert_eq!(ready(&[up("A")]), "True Ready ");
        assert_eq!(ready(&[up("B")]), "Unknown ReadyUnknown ");
        assert_eq!(ready(&[down("A", "a"), down("B", "b")]), "False NotReady a; b");
        assert_eq!(ready(&[down("A", "same"), down("B", "same")]), "False NotReady same");
    }
}

//! The age of a Machine's host.
//!
//! A restore or a move resets `creationTimestamp`, so the original time is also kept in an annotation.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::views::MachineDetail;

const CREATED_AT: &str = "keelson/created-at";
/// Cluster API's annotation for the expiry date. Users set it after renewing a host's certificates by hand.
pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
/// crit issues a host's certificates once, and nothing renews them.
const CERTIFICATE_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const REPLACE_WITHIN: SignedDuration = SignedDuration::from_hours(60 * 24);

pub fn created(machine: &MachineDetail) -> Option<Timestamp> {
    annotated_time(machine, CREATED_AT).or(machine.creation_timestamp().map(|time| time.0))
}

/// Writes the creation time to the annotation. A Machine that does not exist yet gets the current time.
pub fn record(machine: &mut MachineDetail) {
    let created = created(machine).unwrap_or_else(Timestamp::now);
    machine.annotations_mut().insert(CREATED_AT.into(), format!("{created:.0}"));
}

pub fn has_expiring_certificates(machine: &MachineDetail, now: Timestamp) -> bool {
    let expiry = annotated_time(machine, CERTIFICATES_EXPIRY)
        .or_else(|| created(machine)?.checked_add(CERTIFICATE_LIFETIME).ok());
    expiry.is_some_and(|expiry| expiry.duration_since(now) < REPLACE_WITHIN)
}

fn annotated_time(machine: &MachineDetail, annotation: &str) -> Option<Timestamp> {
    machine.annotations().get(annotation)?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn certificates_are_due_60_days_before_they_expire() {
        let is_due = |annotations: Value| {
            let metadata = json!({"creationTimestamp": "2026-06-01T00:00:00Z", "annotations": annotations});
            let machine = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            ["2026-11-01T12:00:00Z", "2026-11-02T12:00:00Z"]
                .map(|now| has_expiring_certificates(&machine, now.parse().unwrap()))
        };
        assert_eq!(is_due(json!({})), [false, false]);
        assert_eq!(is_due(json!({CREATED_AT: "2026-01-01T00:00:00Z"})), [false, true]);
        let renewed =
            json!({CREATED_AT: "2020-01-01T00:00:00Z", CERTIFICATES_EXPIRY: "2027-01-01T00:00:00Z"});
        assert_eq!(is_due(renewed), [false, true]);
    }
}

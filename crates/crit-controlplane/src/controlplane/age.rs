//! How old a Machine's host is. A restore or a move resets the creation time, so it is recorded too.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::views::MachineDetail;

const CREATED_AT: &str = "keelson/created-at";

pub fn created(machine: &MachineDetail) -> Option<Timestamp> {
    annotated_time(machine, CREATED_AT).or(machine.creation_timestamp().map(|time| time.0))
}

/// A Machine that is yet to be created gets the present time.
pub fn record(machine: &mut MachineDetail) {
    let created = created(machine).unwrap_or_else(Timestamp::now);
    machine.annotations_mut().insert(CREATED_AT.into(), format!("{created:.0}"));
}

fn annotated_time(machine: &MachineDetail, annotation: &str) -> Option<Timestamp> {
    machine.annotations().get(annotation)?.trim().parse().ok()
}

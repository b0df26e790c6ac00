//! Cells that every provider's table has.

use super::screen::Tone;
use crate::Object;

/// The first part of a UUID.
pub fn short(id: &str) -> &str {
    id.split('-').next().unwrap_or(id)
}

/// The cell for an object's Ready condition.
pub fn status(object: Option<&Object>) -> (Tone, String) {
    let Some(object) = object else { return (Tone::Faint, "gone".to_owned()) };
    match object.condition("Ready").reason.as_str() {
        _ if object.is_deleting() => (Tone::Busy, "Deleting".to_owned()),
        _ if object.is("Ready") => (Tone::Good, "Ready".to_owned()),
        "" => nothing(),
        // Too long for the column.
        reason if reason.starts_with("WaitingForCluster") => (Tone::Faint, "WaitingForCluster".to_owned()),
        reason if reason.starts_with("WaitingForControlPlane") => {
            (Tone::Faint, "WaitingForControlPlane".to_owned())
        }
        reason if reason.starts_with("Waiting") => (Tone::Faint, reason.to_owned()),
        reason => (Tone::Busy, reason.to_owned()),
    }
}

/// An empty cell.
pub fn nothing() -> (Tone, String) {
    (Tone::Faint, "-".to_owned())
}

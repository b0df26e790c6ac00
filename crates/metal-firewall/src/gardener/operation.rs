//! Decides which operation an object is due for.

use kube::ResourceExt;

use crate::api::Infrastructure;

const ANNOTATION: &str = "gardener.cloud/operation";
/// Says that the shoot's resources now belong to another seed. Unlike the status, it survives a restore from a
/// backup.
pub const MIGRATED: &str = "keelson/migrated";

/// A request from gardenlet in the operation annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reconcile,
    Migrate,
    Restore,
    WaitForState,
}

impl Request {
    fn on(object: &Infrastructure) -> Option<Self> {
        match object.annotations().get(ANNOTATION)?.as_str() {
            "reconcile" => Some(Self::Reconcile),
            "migrate" => Some(Self::Migrate),
            "restore" => Some(Self::Restore),
            "wait-for-state" => Some(Self::WaitForState),
            _ => None,
        }
    }

    /// Removes the annotation if it holds this request.
    pub fn remove_from(self, object: &mut Infrastructure) {
        if Self::on(object) == Some(self) {
            object.annotations_mut().remove(ANNOTATION);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Reconcile,
    Delete,
    Migrate,
    Restore,
}

impl Operation {
    /// The operation that a pass should carry out. The error is the reason why there must be none.
    pub fn due_for(object: &Infrastructure) -> Result<Self, String> {
        let last = last(object);
        let operation = match (Request::on(object), last) {
            (Some(Request::WaitForState), _) => return Err("it waits for its state to be restored".into()),
            (Some(Request::Migrate), _) => Self::Migrate,
            _ if object.metadata.deletion_timestamp.is_some() => Self::Delete,
            (Some(Request::Restore), _) => Self::Restore,
            (_, None) => Self::Create,
            (_, Some((unfinished @ (Self::Create | Self::Migrate | Self::Restore), state)))
                if state != State::Succeeded =>
            {
                unfinished
            }
            _ => Self::Reconcile,
        };
        let has_migrated =
            last == Some((Self::Migrate, State::Succeeded)) || object.annotations().contains_key(MIGRATED);
        if has_migrated && !matches!(operation, Self::Migrate | Self::Restore) {
            return Err("it has been migrated to another seed".into());
        }
        Ok(operation)
    }

    /// Whether the object shows this operation as failed, and no new reconcile has been requested.
    pub fn is_retry_on(self, object: &Infrastructure) -> bool {
        last(object) == Some((self, State::Error)) && Request::on(object) != Some(Request::Reconcile)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "Create",
            Self::Reconcile => "Reconcile",
            Self::Delete => "Delete",
            Self::Migrate => "Migrate",
            Self::Restore => "Restore",
        }
    }

    pub fn named(name: &str) -> Self {
        let mut others = [Self::Create, Self::Delete, Self::Migrate, Self::Restore].into_iter();
        others.find(|operation| operation.name() == name).unwrap_or(Self::Reconcile)
    }
}

/// The state of an operation in `lastOperation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Processing,
    Error,
    Succeeded,
}

impl State {
    /// Parses a state. All of Gardener's other states mean that the operation is unfinished.
    pub fn named(name: &str) -> Self {
        match name {
            "Error" => Self::Error,
            "Succeeded" => Self::Succeeded,
            _ => Self::Processing,
        }
    }

    pub fn name_and_progress(self) -> (&'static str, i32) {
        match self {
            Self::Processing => ("Processing", 1),
            Self::Error => ("Error", 50),
            Self::Succeeded => ("Succeeded", 100),
        }
    }
}

/// Whether an operation is requested or unfinished. An edit of the spec does not count as a request.
pub fn is_pending(object: &Infrastructure) -> bool {
    Request::on(object).is_some()
        || object.metadata.deletion_timestamp.is_some()
        || last(object).is_none_or(|(_, state)| state != State::Succeeded)
}

fn last(object: &Infrastructure) -> Option<(Operation, State)> {
    let last = object.status.as_ref()?.last_operation.as_ref()?;
    Some((Operation::named(&last.operation), State::named(&last.state)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Operation::{Create, Delete, Migrate, Reconcile, Restore};
    use super::*;

    fn object(annotation: &str, deleting: bool, last: &str) -> Infrastructure {
        let last = last.split_once(' ').map(|(operation, state)| json!({"type": operation, "state": state}));
        let deleted = deleting.then_some("2026-01-01T00:00:00Z");
        let metadata = json!({"annotations": {ANNOTATION: annotation}, "deletionTimestamp": deleted});
        serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": {"lastOperation": last}}))
            .unwrap()
    }

    #[test]
    fn the_first_rule_that_matches_names_the_operation() {
        let cases = [
            ("wait-for-state", true, "", None),
            ("migrate", true, "Create Succeeded", Some(Migrate)),
            ("restore", true, "", Some(Delete)),
            ("restore", false, "", Some(Restore)),
            ("reconcile", false, "", Some(Create)),
            ("reconcile", false, "Create Error", Some(Create)),
            ("", false, "Migrate Processing", Some(Migrate)),
            ("", false, "Restore Error", Some(Restore)),
            ("", false, "Restore Succeeded", Some(Reconcile)),
            ("", false, "Delete Error", Some(Reconcile)),
            ("reconcile", false, "Migrate Succeeded", None),
            ("", true, "Migrate Succeeded", None),
            ("migrate", false, "Migrate Succeeded", Some(Migrate)),
            ("restore", false, "Migrate Succeeded", Some(Restore)),
        ];
        for (annotation, deleting, last, expected) in cases {
            let due = Operation::due_for(&object(annotation, deleting, last)).ok();
            assert_eq!(due, expected, "{annotation:?}, deleting: {deleting}, after {last:?}");
        }
    }

    #[test]
    fn an_object_is_idle_only_after_a_succeeded_operation_and_without_a_request() {
        assert!(!is_pending(&object("rotate-something", false, "Create Succeeded")));
        for (annotation, deleting, last) in [
            ("reconcile", false, "Create Succeeded"),
            ("", true, "Create Succeeded"),
            ("", false, "Reconcile Aborted"),
            ("", false, ""),
        ] {
            assert!(is_pending(&object(annotation, deleting, last)), "{annotation:?} after {last:?}");
        }
    }
}

//! How the result of a pass is shown in the status.

use k8s_openapi::jiff::Timestamp;
use keelson_conditions::{Condition, Conditions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Failure, Retry};

/// The condition that says whether the last pass succeeded. It is separate from `Ready`, so that a temporary
/// cloud error does not make a running machine look broken.
pub const SYNCED: &str = "Synced";

/// A status in which the framework can show a failure. A status with conditions gets this from
/// [`HasConditions`].
pub trait Report: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync {
    /// Shows the failure of the pass, or clears the previous failure.
    fn show(&mut self, failure: Option<&Failure>);

    /// Whether the status shows a failure. If a status cannot show failures, they appear only as events.
    fn shows_failure(&self) -> bool;

    /// Fills in timestamps and generations. The result must equal `stored` if nothing has changed.
    fn stamp(&mut self, stored: &Self, generation: Option<i64>);
}

/// A status that reports through conditions.
pub trait HasConditions {
    /// The conditions.
    fn conditions(&self) -> &Conditions;

    /// Edits the conditions.
    fn conditions_mut(&mut self) -> &mut Conditions;

    /// Updates the fields that repeat the conditions in another form. It runs before every status write.
    fn update_derived_fields(&mut self) {}
}

impl<S> Report for S
where
    S: HasConditions + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync,
{
    fn show(&mut self, failure: Option<&Failure>) {
        self.conditions_mut().set(match failure {
            None => Condition::yes(SYNCED, SYNCED),
            Some(failure) => {
                let reason = if failure.retry() == Retry::Never { "NeedsAttention" } else { "Retrying" };
                Condition::no(SYNCED, reason, failure.to_string())
            }
        });
    }

    fn shows_failure(&self) -> bool {
        self.conditions().get(SYNCED).is_some_and(|synced| !synced.is_true())
    }

    fn stamp(&mut self, stored: &Self, generation: Option<i64>) {
        self.conditions_mut().stamp(stored.conditions(), generation, Timestamp::now());
        self.update_derived_fields();
    }
}

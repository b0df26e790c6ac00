//! How the end of a pass shows in a status.

use k8s_openapi::jiff::Timestamp;
use keelson_conditions::{Condition, Conditions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Failure, Retry};

/// The condition that says whether the last pass went through. It is apart from `Ready` so that a
/// passing error of a cloud API does not make a running machine look broken.
pub const SYNCED: &str = "Synced";

/// A status on which the framework can report. One with conditions gets this from [`HasConditions`].
pub trait Report: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync {
    /// Shows the failure of the pass, or that there was none.
    fn show(&mut self, failure: Option<&Failure>);

    /// Whether a failure is being shown. One that a status cannot show is told in events alone.
    fn shows_failure(&self) -> bool;

    /// Fills in times and generations, such that the result equals `stored` if nothing has changed.
    fn stamp(&mut self, stored: &Self, generation: Option<i64>);
}

/// A status that reports through conditions.
pub trait HasConditions {
    /// The conditions.
    fn conditions(&self) -> &Conditions;

    /// The conditions, for changing.
    fn conditions_mut(&mut self) -> &mut Conditions;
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
    }
}

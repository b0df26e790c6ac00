//! The conditions of one object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;

/// The API server refuses a condition message of more than 32 KiB.
const MAX_MESSAGE_BYTES: usize = 8 * 1024;

/// A list of conditions. It keeps its order, and the entries that other controllers wrote.
///
/// A pass may [`set`](Self::set) conditions any number of times, and [`stamp`](Self::stamp)s them once at its
/// end. Observing the same state again gives an equal list, which needs no write.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition of this type exists and is true.
    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::is_true)
    }

    /// Whether there are no conditions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the condition, or replaces the condition of the same type.
    pub fn set(&mut self, mut condition: Condition) {
        condition.message.truncate(condition.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        match self.0.iter_mut().find(|existing| existing.type_ == condition.type_) {
            Some(existing) => *existing = condition,
            None => self.0.push(condition),
        }
    }

    /// Removes the condition of this type.
    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }

    /// Sets the generation and transition time of each newly set condition. The time becomes `now` only if
    /// the status differs from that in `stored`.
    pub fn stamp(&mut self, stored: &Self, generation: Option<i64>, now: Timestamp) {
        for condition in self.0.iter_mut().filter(|condition| condition.is_fresh()) {
            let unchanged = stored.get(&condition.type_).filter(|old| old.status == condition.status);
            let since = unchanged.and_then(|old| old.last_transition_time.clone());
            condition.last_transition_time = Some(since.unwrap_or(Time(now)));
            condition.observed_generation = generation;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn after(stored: &Conditions, second: i64, observations: &[Condition]) -> Conditions {
        let mut next = stored.clone();
        for observation in observations {
            next.set(observation.clone());
        }
        next.stamp(stored, Some(1), at(second));
        next
    }

    fn ready_since(conditions: &Conditions) -> Timestamp {
        conditions.get("Ready").unwrap().last_transition_time.clone().unwrap().0
    }

    #[test]
    fn observing_the_same_again_changes_nothing() {
        let ready = [Condition::yes("Ready", "Ready")];
        let stored = after(&Conditions::default(), 10, &ready);
        assert_eq!(after(&stored, 20, &ready), stored);
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let stored = after(&Conditions::default(), 10, &[Condition::no("Ready", "Queued", "")]);
        let reworded = after(&stored, 20, &[Condition::no("Ready", "Booting", "soon")]);
        assert_eq!(ready_since(&reworded), at(10));
        assert_eq!(ready_since(&after(&reworded, 30, &[Condition::yes("Ready", "Ready")])), at(30));
    }

    #[test]
    fn a_flip_and_back_within_one_pass_is_no_transition() {
        let stored = after(&Conditions::default(), 10, &[Condition::yes("Ready", "Ready")]);
        let flipped = [Condition::no("Ready", "Checking", ""), Condition::yes("Ready", "Ready")];
        assert_eq!(after(&stored, 20, &flipped), stored);
    }

    #[test]
    fn conditions_of_others_survive_in_place() {
        let foreign = json!({"type": "Audited", "status": "False", "severity": "Info", "reason": "Due",
            "message": "", "lastTransitionTime": "2024-01-01T00:00:00Z"});
        let stored = serde_json::from_value(json!([foreign])).unwrap();
        let next = after(&stored, 10, &[Condition::yes("Ready", "Ready")]);
        assert_eq!(serde_json::to_value(next).unwrap()[0], foreign);
    }

    #[test]
    fn an_old_style_true_condition_decodes_and_its_mirror_has_a_reason() {
        let old = json!([{"type": "Up", "status": "True", "lastTransitionTime": "2024-01-01T00:00:00Z"}]);
        let stored: Conditions = serde_json::from_value(old).unwrap();
        assert_eq!(stored.get("Up").unwrap().mirrored_as("Ready"), Condition::yes("Ready", "Ready"));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut conditions = Conditions::default();
        conditions.set(Condition::no("Ready", "Failed", "€".repeat(20_000)));
        assert_eq!(conditions.get("Ready").unwrap().message, "€".repeat(MAX_MESSAGE_BYTES / 3));
    }
}

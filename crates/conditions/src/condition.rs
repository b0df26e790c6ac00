//! One observation about an object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// One observation about the object.
// Unlike `metav1.Condition`, this also decodes the older style, which has a severity and no reason when true.
// Conditions are much of what a cache holds, so their short words are stored inline.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What was observed, in CamelCase.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub type_: SmolStr,
    /// True, False or Unknown.
    #[schemars(with = "String")]
    pub status: SmolStr,
    /// Why the condition has this status, in CamelCase. Meant for programs.
    #[serde(default, skip_serializing_if = "SmolStr::is_empty")]
    #[schemars(with = "String")]
    pub reason: SmolStr,
    /// The cause and, where there is one, the fix. Meant for people.
    #[serde(default)]
    pub message: String,
    /// When the status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Option<Time>,
    /// The generation of the object that this observation is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// How serious a False status is. Only older controllers write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<String>,
}

impl Condition {
    /// A condition with status `True`.
    pub fn yes(type_: &str, reason: &str) -> Self {
        Self::new(type_, "True", reason, String::new())
    }

    /// A condition with status `False`.
    pub fn no(type_: &str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(type_, "False", reason, message.into())
    }

    /// A condition with status `Unknown`.
    pub fn unknown(type_: &str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(type_, "Unknown", reason, message.into())
    }

    fn new(type_: &str, status: &str, reason: &str, message: String) -> Self {
        Self { type_: type_.into(), status: status.into(), reason: reason.into(), message, ..Self::default() }
    }

    /// The same condition with another message.
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// A condition of another type with the same status, reason and message. Use it for a summary such as
    /// `Ready`.
    pub fn mirrored_as(&self, type_: &str) -> Self {
        // An old-style condition has no reason when it is true, but a new-style condition needs one.
        let reason = if self.reason.is_empty() { type_ } else { &self.reason };
        Self::new(type_, &self.status, reason, self.message.clone())
    }

    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// Whether the condition was set after the list was last [stamped](crate::Conditions::stamp).
    pub fn is_fresh(&self) -> bool {
        self.last_transition_time.is_none()
    }
}

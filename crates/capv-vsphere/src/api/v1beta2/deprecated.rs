//! The status fields that only v1beta1 has. v1beta2 stores them, so that a conversion loses nothing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Deprecated<Fields> {
    /// Status fields of v1beta1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub v1beta1: Option<Fields>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct OldStatus {
    /// The conditions in their v1beta1 form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<OldCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OldMachineStatus {
    /// The conditions in their v1beta1 form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<OldCondition>,
    /// Set if the machine has failed permanently and must be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<String>,
    /// Why the machine has failed permanently.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 10240))]
    pub failure_message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OldCondition {
    /// The type of the condition, in CamelCase.
    #[serde(rename = "type")]
    #[schemars(with = "String", length(min = 1, max = 256))]
    pub type_: SmolStr,
    /// True, False or Unknown.
    #[schemars(with = "String")]
    pub status: SmolStr,
    /// How serious a False status is: Error, Warning or Info.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub severity: Option<String>,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// Why the condition has this status, in CamelCase.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub reason: Option<String>,
    /// A human-readable message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 10240))]
    pub message: Option<String>,
}

impl OldMachineStatus {
    /// Why the object has failed permanently, if it has.
    pub fn failure(&self) -> Option<String> {
        self.failure_message.clone().or_else(|| self.failure_reason.clone())
    }
}

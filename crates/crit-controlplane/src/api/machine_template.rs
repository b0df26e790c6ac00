//! What a control plane's spec says about its Machines.

use std::collections::BTreeMap;

use keelson_capi_types::{ProviderRef, TemplateMetadata};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CritControlPlaneSpec, is_default};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    /// The template's group and version. Only the group is used. The version comes from the contract label on
    /// the template's CRD.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: String,
    /// The template's kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: String,
    /// The template's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Ignored: the template is read from the Cluster's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_path: String,
    /// Ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_version: String,
    /// Ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct MachineTemplate {
    /// Labels and annotations for the Machines. An edit is applied to existing Machines without a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// What goes into each Machine's spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: MachineTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineTemplateSpec {
    /// The infrastructure provider's machine template. Naming another one starts a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_ref: Option<TemplateRef>,
    /// Timeouts for deleting a Machine. An edit needs no rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: Deletion,
    /// Additional conditions that a Machine must meet to be Ready. An edit needs no rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(
        length(max = 32),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["conditionType"])
    )]
    pub readiness_gates: Vec<ReadinessGate>,
    /// Taints that Cluster API puts on each Machine's Node. An edit needs no rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"])
    )]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    /// The template's API group, with no version.
    #[schemars(length(min = 1, max = 253))]
    pub api_group: String,
    /// The template's kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The template's name, in the Cluster's namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Deletion {
    /// How long to drain the Node. 0 sets no limit.
    #[serde(rename = "nodeDrainTimeoutSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub drain: Option<i32>,
    /// How long to wait for the Node's volumes to detach. 0 sets no limit.
    #[serde(rename = "nodeVolumeDetachTimeoutSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub volume_detach: Option<i32>,
    /// How long to try to delete the Node. 0 sets no limit.
    #[serde(rename = "nodeDeletionTimeoutSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_removal: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGate {
    /// The type of a condition of the Machine.
    #[schemars(length(min = 1, max = 316))]
    pub condition_type: String,
    /// Positive (the default) if the condition should be True, Negative if it should be False.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["Positive", "Negative"]))]
    pub polarity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// The effect on Pods that do not tolerate the taint.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// Always keeps the taint on the Node; OnInitialization sets it once.
    #[schemars(extend("enum" = ["Always", "OnInitialization"]))]
    pub propagation: String,
}

impl CritControlPlaneSpec {
    /// The infrastructure template, from whichever field names it.
    pub fn template(&self) -> Result<ProviderRef, String> {
        let old = self.infrastructure_template.as_ref().filter(|old| !old.name.is_empty());
        let old = old.map(|old| ProviderRef {
            api_group: old.api_version.split_once('/').unwrap_or_default().0.into(),
            kind: old.kind.clone(),
            name: old.name.clone(),
        });
        let new = self.machine_template.spec.infrastructure_ref.clone();
        let new = new.map(|TemplateRef { api_group, kind, name }| ProviderRef { api_group, kind, name });
        match (old, new) {
            (None, None) => Err(super::rules::NO_TEMPLATE.into()),
            (Some(old), Some(new)) if old != new => Err(super::rules::TWO_TEMPLATES.into()),
            (Some(old), None) if old.api_group.is_empty() || old.kind.is_empty() => {
                Err("infrastructureTemplate needs a kind, and an apiVersion of the form group/version".into())
            }
            (_, Some(template)) | (Some(template), None) => Ok(template),
        }
    }

    pub fn machine_metadata(&self) -> TemplateMetadata {
        self.machine_template.metadata.clone().unwrap_or_default()
    }

    /// The timeouts that are set, with the same keys as in a Machine's `spec.deletion`.
    pub fn deletion_seconds(&self) -> BTreeMap<String, i64> {
        serde_json::from_value(json!(self.machine_template.spec.deletion)).unwrap_or_default()
    }

    pub fn readiness_gates(&self) -> Vec<Value> {
        self.machine_template.spec.readiness_gates.iter().map(|gate| json!(gate)).collect()
    }

    pub fn taints(&self) -> Vec<Value> {
        self.machine_template.spec.taints.iter().map(|taint| json!(taint)).collect()
    }
}

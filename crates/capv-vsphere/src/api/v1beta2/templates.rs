//! The template kinds, which Cluster API clones. An admission policy makes their specs immutable.

use std::collections::BTreeMap;

use keelson_capi_types::TemplateMetadata;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Quantity, VSphereClusterSpec, VSphereMachineSpec, schema};

/// The content of the template.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereMachineTemplate",
    doc = "The template for the VSphereMachines of a control plane or a MachineDeployment.",
    namespaced,
    category = "cluster-api",
    status = "VSphereMachineTemplateStatus",
    derive = "PartialEq",
    printcolumn(
        name = "ClusterClass",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="ClusterClass")].name"#
    ),
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="Cluster")].name"#
    ),
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template.spec.template"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(transparent)]
pub struct VSphereMachineTemplateSpec(pub Option<Content<VSphereMachineSpec>>);

/// The capacity of a machine from this template. The cluster autoscaler needs it to scale from zero.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VSphereMachineTemplateStatus {
    /// The resources of its Node, such as cpu and memory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, Quantity>,
    /// The platform of its Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_info: Option<NodeInfo>,
    /// The conditions Paused and Synced. Synced holds the error of the last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct NodeInfo {
    /// The CPU architecture, such as "amd64".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    /// The operating system: "linux" or "windows".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operating_system: Option<String>,
}

/// The content of the template.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereClusterTemplate",
    doc = "The template for the VSphereClusters of a ClusterClass.",
    namespaced,
    category = "cluster-api",
    derive = "PartialEq",
    printcolumn(
        name = "ClusterClass",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="ClusterClass")].name"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(transparent)]
pub struct VSphereClusterTemplateSpec(pub Option<Content<VSphereClusterSpec>>);

// A template may have no spec at all, and leave everything to the patches of its ClusterClass.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Content<Spec> {
    /// What each new object starts from. To change its spec, make a new template.
    pub template: Template<Spec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Template<Spec> {
    /// Labels and annotations for each new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = schema::not_empty)]
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec>,
}

impl VSphereMachineTemplateSpec {
    pub fn machine(&self) -> Option<&VSphereMachineSpec> {
        self.0.as_ref()?.template.spec.as_ref()
    }
}

impl HasConditions for VSphereMachineTemplateStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

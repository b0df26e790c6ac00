//! The kinds that Cluster API clones. They have no controller, and they stay editable.

use keelson_capi_types::TemplateMetadata;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PacketClusterSpec, PacketMachineSpec};

/// The content of the template.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta1",
    kind = "PacketMachineTemplate",
    doc = "The template for the PacketMachines of a control plane or a MachineDeployment.",
    namespaced,
    shortname = "pmt",
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.template.spec.machineType"),
    printcolumn(name = "OS", type_ = "string", json_path = ".spec.template.spec.os"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct PacketMachineTemplateSpec {
    /// The template for each new PacketMachine. An edit affects only machines that are created afterwards.
    pub template: Template<PacketMachineSpec>,
}

/// The content of the template.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta1",
    kind = "PacketClusterTemplate",
    doc = "The template for the PacketClusters of a ClusterClass.",
    namespaced,
    shortname = "pct",
    category = "cluster-api",
    printcolumn(name = "Metro", type_ = "string", json_path = ".spec.template.spec.metro"),
    printcolumn(name = "VIP Manager", type_ = "string", json_path = ".spec.template.spec.vipManager"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct PacketClusterTemplateSpec {
    /// The template for each PacketCluster, before the patches of the ClusterClass are applied.
    pub template: Template<PacketClusterSpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Template<Spec> {
    /// Labels and annotations for each new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each new object.
    pub spec: Spec,
}

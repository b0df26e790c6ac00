//! VSphereDeploymentZone and VSphereFailureDomain.

use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressing, Deprecated, OldStatus, old_conditions, schema};

/// A failure domain, and the placement of machines within it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereDeploymentZone",
    doc = "A place for machines, which clusters on the same vCenter can offer as a failure domain.",
    category = "cluster-api",
    status = "VSphereDeploymentZoneStatus",
    derive = "PartialEq",
    printcolumn(name = "Server", type_ = "string", json_path = ".spec.server"),
    printcolumn(name = "Failure Domain", type_ = "string", json_path = ".spec.failureDomain"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    // Only the v1beta1 form of Ready has the reason of the condition that makes it false.
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.deprecated.v1beta1.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Error",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Synced")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct VSphereDeploymentZoneSpec {
    /// The vCenter. A cluster sees the zone only if its own server is spelled the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub server: Option<String>,
    /// The name of the VSphereFailureDomain.
    #[schemars(length(min = 1, max = 253))]
    pub failure_domain: String,
    /// Whether control-plane machines may be placed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub control_plane: Option<bool>,
    /// The resource pool and the folder for this zone's machines. They override the machine's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_constraint: Option<PlacementConstraint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct PlacementConstraint {
    /// The resource pool, by name, inventory path or object ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub resource_pool: Option<String>,
    /// The VM folder, by name, inventory path or object ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub folder: Option<String>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct VSphereDeploymentZoneStatus {
    /// The conditions Ready, VCenterAvailable, PlacementConstraintReady, FailureDomainValidated, Paused and
    /// Synced. Synced holds the error of the last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
    /// Whether the zone agrees with what is in vCenter. Absent until it has been checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// Fields that will be removed together with the older API versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated<OldStatus>>,
}

/// The region, the zone and their inventory. Nothing here can be changed.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereFailureDomain",
    doc = "A part of a vCenter's inventory that fails on its own, and the tags that mark it.",
    category = "cluster-api",
    derive = "PartialEq",
    printcolumn(name = "Region", type_ = "string", json_path = ".spec.region.name"),
    printcolumn(name = "Zone", type_ = "string", json_path = ".spec.zone.name"),
    printcolumn(name = "Datacenter", type_ = "string", json_path = ".spec.topology.datacenter"),
    printcolumn(name = "Compute Cluster", type_ = "string", json_path = ".spec.topology.computeCluster"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct VSphereFailureDomainSpec {
    /// The tag that marks the region. Its type cannot be HostGroup.
    pub region: DomainTag,
    /// The tag that marks the zone.
    pub zone: DomainTag,
    /// The inventory that the domain consists of.
    pub topology: Topology,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainTag {
    /// The name of the vSphere tag.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// What the tag is attached to: the topology's datacenter, its compute cluster, or each host of its host
    /// group.
    #[serde(rename = "type")]
    pub type_: DomainType,
    /// The category of the tag.
    #[schemars(length(min = 1, max = 1024))]
    pub tag_category: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DomainType {
    Datacenter,
    ComputeCluster,
    HostGroup,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Topology {
    /// The datacenter, by name, inventory path or object ID.
    #[schemars(length(min = 1, max = 2048))]
    pub datacenter: String,
    /// The compute cluster. It is needed with hosts, and with a tag of type ComputeCluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub compute_cluster: Option<String>,
    /// The groups that tie machines to some hosts of the compute cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<HostGroups>,
    /// Networks for a machine's devices, in order. Set this or networkConfigurations, not both.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 2048)))]
    pub networks: Vec<String>,
    /// Networks and addressing for a machine's devices, in order. What is set here overrides the machine's
    /// own values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["networkName"]))]
    pub network_configurations: Vec<NetworkConfiguration>,
    /// The datastore for machines of this domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub datastore: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostGroups {
    /// The VM group that machines join. It must exist.
    #[schemars(length(min = 1, max = 2048))]
    pub vm_group_name: String,
    /// The host group. An affinity rule must join it to the VM group.
    #[schemars(length(min = 1, max = 2048))]
    pub host_group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkConfiguration {
    /// The network, by name, inventory path or object ID.
    #[schemars(length(min = 1, max = 2048))]
    pub network_name: String,
    #[serde(flatten)]
    pub addressing: Addressing,
}

impl VSphereDeploymentZoneSpec {
    pub fn takes_control_plane(&self) -> bool {
        self.control_plane.unwrap_or(true)
    }

    pub fn resource_pool(&self) -> Option<&str> {
        self.placement_constraint.as_ref()?.resource_pool.as_deref()
    }

    pub fn folder(&self) -> Option<&str> {
        self.placement_constraint.as_ref()?.folder.as_deref()
    }
}

impl HasConditions for VSphereDeploymentZoneStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }

    fn update_derived_fields(&mut self) {
        old_conditions::update(&mut self.deprecated, &self.conditions);
    }
}

//! The PacketCluster kind.

use keelson_capi_types::{ApiEndpoint, Initialization};
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::non_blank;

/// The project and location of a cluster, and how its control-plane address is served.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta1",
    kind = "PacketCluster",
    doc = "The Equinix Metal side of a Cluster: its control-plane address, and the defaults for its machines.",
    namespaced,
    shortname = "pcl",
    category = "cluster-api",
    status = "PacketClusterStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.x-k8s\.io/cluster-name"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.controlPlaneEndpoint.host"),
    printcolumn(name = "VIP Manager", type_ = "string", json_path = ".spec.vipManager"),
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
pub struct PacketClusterSpec {
    /// The ID of the Equinix Metal project that holds the cluster. It cannot be changed.
    #[serde(rename = "projectID")]
    pub project_id: String,
    /// The metro for the elastic IP and for machines that name no location, such as "da". Set this or
    /// facility, not both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metro: Option<String>,
    /// The facility to use in place of a metro, such as "da11". Equinix has deprecated facilities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facility: Option<String>,
    /// Where the cluster's Kubernetes API is served. The controller sets it once, to the elastic IP
    /// and port 6443.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// What keeps the control-plane address on a healthy machine: CPEM (the Equinix Metal cloud
    /// provider moves an elastic IP) or KUBE_VIP (kube-vip announces it over BGP). EMLB (a load
    /// balancer) is accepted so that existing clusters stay valid, but is not supported. It cannot be
    /// changed.
    #[schemars(extend("default" = "CPEM"))]
    pub vip_manager: VipManager,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum VipManager {
    #[default]
    Cpem,
    KubeVip,
    Emlb,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PacketClusterStatus {
    /// True once the control-plane address is reserved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The initialization state that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// The conditions Ready, NetworkInfrastructureReady, Paused and Synced. Synced holds the error of the
    /// last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl PacketClusterSpec {
    pub fn project(&self) -> &str {
        self.project_id.trim()
    }

    /// The host of the control-plane endpoint, if it is set.
    pub fn endpoint_host(&self) -> Option<&str> {
        non_blank(&self.control_plane_endpoint.as_ref()?.host)
    }
}

impl HasConditions for PacketClusterStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

//! VSphereCluster.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelson_capi_types::Initialization;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deprecated, OldStatus, old_conditions, schema};

/// The vCenter of a cluster, and how to log in to it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereCluster",
    doc = "The vSphere side of a Cluster: its vCenter, credentials and failure domains.",
    namespaced,
    category = "cluster-api",
    status = "VSphereClusterStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels['cluster\.x-k8s\.io/cluster-name']"
    ),
    printcolumn(name = "Server", type_ = "string", json_path = ".spec.server"),
    printcolumn(
        name = "ControlPlane Endpoint",
        type_ = "string",
        json_path = ".spec.controlPlaneEndpoint.host"
    ),
    printcolumn(
        name = "Paused",
        type_ = "string",
        priority = "10",
        json_path = r#".status.conditions[?(@.type=="Paused")].status"#
    ),
    printcolumn(name = "Provisioned", type_ = "string", json_path = ".status.initialization.provisioned"),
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
pub struct VSphereClusterSpec {
    /// The vCenter, as a host, host:port or https URL.
    #[schemars(length(min = 1, max = 1024))]
    pub server: String,
    /// The SHA-1 or SHA-256 of the vCenter's certificate, in hex. Without it, the certificate must be
    /// from a trusted CA, or match the server's entry in the ConfigMap capv-trusted-vcenters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub thumbprint: Option<String>,
    /// Where the cluster's Kubernetes API is served. The controller never fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<Endpoint>,
    /// The credentials for the vCenter. The default is the controller's credentials file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity_ref: Option<IdentityRef>,
    /// The vCenter cluster modules that keep machines on separate hosts. The controller maintains the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), transform = schema::atomic)]
    pub cluster_modules: Vec<ClusterModule>,
    /// Turns off cluster modules for this cluster, even if the feature gate NodeAntiAffinity is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_cluster_module: Option<bool>,
    /// The VSphereDeploymentZones to offer as failure domains. An empty selector selects all zones of the
    /// server. Without a selector, no zone is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::label_selector")]
    pub failure_domain_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Endpoint {
    /// The address or DNS name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub host: Option<String>,
    /// The TCP port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct IdentityRef {
    /// Secret or VSphereClusterIdentity. A Secret must be in the cluster's namespace, and have the keys
    /// username and password. It is deleted with the cluster only if it has the Cluster's name or its
    /// cluster-name label.
    pub kind: IdentityKind,
    /// The name of that object.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum IdentityKind {
    VSphereClusterIdentity,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterModule {
    /// True if the module is for the control plane, false for a MachineDeployment.
    pub control_plane: bool,
    /// The name of that control plane or MachineDeployment.
    #[schemars(length(min = 1, max = 253))]
    pub target_object_name: String,
    /// The ID of the module in vCenter.
    #[serde(rename = "moduleUUID")]
    #[schemars(length(min = 1, max = 2048))]
    pub module_uuid: String,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct VSphereClusterStatus {
    /// The conditions Ready, VCenterAvailable, FailureDomainsReady, ClusterModulesReady, ThumbprintCanonical,
    /// Paused and Synced. Synced holds the error of the last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
    /// The initialization state that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = schema::not_empty)]
    pub initialization: Option<Initialization>,
    /// The zones in which Cluster API may place machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub failure_domains: Vec<FailureDomain>,
    /// The version that the vCenter reports.
    #[serde(rename = "vCenterVersion", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub vcenter_version: Option<String>,
    /// Fields that will be removed together with the older API versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated<OldStatus>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name of the VSphereDeploymentZone.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Whether control-plane machines may be placed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<bool>,
    /// Free-form attributes of the zone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

impl VSphereClusterSpec {
    /// The name in `identityRef`, if it refers to this kind.
    pub fn identity(&self, kind: IdentityKind) -> Option<&str> {
        self.identity_ref.as_ref().filter(|identity| identity.kind == kind).map(|identity| &*identity.name)
    }

    pub fn allows_cluster_modules(&self) -> bool {
        self.disable_cluster_module != Some(true)
    }
}

impl HasConditions for VSphereClusterStatus {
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

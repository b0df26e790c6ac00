//! `hive.openshift.io/v1`, where each pool is an object of its own.

use keelson_core::{Failure, Report};
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::platform::{AzureMetadata, ClusterPlatform, PoolPlatform};
use super::status::PoolStatus;
use super::{ClusterConditions, Labels, Reference, Taint, nullable};

/// A pool's annotation that names the image of its machines, on AWS and GCP.
pub const IMAGE_OVERRIDE: &str = "hive.openshift.io/image-id-override";
/// A pool's annotation that applies changes of its platform settings to existing sets.
pub const OVERRIDE_PLATFORM: &str = "hive.openshift.io/override-machinepool-platform";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "ClusterDeployment", namespaced)]
#[kube(status = "ClusterStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterDeploymentSpec {
    pub installed: bool,
    pub cluster_metadata: Option<ClusterMetadata>,
    pub platform: ClusterPlatform,
    pub control_plane_config: ControlPlaneConfig,
    pub power_state: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterMetadata {
    #[serde(rename = "infraID")]
    pub infra_id: String,
    pub admin_kubeconfig_secret_ref: Reference,
    pub platform: PlatformMetadata,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct PlatformMetadata {
    pub azure: AzureMetadata,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ControlPlaneConfig {
    #[serde(rename = "apiURLOverride")]
    pub api_url_override: String,
    #[serde(rename = "apiServerIPOverride")]
    pub api_server_ip_override: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ClusterStatus {
    pub conditions: ClusterConditions,
}

/// Only `doctor` runs a pass over a v1 ClusterDeployment, and it never writes the status.
impl Report for ClusterStatus {
    fn show(&mut self, _: Option<&Failure>) {}

    fn shows_failure(&self) -> bool {
        false
    }

    fn stamp(&mut self, _: &Self, _: Option<i64>) {}
}

impl ClusterDeployment {
    /// Empty until the cluster is installed.
    pub fn infra_id(&self) -> &str {
        self.spec.cluster_metadata.as_ref().map_or("", |metadata| &metadata.infra_id)
    }

    /// Empty unless the cluster is installed on Azure.
    pub fn azure_resource_group(&self) -> &str {
        self.spec
            .cluster_metadata
            .as_ref()
            .map_or("", |metadata| &metadata.platform.azure.resource_group_name)
    }

    pub fn condition(&self, type_: &str) -> Option<bool> {
        self.status.as_ref()?.conditions.get(type_)
    }
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "MachinePool", namespaced)]
#[kube(status = "PoolStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct MachinePoolSpec {
    pub cluster_deployment_ref: Reference,
    pub name: String,
    pub replicas: Option<i64>,
    pub autoscaling: Option<Autoscaling>,
    pub platform: PoolPlatform,
    #[serde(deserialize_with = "nullable")]
    pub labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub machine_labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub taints: Vec<Taint>,
}

impl MachinePool {
    /// The trimmed value of an annotation, unless it is blank.
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations().get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    pub min_replicas: i32,
    pub max_replicas: i32,
}

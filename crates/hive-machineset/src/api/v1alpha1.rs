//! `hive.openshift.io/v1alpha1`, where a ClusterDeployment lists its pools.

use keelson_core::{Failure, Report};
use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::platform::{ClusterPlatform, PoolPlatform};
use super::{ClusterConditions, Labels, Reference, Taint, nullable};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1alpha1", kind = "ClusterDeployment", namespaced)]
#[kube(status = "ClusterStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterDeploymentSpec {
    pub installed: bool,
    pub platform: ClusterPlatform,
    pub platform_secrets: PlatformSecrets,
    pub compute: Option<Vec<ComputePool>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct PlatformSecrets {
    #[serde(deserialize_with = "nullable")]
    pub aws: AwsSecrets,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AwsSecrets {
    pub credentials: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ComputePool {
    pub name: String,
    pub replicas: Option<i64>,
    #[serde(deserialize_with = "nullable")]
    pub platform: PoolPlatform,
    #[serde(deserialize_with = "nullable")]
    pub labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    #[serde(rename = "infraID")]
    pub infra_id: String,
    pub admin_kubeconfig_secret: Reference,
    pub conditions: ClusterConditions,
}

/// Only Hive writes this status, so failures are reported in events.
impl Report for ClusterStatus {
    fn show(&mut self, _: Option<&Failure>) {}

    fn shows_failure(&self) -> bool {
        false
    }

    fn stamp(&mut self, _: &Self, _: Option<i64>) {}
}

//! The kinds of the remote cluster's Machine API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Labels, Taint, nullable};

pub const NAMESPACE: &str = "openshift-machine-api";

/// Names the pool that owns a MachineSet or MachineAutoscaler. An object without this label belongs to no
/// pool.
pub const POOL_LABEL: &str = "hive.openshift.io/machine-pool";
pub const MANAGED_LABEL: &str = "hive.openshift.io/managed";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";
pub const ROLE_LABEL: &str = "machine.openshift.io/cluster-api-machine-role";
pub const TYPE_LABEL: &str = "machine.openshift.io/cluster-api-machine-type";
/// The cluster's boot-image updates depend on this label.
pub const OS_STREAM_LABEL: &str = "machineconfiguration.openshift.io/osstream";
const OS_LABEL: &str = "machine.openshift.io/os-id";

/// The namespace and name of the ClusterDeployment on whose behalf a set was last written.
pub const DEPLOYMENT_ANNOTATION: &str = "keelson/cluster-deployment";
/// The labels and taints that a pool has applied to a set.
pub const APPLIED_ANNOTATION: &str = "keelson/applied";

pub const AWS_KIND: &str = "AWSMachineProviderConfig";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "MachineSet", namespaced)]
#[kube(status = "SetStatus", schema = "disabled", derive = "PartialEq")]
#[serde(default)]
pub struct MachineSetSpec {
    pub replicas: Option<i32>,
    #[serde(deserialize_with = "nullable")]
    pub selector: LabelSelector,
    #[serde(deserialize_with = "nullable")]
    pub template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Template {
    /// These labels are copied to each Machine.
    #[serde(deserialize_with = "nullable")]
    pub metadata: Labelled,
    #[serde(deserialize_with = "nullable")]
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Labelled {
    #[serde(skip_serializing_if = "Labels::is_empty", deserialize_with = "nullable")]
    pub labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetStatus {
    pub ready_replicas: i32,
    #[serde(flatten)]
    pub error: ErrorFields,
}

/// The error fields of a set or a Machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "Machine", namespaced)]
#[kube(status = "ErrorFields", schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// These labels are copied to the Node.
    #[serde(deserialize_with = "nullable")]
    pub metadata: Labelled,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub taints: Vec<Taint>,
    #[serde(deserialize_with = "nullable")]
    pub provider_spec: ProviderSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ProviderSpec {
    /// This is untyped JSON, so that an edit cannot drop a field that we do not know.
    pub value: Value,
}

impl MachineSet {
    pub fn pool(&self) -> Option<&str> {
        self.labels().get(POOL_LABEL).map(String::as_str)
    }

    pub fn deployment(&self) -> Option<&str> {
        self.annotations().get(DEPLOYMENT_ANNOTATION).map(String::as_str)
    }

    /// The providerSpec, if it has this kind. Its API group has changed over time, so that is not checked.
    pub fn provider_spec(&self, kind: &str) -> Option<&Value> {
        Some(&self.spec.template.spec.provider_spec.value).filter(|value| value["kind"] == kind)
    }

    pub fn aws_zone(&self) -> Option<&str> {
        self.provider_spec(AWS_KIND)?["placement"]["availabilityZone"]
            .as_str()
            .filter(|zone| !zone.is_empty())
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Windows sets have the worker role too, but their image and settings must not be copied to a pool.
    pub fn is_linux_worker(&self) -> bool {
        let labels = &self.spec.template.metadata.labels;
        labels.get(ROLE_LABEL).is_some_and(|role| role == "worker")
            && !labels.get(OS_LABEL).is_some_and(|os| os.eq_ignore_ascii_case("windows"))
    }
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "autoscaling.openshift.io", version = "v1beta1", kind = "MachineAutoscaler", namespaced)]
#[kube(schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineAutoscalerSpec {
    pub min_replicas: i32,
    pub max_replicas: i32,
    pub scale_target_ref: Value,
}

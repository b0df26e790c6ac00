//! CritControlPlane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::machine_template::{MachineTemplate, ObjectReference};
use super::{CritConfigSpec, is_default};

/// How many control-plane Machines there are, and what they are made from.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "controlplane.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "CritControlPlane",
    doc = "The control plane of a Cluster whose hosts run crit: its certificates, kubeconfig and Machines.",
    namespaced,
    shortname = "ccp",
    category = "cluster-api",
    status = "CritControlPlaneStatus",
    derive = "PartialEq",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(name = "Initialized", type_ = "boolean", json_path = ".status.initialized"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready Replicas", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated Replicas", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(
        name = "Unavailable Replicas",
        type_ = "integer",
        priority = "1",
        json_path = ".status.unavailableReplicas"
    ),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Progress",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Converged")].message"#
    ),
    printcolumn(
        name = "Error",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Synced")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct CritControlPlaneSpec {
    /// The number of Machines. Unless etcdTopology is External it must be 1, 3 or 5, must equal the
    /// size that e2d is given, and cannot be changed.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// The Kubernetes version, such as "v1.18.10". Changing it starts a rollout. A minor version
    /// can be neither skipped nor lowered.
    pub version: String,
    /// The spec of each Machine's CritConfig. Changing it starts a rollout.
    pub crit_config_spec: CritConfigSpec,
    /// Where etcd runs: Colocated, under e2d on these Machines, or External. Unset acts as Colocated.
    /// Once set, it cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_topology: Option<EtcdTopology>,
    /// The infrastructure provider's machine template. Set this or
    /// machineTemplate.spec.infrastructureRef; if both are set, they must name the same template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_template: Option<ObjectReference>,
    /// What the Machines are made from, in the form of Cluster API's v1beta2 contract.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_template: MachineTemplate,
    /// Replacement of Machines whose spec has not changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum EtcdTopology {
    Colocated,
    External,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Rollout {
    /// Once this time has passed, Machines that were created before it are replaced. Use this to renew the
    /// hosts' certificates, which are valid for a year. If rollouts are allowed, a rollout also starts
    /// automatically 60 days before they expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Time>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CritControlPlaneStatus {
    /// The label selector that matches the Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// How many Machines there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many Machines have a true Ready condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// How many Machines have a true Available condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_replicas: Option<i32>,
    /// How many Machines are not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable_replicas: Option<i32>,
    /// How many Machines match the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_to_date_replicas: Option<i32>,
    /// The same as upToDateReplicas, under its older name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_replicas: Option<i32>,
    /// True while at least one Machine is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The same as initialization.controlPlaneInitialized, under its older name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialized: Option<bool>,
    /// Milestones that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<PlaneInitialization>,
    /// The lowest Kubernetes version among the Machines, once the plane is initialized.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The Kubernetes versions among the Machines, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<VersionCount>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Never set, because Cluster API would treat the failure as permanent. See the conditions instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<String>,
    /// Never set, because Cluster API would treat the failure as permanent. See the conditions instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_message: Option<String>,
    /// Available says whether the control plane is serving. Converged says what the controller is doing or
    /// waiting for. Synced holds the error of the last reconcile. The other conditions give details.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlaneInitialization {
    /// True once workers can join. It stays true; later health is in the Available condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_initialized: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct VersionCount {
    /// A Kubernetes version.
    pub version: String,
    /// How many Machines have it.
    pub replicas: i32,
}

impl CritControlPlaneSpec {
    pub fn rollout_after(&self) -> Option<Timestamp> {
        self.rollout.after.as_ref().map(|time| time.0)
    }
}

impl HasConditions for CritControlPlaneStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

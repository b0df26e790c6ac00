//! Views of the kinds that keep a group of Machines.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::views::{GROUP, view};
use crate::{MachineDetailSpec, ProviderRef};

view!(MachineDeployment, GROUP, "machinedeployments");
view!(MachinePool, GROUP, "machinepools");
view!(KubeadmControlPlane, "controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes");

/// A group of worker Machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineDeployment {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    spec: GroupSpec,
}

/// A group of workers that the infrastructure provider scales, all from one bootstrap Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachinePool {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    spec: GroupSpec,
}

/// The control-plane Machines of a cluster that kubeadm runs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KubeadmControlPlane {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    spec: GroupSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    cluster_name: String,
    #[serde(alias = "machineTemplate")]
    template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Template {
    spec: MachineDetailSpec,
}

impl MachineDeployment {
    /// The infrastructure template that its Machines are made from.
    pub fn machine_template(&self) -> &ProviderRef {
        &self.spec.template.spec.infrastructure_ref
    }
}

impl KubeadmControlPlane {
    /// The infrastructure template that its Machines are made from.
    pub fn machine_template(&self) -> &ProviderRef {
        &self.spec.template.spec.infrastructure_ref
    }
}

impl MachinePool {
    /// The name of its Cluster.
    pub fn cluster_name(&self) -> &str {
        &self.spec.cluster_name
    }

    /// What each of its machines is like.
    pub fn machine(&self) -> &MachineDetailSpec {
        &self.spec.template.spec
    }
}

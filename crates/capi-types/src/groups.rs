//! Views of the kinds that manage a group of Machines.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::{GROUP, ProviderRef, view};

view!(MachineDeployment, GROUP, "machinedeployments");
view!(KubeadmControlPlane, "controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes");

/// A group of worker Machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineDeployment {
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
    spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TemplateSpec {
    infrastructure_ref: ProviderRef,
    failure_domain: String,
}

impl MachineDeployment {
    /// The infrastructure template that its Machines are made from.
    pub fn machine_template(&self) -> &ProviderRef {
        &self.spec.template.spec.infrastructure_ref
    }

    /// The name of its Cluster.
    pub fn cluster_name(&self) -> &str {
        &self.spec.cluster_name
    }

    /// The zone of its Machines. It is empty if they have none.
    pub fn failure_domain(&self) -> &str {
        &self.spec.template.spec.failure_domain
    }
}

impl KubeadmControlPlane {
    /// The infrastructure template that its Machines are made from.
    pub fn machine_template(&self) -> &ProviderRef {
        &self.spec.template.spec.infrastructure_ref
    }
}

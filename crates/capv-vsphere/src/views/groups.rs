//! Views of the kinds that manage a group of Machines.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_capi_types::{GROUP, ProviderRef, view};
use serde::Deserialize;

view!(MachineDeployment, GROUP, "machinedeployments");
view!(KubeadmControlPlane, "controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes");

/// A group of worker Machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineDeployment {
    pub metadata: ObjectMeta,
    spec: GroupSpec,
}

/// The control-plane Machines of a cluster that kubeadm runs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KubeadmControlPlane {
    pub metadata: ObjectMeta,
    spec: GroupSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct GroupSpec {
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

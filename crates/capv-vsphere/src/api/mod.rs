//! The kinds of `infrastructure.cluster.x-k8s.io` that this provider serves.
//!
//! Their doc comments are what `kubectl explain` prints.

mod rules;
pub mod v1beta1;
mod v1beta2;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_types::contract;
use keelson_core::crd;
use kube::CustomResourceExt;

pub use self::v1beta2::*;

pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = [
        crd::of::<VSphereClusterIdentity>(),
        crd::of::<VSphereCluster>(),
        rules::cluster_template(crd::of::<VSphereClusterTemplate>()),
        crd::of::<VSphereDeploymentZone>(),
        rules::failure_domain(crd::of::<VSphereFailureDomain>()),
        rules::machine(crd::of::<VSphereMachine>()),
        rules::machine_template(crd::of::<VSphereMachineTemplate>()),
        rules::vm(crd::of::<VSphereVM>()),
    ]
    .map(v1beta1::add_to);
    for crd in &mut crds {
        contract::label_crd(crd, "infrastructure-vsphere", &[("v1beta1", "v1beta1"), ("v1beta2", "v1beta2")]);
    }
    crds.into()
}

/// The names of the [`crds`]. This avoids building their schemas.
pub fn crd_names() -> Vec<&'static str> {
    vec![
        VSphereClusterIdentity::crd_name(),
        VSphereCluster::crd_name(),
        VSphereClusterTemplate::crd_name(),
        VSphereDeploymentZone::crd_name(),
        VSphereFailureDomain::crd_name(),
        VSphereMachine::crd_name(),
        VSphereMachineTemplate::crd_name(),
        VSphereVM::crd_name(),
    ]
}

#[cfg(test)]
mod tests;

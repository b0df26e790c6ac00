//! The kinds that this provider serves, all at v1alpha2.
//!
//! Their doc comments are what `kubectl explain` prints.

mod config;
mod machine_template;
mod plane;
mod rules;
#[cfg(test)]
mod tests;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_types::contract;
use keelson_core::crd;

pub use self::config::*;
pub use self::plane::*;

pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![crd::of::<CritConfig>(), crd::of::<CritConfigTemplate>()];
    for crd in &mut crds {
        contract::label_crd(crd, "bootstrap-crit", &[("v1beta1", "v1alpha2"), ("v1beta2", "v1alpha2")]);
    }
    // The plane gets only the v1beta2 label. The two contracts expect the machine template at different
    // paths, and with both labels Cluster API would pick one at random.
    let mut plane = crd::with_spec_rules(crd::of::<CritControlPlane>(), &rules::plane());
    // These rules compare the spec with the status, so they must be on the root of the schema.
    for root in
        plane.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        root.x_kubernetes_validations = Some(rules::version_changes());
    }
    contract::label_crd(&mut plane, "control-plane-crit", &[("v1beta2", "v1alpha2")]);
    crds.push(plane);
    crds
}

/// Default values are not serialised, so that equivalent specs serialise identically.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn is_absent_or_default<T: Default + PartialEq>(value: &Option<T>) -> bool {
    value.as_ref().is_none_or(is_default)
}

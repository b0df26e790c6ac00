//! The kinds of `infrastructure.cluster.x-k8s.io/v1beta1` that this provider serves.
//!
//! Their doc comments are what `kubectl explain` prints.

mod cluster;
mod machine;
mod rules;
mod templates;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_types::contract;
use keelson_core::crd;

pub use self::cluster::{PacketCluster, PacketClusterSpec, PacketClusterStatus, VipManager};
pub use self::machine::{PacketMachine, PacketMachineSpec, PacketMachineStatus};
use self::templates::PacketClusterTemplate;
pub use self::templates::PacketMachineTemplate;

pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        crd::with_spec_rules(crd::of::<PacketCluster>(), &rules::cluster()),
        crd::of::<PacketClusterTemplate>(),
        crd::with_spec_rules(crd::of::<PacketMachine>(), &rules::machine()),
        crd::of::<PacketMachineTemplate>(),
    ];
    for crd in &mut crds {
        contract::label_crd(crd, "infrastructure-packet", &[("v1beta1", "v1beta1"), ("v1beta2", "v1beta1")]);
    }
    crds
}

/// Trims a value, and returns `None` if it is blank. Go clients store an unset field as "".
pub fn non_blank(value: &str) -> Option<&str> {
    Some(value.trim()).filter(|value| !value.is_empty())
}

/// Like [`non_blank`], for an optional field.
pub fn non_blank_field(field: Option<&String>) -> Option<&str> {
    non_blank(field?)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn undocumented(schema: &Value, path: &str) -> Vec<String> {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        let missing = fields.flat_map(|(name, field)| {
            let path = format!("{path}.{name}");
            undocumented(field, &path).into_iter().chain(field["description"].is_null().then_some(path))
        });
        missing.collect()
    }

    #[test]
    fn every_field_has_a_description_and_none_looks_like_a_clusterctl_variable() {
        for crd in crds() {
            let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
            assert_eq!(undocumented(&schema["openAPIV3Schema"], &crd.spec.names.kind), [""; 0]);
            assert!(!schema.to_string().contains("${"), "clusterctl would take it for a variable");
        }
    }
}

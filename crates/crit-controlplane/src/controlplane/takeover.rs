//! Compares Machines that the Go controller created with the spec. The Go controller's hash cannot be
//! recomputed, so the fields are compared one by one.

use serde_json::Value;

use super::version::Version;
use super::{Desired, digest, names};
use crate::api::CritConfigSpec;
use crate::crit::Document;
use crate::views::MachineDetail;

/// Whether the Machine and its CritConfig match the plane's current spec.
pub fn matches_spec(
    desired: &Desired,
    spec: &CritConfigSpec,
    machine: &MachineDetail,
    config: &CritConfigSpec,
) -> bool {
    let clone = &machine.spec.infrastructure_ref;
    Version::parse(&machine.spec.version).as_ref() == Some(&desired.version)
        && clone.api_group == desired.template.api_group
        && clone.kind == names::clone_kind(&desired.template.kind)
        && names::is_named_after(&clone.name, &desired.template.name)
        && digest::fields_outside_document(config) == digest::fields_outside_document(spec)
        && Document::parse(&config.config)
            .is_ok_and(|stored| contains_values(stored.tree(), desired.document.tree(), ""))
}

/// Whether `stored` contains every value that the user `set` under the key `name`. The two are never equal,
/// because the Go controller added crit's defaults and normalised some values.
fn contains_values(stored: &Value, set: &Value, name: &str) -> bool {
    match (stored, set) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| contains_values(&stored[name], value, name))
        }
        // Go omits fields that have their zero value.
        (Value::Null, _) => digest::is_empty(set) || *set == false || *set == 0,
        (_, Value::Null) => true,
        (Value::Array(stored), Value::Array(set)) => {
            // The Go controller appended the endpoint's host to `extraSans`.
            let may_grow = usize::from(name == "extraSans");
            (set.len()..=set.len() + may_grow).contains(&stored.len())
                && stored.iter().zip(set).all(|(stored, set)| contains_values(stored, set, ""))
        }
        (Value::Object(_), Value::String(endpoint)) if name == "controlPlaneEndpoint" => {
            let host = stored["host"].as_str().unwrap_or_default();
            [host.to_owned(), format!("{host}:{}", stored["port"])].contains(endpoint)
        }
        (Value::String(stored), Value::String(set)) => {
            stored == set
                || set.is_empty()
                || name == "kubernetesVersion" && Version::parse(stored) == Version::parse(set)
                || stored.parse::<kube::core::Duration>().is_ok_and(|stored| set.parse() == Ok(stored))
        }
        _ => stored == set,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored() -> Value {
        json!({
            "clusterName": "crit", "controlPlaneEndpoint": {"host": "api", "port": 6443},
            "kubeAPIServer": {"extraSans": ["a", "api"]}, "etcd": {"endpoints": ["x", "y"]},
            "node": {"kubernetesVersion": "1.18.10", "kubelet": {"syncFrequency": "1m0s", "maxPods": 110}},
        })
    }

    #[test]
    fn crits_defaults_and_spellings_are_no_difference() {
        let set = json!({
            "controlPlaneEndpoint": "api:6443", "kubeAPIServer": {"extraSans": ["a"], "extraArgs": {}},
            "node": {"kubernetesVersion": "v1.18.10", "kubelet": {"syncFrequency": "60s", "serverTLSBootstrap": false}},
        });
        assert!(contains_values(&stored(), &set, ""));
    }

    #[test]
    fn a_value_that_the_user_set_differently_is_a_difference() {
        let edits = [
            json!({"node": {"kubelet": {"maxPods": 50}}}),
            json!({"node": {"cloudProvider": "aws"}}),
            json!({"etcd": {"endpoints": ["x"]}}),
            json!({"controlPlaneEndpoint": "api:443"}),
            json!({"clusterName": {"nested": "crit"}}),
        ];
        for set in edits {
            assert!(!contains_values(&stored(), &set, ""), "{set}");
        }
    }
}

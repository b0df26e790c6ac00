//! Judges the Machines that the Go controller made, whose hash cannot be computed here.

use serde_json::Value;

use super::version::Version;
use super::{Wanted, digest, names};
use crate::api::CritConfigSpec;
use crate::crit::Document;
use crate::views::MachineDetail;

/// Whether the Machine, with its CritConfig, is what the spec would give today.
pub fn agrees(
    wanted: &Wanted,
    spec: &CritConfigSpec,
    machine: &MachineDetail,
    config: &CritConfigSpec,
) -> bool {
    let clone = &machine.spec.infrastructure_ref;
    Version::parse(&machine.spec.version).as_ref() == Some(&wanted.version)
        && clone.api_group == wanted.template.api_group
        && clone.kind == names::clone_kind(&wanted.template.kind)
        && names::is_named_after(&clone.name, &wanted.template.name)
        && digest::beside_the_document(config) == digest::beside_the_document(spec)
        && Document::parse(&config.config)
            .is_ok_and(|stored| holds(stored.tree(), wanted.document.tree(), ""))
}

/// Whether `stored` has every value that the user `set` under the key `name`. The Go controller wrote the
/// document back with crit's defaults, and in its own spelling.
fn holds(stored: &Value, set: &Value, name: &str) -> bool {
    match (stored, set) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| holds(&stored[name], value, name))
        }
        // Go leaves out what is at its zero value.
        (Value::Null, _) => digest::is_empty(set) || *set == false || *set == 0,
        (_, Value::Null) => true,
        (Value::Array(stored), Value::Array(set)) => {
            // The endpoint's host was appended to these.
            let may_grow = usize::from(name == "extraSans");
            (set.len()..=set.len() + may_grow).contains(&stored.len())
                && stored.iter().zip(set).all(|(stored, set)| holds(stored, set, ""))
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
        assert!(holds(&stored(), &set, ""));
    }

    #[test]
    fn any_value_that_the_user_set_otherwise_is_one() {
        let edits = [
            json!({"node": {"kubelet": {"maxPods": 50}}}),
            json!({"node": {"cloudProvider": "aws"}}),
            json!({"etcd": {"endpoints": ["x"]}}),
            json!({"controlPlaneEndpoint": "api:443"}),
            json!({"clusterName": {"nested": "crit"}}),
        ];
        for set in edits {
            assert!(!holds(&stored(), &set, ""), "{set}");
        }
    }
}

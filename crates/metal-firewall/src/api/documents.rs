//! The metal-stack documents that are embedded in Gardener's objects, such as `providerConfig`.

use std::collections::BTreeMap;

use keelson_cloud::nullable;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const API_VERSION: &str = "metal.provider.extensions.gardener.cloud/v1alpha1";

pub trait Document: DeserializeOwned {
    const KIND: &str;

    /// Decodes the document. The error message is meant to follow the name of the field that holds the
    /// document.
    fn decode(raw: &Value) -> Result<Self, String> {
        if raw.is_null() {
            return Err(format!("is not set; it must hold the {}", Self::KIND));
        }
        if !raw.is_object() {
            return Err("is not an object".into());
        }
        for (field, expected) in [("apiVersion", API_VERSION), ("kind", Self::KIND)] {
            if !raw[field].is_null() && raw[field] != expected {
                return Err(format!("has the {field} {}, not {expected}", raw[field]));
            }
        }
        serde_path_to_error::deserialize(raw).map_err(|error| format!("cannot be decoded: {error}"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct InfrastructureConfig {
    #[serde(rename = "partitionID", deserialize_with = "nullable")]
    pub partition: String,
    #[serde(rename = "projectID", deserialize_with = "nullable")]
    pub project: String,
    #[serde(deserialize_with = "nullable")]
    pub firewall: FirewallConfig,
}

impl Document for InfrastructureConfig {
    const KIND: &str = "InfrastructureConfig";
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FirewallConfig {
    #[serde(deserialize_with = "nullable")]
    pub size: String,
    #[serde(deserialize_with = "nullable")]
    pub image: String,
    #[serde(deserialize_with = "nullable")]
    pub networks: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub egress_rules: Vec<EgressRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EgressRule {
    #[serde(rename = "networkID", deserialize_with = "nullable")]
    pub network: String,
    #[serde(deserialize_with = "nullable")]
    pub ips: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProviderStatus {
    #[serde(deserialize_with = "nullable")]
    pub firewall: FirewallStatus,
}

impl Document for ProviderStatus {
    const KIND: &str = "InfrastructureStatus";
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct FirewallStatus {
    #[serde(rename = "machineID", deserialize_with = "nullable")]
    machine_id: String,
    /// Whether the machine has ever been ready. Only the managed mode sets this.
    pub succeeded: Option<bool>,
}

impl FirewallStatus {
    pub fn of(partition: &str, machine: &str, succeeded: bool) -> Self {
        Self { machine_id: format!("metal:///{partition}/{machine}"), succeeded: Some(succeeded) }
    }

    pub fn cleared() -> Self {
        Self { machine_id: String::new(), succeeded: Some(false) }
    }

    pub fn without_readiness(&self) -> Self {
        Self { machine_id: self.machine_id.clone(), succeeded: None }
    }

    /// The ID of the firewall's machine. It does not prove ownership, because the hardware may have gone to
    /// another tenant since.
    pub fn machine(&self) -> Option<&str> {
        self.machine_id.rsplit('/').next().filter(|id| !id.is_empty())
    }

    /// Writes this into a `providerStatus`, and keeps the other fields of that document.
    pub fn write_into(&self, raw: &mut Value) {
        if !raw.is_object() {
            *raw = json!({});
        }
        raw["apiVersion"] = API_VERSION.into();
        raw["kind"] = ProviderStatus::KIND.into();
        raw["firewall"] = match self.succeeded {
            Some(succeeded) => json!({"machineID": self.machine_id, "succeeded": succeeded}),
            None => json!({"machineID": self.machine_id}),
        };
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudProfileConfig {
    #[serde(deserialize_with = "nullable")]
    metal_control_planes: BTreeMap<String, ControlPlane>,
}

impl Document for CloudProfileConfig {
    const KIND: &str = "CloudProfileConfig";
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ControlPlane {
    #[serde(deserialize_with = "nullable")]
    endpoint: String,
    #[serde(deserialize_with = "nullable")]
    partitions: BTreeMap<String, Value>,
}

impl CloudProfileConfig {
    /// The name and the endpoint of the control plane that has the partition. If several have it, the first
    /// by name is used.
    pub fn control_plane_of(&self, partition: &str) -> Option<(&str, &str)> {
        let mut planes = self.metal_control_planes.iter();
        let (name, plane) = planes.find(|(_, plane)| plane.partitions.contains_key(partition))?;
        Some((name, &plane.endpoint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_unknown_fields_are_accepted() {
        let firewall =
            json!({"size": "s", "networks": null, "egressRules": [{"ips": null}], "rateLimits": [1]});
        let config = InfrastructureConfig::decode(&json!({"projectID": "p", "firewall": firewall})).unwrap();
        assert_eq!((&*config.project, &*config.firewall.size, config.firewall.networks.len()), ("p", "s", 0));
    }

    #[test]
    fn the_error_for_a_bad_document_says_where_it_is_wrong() {
        let cases = [
            (Value::Null, "is not set"),
            (json!([]), "is not an object"),
            (json!({"kind": "WorkerConfig"}), r#"has the kind "WorkerConfig""#),
            (json!({"apiVersion": "aws/v1"}), r#"has the apiVersion "aws/v1""#),
            (json!({"firewall": {"networks": "internet"}}), "firewall.networks: invalid type"),
        ];
        for (raw, expected) in cases {
            let error = InfrastructureConfig::decode(&raw).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_machine_is_what_follows_the_last_slash() {
        for (id, machine) in
            [("metal:///p/m", Some("m")), ("m", Some("m")), ("", None), ("metal:///p/", None)]
        {
            let status = ProviderStatus::decode(&json!({"firewall": {"machineID": id}})).unwrap();
            assert_eq!(status.firewall.machine(), machine);
        }
    }

    #[test]
    fn a_written_status_names_its_kind_and_keeps_unknown_fields() {
        let mut raw = json!({"other": 1, "firewall": "broken"});
        FirewallStatus::of("p", "m", true).write_into(&mut raw);
        let firewall = json!({"machineID": "metal:///p/m", "succeeded": true});
        let expected = json!({"apiVersion": API_VERSION, "kind": "InfrastructureStatus", "other": 1, "firewall": firewall});
        assert_eq!(raw, expected);
    }

    #[test]
    fn of_several_control_planes_with_the_partition_the_first_by_name_wins() {
        let plane =
            |endpoint: &str, partition: &str| json!({"endpoint": endpoint, "partitions": {partition: null}});
        let planes = json!({"c": plane("3", "p"), "b": plane("2", "p"), "a": plane("1", "other")});
        let profile = CloudProfileConfig::decode(&json!({"metalControlPlanes": planes})).unwrap();
        assert_eq!((profile.control_plane_of("p"), profile.control_plane_of("q")), (Some(("b", "2")), None));
    }
}

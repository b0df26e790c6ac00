//! A digest of the parts of a plane's spec that can only be changed by replacing the Machines.
//!
//! Changing how the digest is computed would roll out every control plane when the controller is upgraded.
//! The digest therefore ignores YAML layout, and a new field must not affect it while that field is unset.

use aws_lc_rs::digest::{SHA256, digest};
use keelson_capi_types::ProviderRef;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::version::Version;
use crate::api::CritConfigSpec;
use crate::crit::Document;

/// The annotation on each Machine that holds the digest of the spec that the Machine was created from.
pub const ANNOTATION: &str = "keelson/spec-digest";
/// The label that holds the first characters of the digest. The Go controller kept its own hash here.
pub const LABEL: &str = "crit.controlplane.cluster.x-k8s.io/hash";
const LABEL_LENGTH: usize = 10;

pub fn of(version: &Version, template: &ProviderRef, config: &CritConfigSpec, document: &Document) -> String {
    let mut covered = json!({
        "version": version.to_string(),
        "template": [template.api_group, template.kind, template.name],
        "hosts": fields_outside_document(config),
        "document": document.tree(),
    });
    covered.sort_all_objects();
    hex::encode(hash(&covered.to_string()))
}

pub fn hash(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}

/// Records on an object the digest of the spec that the object was made from.
pub fn stamp(meta: &mut ObjectMeta, digest: &str) {
    meta.annotations.get_or_insert_default().insert(ANNOTATION.into(), digest.into());
    meta.labels.get_or_insert_default().insert(LABEL.into(), digest.chars().take(LABEL_LENGTH).collect());
}

/// The fields of a CritConfig spec other than `config`. Empty and default values are left out.
pub fn fields_outside_document(config: &CritConfigSpec) -> Value {
    let mut fields = json!(config);
    if let Value::Object(fields) = &mut fields {
        // `format` has only one possible value.
        fields.retain(|name, value| {
            !matches!((name.as_str(), value), ("config" | "format", _) | ("verbosity", Value::Bool(false)))
        });
    }
    without_empties(fields)
}

fn without_empties(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (name, without_empties(value)));
            fields.filter(|(_, value)| !is_empty(value)).collect()
        }
        Value::Array(items) => items.into_iter().map(without_empties).collect(),
        scalar => scalar,
    }
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || [json!(""), json!([]), json!({})].contains(value)
}

#[cfg(test)]
mod tests {
    use super::super::Desired;
    use super::*;

    const DOCUMENT: &str =
        "apiVersion: crit.sh/v1alpha2\nkind: ControlPlaneConfiguration\nnode:\n  cloudProvider: aws\n";

    fn digest_with(edits: &[(&str, Value)]) -> String {
        let mut spec = json!({
            "replicas": 3, "version": "v1.18.10",
            "infrastructureTemplate": {"apiVersion": "infra.example/v1", "kind": "BoxTemplate", "name": "a"},
            "critConfigSpec": {"config": DOCUMENT, "preCritCommands": ["one", "two"]},
        });
        for (path, value) in edits {
            *path.split('.').fold(&mut spec, |parent, name| &mut parent[name]) = value.clone();
        }
        Desired::from_spec(&serde_json::from_value(spec).unwrap()).unwrap().digest
    }

    #[test]
    fn the_digest_of_a_known_spec_never_changes() {
        assert_eq!(digest_with(&[]), "621f0c7b4297a5bf34ae71cf9e38f7c0dd6f34f96f0c37bb348f56055bc25e3d");
    }

    #[test]
    fn an_equivalent_spec_has_the_same_digest() {
        let reference = json!({"apiGroup": "infra.example", "kind": "BoxTemplate", "name": "a"});
        let reformatted = "# ours\r\n{node: {cloudProvider: 'aws'}, kind: ControlPlaneConfiguration, apiVersion: crit.sh/v1alpha2}";
        let equivalents = [
            vec![("replicas", json!(5)), ("version", json!("1.18.10")), ("etcdTopology", json!("External"))],
            vec![("infrastructureTemplate.apiVersion", json!("infra.example/v2"))],
            vec![
                ("infrastructureTemplate", Value::Null),
                ("machineTemplate.spec.infrastructureRef", reference),
            ],
            vec![
                ("critConfigSpec.config", json!(reformatted)),
                ("critConfigSpec.format", json!("cloud-config")),
            ],
            vec![("critConfigSpec.verbosity", json!(false)), ("critConfigSpec.ntp", json!({"servers": []}))],
            vec![("machineTemplate.metadata.labels.a", json!("b"))],
        ];
        for edits in equivalents {
            assert_eq!(digest_with(&edits), digest_with(&[]), "{edits:?}");
        }
    }

    #[test]
    fn any_change_that_affects_a_host_changes_the_digest() {
        let changes = [
            ("version", json!("v1.18.11")),
            ("infrastructureTemplate.name", json!("b")),
            ("critConfigSpec.config", json!(DOCUMENT.replace("aws", "external"))),
            ("critConfigSpec.preCritCommands", json!(["two", "one"])),
            ("critConfigSpec.ntp.enabled", json!(false)),
        ];
        for change in changes {
            assert_ne!(digest_with(std::slice::from_ref(&change)), digest_with(&[]), "{change:?}");
        }
    }
}

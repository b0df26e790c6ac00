//! The digest of all in a plane's spec that only a new Machine can follow.
//!
//! A change here would replace every control plane on upgrade. So it covers meaning and not layout, and
//! a field that is added later must leave it alone while it is unset.

use aws_lc_rs::digest::{SHA256, digest};
use keelson_capi_types::ProviderRef;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::version::Version;
use crate::api::CritConfigSpec;
use crate::crit::Document;

/// On each Machine, the digest of the spec that it was made from.
pub const ANNOTATION: &str = "keelson/spec-digest";
/// The start of the digest, where the Go controller had its own hash.
pub const LABEL: &str = "crit.controlplane.cluster.x-k8s.io/hash";
const LABEL_LENGTH: usize = 10;

pub fn of(version: &Version, template: &ProviderRef, config: &CritConfigSpec, document: &Document) -> String {
    let mut covered = json!({
        "version": version.to_string(),
        "template": [template.api_group, template.kind, template.name],
        "hosts": beside_the_document(config),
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

/// The fields of a config other than its document, without those that are empty or at their default.
pub fn beside_the_document(config: &CritConfigSpec) -> Value {
    let mut fields = json!(config);
    if let Value::Object(fields) = &mut fields {
        // `format` has only the one value.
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
    use super::super::Wanted;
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
        Wanted::from_spec(&serde_json::from_value(spec).unwrap()).unwrap().digest
    }

    #[test]
    fn the_digest_of_a_known_spec_never_changes() {
        assert_eq!(digest_with(&[]), "621f0c7b4297a5bf34ae71cf9e38f7c0dd6f34f96f0c37bb348f56055bc25e3d");
    }

    #[test]
    fn another_way_to_say_the_same_replaces_nothing() {
        let reference = json!({"apiGroup": "infra.example", "kind": "BoxTemplate", "name": "a"});
        let relaid = "# ours\r\n{node: {cloudProvider: 'aws'}, kind: ControlPlaneConfiguration, apiVersion: crit.sh/v1alpha2}";
        let restatements = [
            vec![("replicas", json!(5)), ("version", json!("1.18.10")), ("etcdTopology", json!("External"))],
            vec![("infrastructureTemplate.apiVersion", json!("infra.example/v2"))],
            vec![
                ("infrastructureTemplate", Value::Null),
                ("machineTemplate.spec.infrastructureRef", reference),
            ],
            vec![("critConfigSpec.config", json!(relaid)), ("critConfigSpec.format", json!("cloud-config"))],
            vec![("critConfigSpec.verbosity", json!(false)), ("critConfigSpec.ntp", json!({"servers": []}))],
            vec![("machineTemplate.metadata.labels.a", json!("b"))],
        ];
        for edits in restatements {
            assert_eq!(digest_with(&edits), digest_with(&[]), "{edits:?}");
        }
    }

    #[test]
    fn whatever_a_host_would_notice_changes_it() {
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

//! Schemas for shared types, where this API is stricter than the type.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// Server-side apply replaces the list as a whole.
pub fn atomic(list: &mut Schema) {
    merge(list, &json!({"x-kubernetes-list-type": "atomic"}));
}

pub fn not_empty(object: &mut Schema) {
    merge(object, &json!({"minProperties": 1}));
}

/// Restricts the list to Kubernetes' standard form of conditions.
pub fn conditions(list: &mut Schema) {
    let type_ = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
    let reason = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";
    let stricter = json!({
        "maxItems": 32,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "required": ["lastTransitionTime", "message", "reason", "status", "type"],
            "properties": {
                "type": {"maxLength": 316, "pattern": type_},
                "status": {"enum": ["True", "False", "Unknown"]},
                "reason": {"minLength": 1, "maxLength": 1024, "pattern": reason},
                "message": {"maxLength": 32768, "default": null},
                "observedGeneration": {"minimum": 0},
                "severity": null,
            },
        },
    });
    merge(list, &stricter);
}

pub fn machine_addresses(list: &mut Schema) {
    let fields = json!({
        "type": {"enum": ["Hostname", "ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS"]},
        "address": {"minLength": 1, "maxLength": 256},
    });
    merge(list, &json!({"items": {"properties": fields}}));
}

pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be present, with these values.",
                "type": "object",
                "additionalProperties": {"type": "string"},
            },
            "matchExpressions": {
                "description": "Tests on labels that must all pass.",
                "type": "array",
                "x-kubernetes-list-type": "atomic",
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"description": "The label to test.", "type": "string"},
                        "operator": {"description": "In, NotIn, Exists or DoesNotExist.", "type": "string"},
                        "values": {
                            "description": "The values for In and NotIn.",
                            "type": "array",
                            "x-kubernetes-list-type": "atomic",
                            "items": {"type": "string"},
                        },
                    },
                },
            },
        },
    })
}

pub fn quantity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
    })
}

fn merge(schema: &mut Schema, patch: &Value) {
    let mut value = std::mem::take(schema).to_value();
    json_patch::merge(&mut value, patch);
    *schema = value.try_into().unwrap_or_default();
}

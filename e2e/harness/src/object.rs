//! Kubernetes objects as plain JSON, so that tests share no type with what they test.

use std::fmt;
use std::ops::Deref;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

/// An object as the API server returned it. Index it like any JSON value; it prints as YAML.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Object(pub Value);

/// An entry of `status.conditions`. Absent fields are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The human-readable cause.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: String,
    /// The generation that it describes.
    pub observed_generation: Option<i64>,
}

/// An event about an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Whether its type is `Warning`.
    pub is_warning: bool,
    /// What happened, in one word.
    pub reason: String,
    /// The human-readable description.
    pub note: String,
}

impl Object {
    /// The string at a JSON pointer such as `/spec/providerID`, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    /// One of a Secret's values, decoded.
    pub fn secret_value(&self, key: &str) -> Result<String> {
        let encoded = self["data"][key].as_str().with_context(|| format!("{} has no {key}", self.name()))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
    }

    /// The object's finalizers.
    pub fn finalizers(&self) -> Vec<&str> {
        self.items("/metadata/finalizers").filter_map(Value::as_str).collect()
    }

    /// Whether the object has a deletion timestamp.
    pub fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// The condition of this type; all empty if there is none.
    pub fn condition(&self, type_: &str) -> Condition {
        let found = self.items("/status/conditions").find(|condition| condition["type"] == type_);
        let found = found.unwrap_or(&Value::Null);
        let text = |field: &str| found[field].as_str().unwrap_or_default().to_owned();
        Condition {
            status: text("status"),
            reason: text("reason"),
            message: text("message"),
            last_transition_time: text("lastTransitionTime"),
            observed_generation: found["observedGeneration"].as_i64(),
        }
    }

    /// Whether the condition of this type is `True`.
    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_).status == "True"
    }

    /// The name of the object's owner of this kind.
    pub fn owner(&self, kind: &str) -> Option<&str> {
        self.items("/metadata/ownerReferences").find(|owner| owner["kind"] == kind)?["name"].as_str()
    }

    /// A reference by which a dependent names this object as its owner.
    pub fn as_owner(&self) -> Value {
        json!({
            "apiVersion": self["apiVersion"],
            "kind": self["kind"],
            "name": self.name(),
            "uid": self["metadata"]["uid"],
        })
    }

    /// A reference by which a dependent names this object as its controller.
    pub fn as_controller(&self) -> Value {
        let mut reference = self.as_owner();
        merge(&mut reference, json!({"controller": true, "blockOwnerDeletion": true}));
        reference
    }

    /// The items of the list at a JSON pointer; none if it is absent.
    pub fn items<'a>(&'a self, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.0.clone();
        merge(&mut shown, json!({"metadata": {"managedFields": null}}));
        f.write_str(&serde_saphyr::to_string(&shown).unwrap_or_else(|_| shown.to_string()))
    }
}

impl From<&Object> for Event {
    fn from(event: &Object) -> Self {
        Self {
            is_warning: event["type"] == "Warning",
            reason: event.text("/reason").to_owned(),
            note: event.text("/note").to_owned(),
        }
    }
}

/// Applies a JSON merge patch: objects merge, `null` removes, and anything else replaces.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *target = patch;
        return;
    };
    let mut merged = match target.take() {
        Value::Object(existing) => existing,
        _ => serde_json::Map::new(),
    };
    for (key, value) in fields {
        if value.is_null() {
            merged.remove(&key);
        } else {
            merge(merged.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = merged.into();
}

/// The merge patch that turns `old` into `new`.
pub fn replacing(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else { return new.clone() };
    old_fields.keys().chain(new_fields.keys()).map(|key| (key, replacing(&old[key], &new[key]))).collect()
}

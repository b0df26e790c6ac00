//! Works out what applying a manifest does to a stored object.
//!
//! Applying sets the manifest's fields, and removes those that the previous manifest had and this one lacks.
//! Fields that others have written stay.

use serde_json::{Map, Value};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The merge patch that applies `manifest` to `stored`.
pub(super) fn patch(stored: &Value, manifest: &Value) -> Value {
    let mut patch = manifest.clone();
    add_removals(&mut patch, &previous_manifest(stored, manifest));
    patch
}

/// The fields of the manifest that was applied last. Client-side apply keeps it in an annotation. With
/// server-side apply or Helm, `managedFields` has its field names.
fn previous_manifest(stored: &Value, manifest: &Value) -> Value {
    let metadata = &stored["metadata"];
    let annotated =
        metadata["annotations"][LAST_APPLIED].as_str().and_then(|text| text.parse::<Value>().ok());
    let mut previous = annotated.unwrap_or_else(|| {
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let appliers = entries.filter(|entry| entry["operation"] == "Apply" || entry["manager"] == "helm");
        // Several tools may apply parts of one object. The one with the most fields in common is this file's.
        let owned = appliers.map(|entry| field_names(&entry["fieldsV1"]));
        owned.max_by_key(|owned| common_fields(owned, manifest)).unwrap_or_default()
    });
    remove_server_fields(&mut previous);
    previous
}

/// Turns a `fieldsV1` set into an object with the same fields. A list counts as one field.
fn field_names(set: &Value) -> Value {
    let entries = set.as_object().into_iter().flatten();
    let fields: Map<_, _> = entries
        .filter_map(|(key, below)| Some((key.strip_prefix("f:")?.into(), field_names(below))))
        .collect();
    if fields.is_empty() { Value::Bool(true) } else { fields.into() }
}

fn common_fields(one: &Value, other: &Value) -> usize {
    let fields = one.as_object().into_iter().flatten();
    fields.filter_map(|(name, below)| Some(1 + common_fields(below, other.get(name)?))).sum()
}

fn add_removals(patch: &mut Value, previous: &Value) {
    let (Some(patch), Some(previous)) = (patch.as_object_mut(), previous.as_object()) else { return };
    for (name, before) in previous {
        // Others add labels and annotations too, so only the manifest's own entries are removed.
        let is_shared = ["labels", "annotations"].contains(&name.as_str());
        let absent = if is_shared { Value::Object(Map::new()) } else { Value::Null };
        add_removals(patch.entry(name).or_insert(absent), before);
    }
}

/// Removes what the output of `kubectl get` has, but applying it does not set.
pub(super) fn remove_server_fields(manifest: &mut Value) {
    const SET_BY_SERVER: [&str; 7] = [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "managedFields",
        "selfLink",
    ];
    let Some(fields) = manifest.as_object_mut() else { return };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|name, _| !SET_BY_SERVER.contains(&name.as_str()));
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(LAST_APPLIED);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_previous_manifest_set_is_removed_whichever_tool_applied_it() {
        let previous = json!({"metadata": {"labels": {"mine": "1"}}, "spec": {"size": 1, "old": {"a": 1}}});
        let owned = json!({"f:metadata": {"f:labels": {"f:mine": {}}}, "f:spec": {"f:size": {}, "f:old": {"f:a": {}}}});
        let other =
            json!({"operation": "Apply", "manager": "other", "fieldsV1": {"f:spec": {"f:theirs": {}}}});
        for metadata in [
            json!({"annotations": {LAST_APPLIED: previous.to_string()}}),
            json!({"managedFields": [{"operation": "Apply", "manager": "flux", "fieldsV1": owned}, other]}),
            json!({"managedFields": [other, {"operation": "Update", "manager": "helm", "fieldsV1": owned}]}),
        ] {
            let patch = patch(&json!({"metadata": metadata}), &json!({"metadata": {}, "spec": {"size": 2}}));
            assert_eq!(
                patch,
                json!({"metadata": {"labels": {"mine": null}}, "spec": {"size": 2, "old": null}})
            );
        }
    }

    #[test]
    fn nothing_is_removed_from_an_object_that_was_never_applied() {
        let created = json!({"operation": "Update", "manager": "kubectl-create", "fieldsV1": {"f:spec": {"f:old": {}}}});
        let manifest = json!({"spec": {"size": 2}});
        assert_eq!(patch(&json!({"metadata": {"managedFields": [created]}}), &manifest), manifest);
    }
}

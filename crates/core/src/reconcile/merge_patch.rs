//! JSON merge patches (RFC 7386) that contain only what changed, so that fields unknown to us are kept.

use serde_json::{Map, Value};

/// The patch that turns `old` into `new`, or `None` if they are equal.
pub fn between(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter_map(|(key, value)| {
        between(old.get(key).unwrap_or(&Value::Null), value).map(|patch| (key.clone(), patch))
    });
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// A three-way merge: applies the changes from `base` to `ours` onto `theirs`. Conditions are merged by type.
/// If both sides changed any other list, theirs wins. If both changed a scalar, ours wins.
pub(super) fn rebase(base: &Value, ours: &Value, theirs: &Value) -> Value {
    if ours == base || theirs == base {
        return if ours == base { theirs } else { ours }.clone();
    }
    match (ours, theirs) {
        (Value::Object(our_fields), Value::Object(their_fields)) => {
            let names = our_fields.keys().chain(their_fields.keys());
            let fields = names.map(|name| (name.clone(), rebase(&base[name], &ours[name], &theirs[name])));
            Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
        }
        (Value::Array(our_items), Value::Array(their_items)) => {
            let items = their_items.iter().chain(our_items);
            let types = items.map(|item| item.get("status").and(item["type"].as_str()));
            let Some(types) = types.collect::<Option<Vec<_>>>() else {
                return theirs.clone();
            };
            let mut merged: Vec<Value> = Vec::new();
            for kind in types {
                let [base, ours, theirs] = [base, ours, theirs].map(|list| {
                    list.as_array().and_then(|items| items.iter().find(|item| item["type"] == kind))
                });
                let condition = if ours == base { theirs } else { ours };
                merged.extend(condition.filter(|condition| !merged.contains(condition)).cloned());
            }
            Value::Array(merged)
        }
        _ => ours.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn only_what_changed_is_named() {
        let old = json!({"a": {"same": 1, "edited": 1, "removed": 1}, "list": [1]});
        let new = json!({"a": {"same": 1, "edited": 2}, "list": [1]});
        assert_eq!(between(&old, &new), Some(json!({"a": {"edited": 2, "removed": null}})));
        assert_eq!(between(&old, &old), None);
    }

    #[test]
    fn a_rebase_keeps_the_changes_of_both_writers() {
        let status = |ready, health, id, list| {
            let conditions =
                [json!({"type": "Ready", "status": ready}), json!({"type": "Health", "status": health})];
            json!({"conditions": conditions, "id": id, "list": [list]})
        };
        let (base, ours, theirs) = (status(0, 0, 0, 0), status(1, 0, 7, 1), status(0, 2, 0, 2));
        assert_eq!(rebase(&base, &ours, &theirs), status(1, 2, 7, 2));
    }

    fn document() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![(0..3u8).prop_map(Value::from), Just(json!([1])), Just(json!([]))];
        leaf.prop_recursive(3, 16, 3, |inner| {
            prop::collection::btree_map("[a-c]", inner, 0..3).prop_map(|map| json!(map))
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn applying_the_patch_gives_the_new_document(mut old in document(), new in document()) {
            if let Some(patch) = between(&old, &new) {
                json_patch::merge(&mut old, &patch);
            }
            prop_assert_eq!(old, new);
        }
    }
}

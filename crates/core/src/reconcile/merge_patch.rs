//! JSON merge patches (RFC 7386) that name only what changed, so fields we do not know survive.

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

//! Finds the values that a round trip through the other version changes, and restores them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Each difference repeats the path to it, so a long key above many values would multiply the memory. An
/// object at a longer pointer counts as one value.
const MAX_POINTER_BYTES: usize = 256;

/// One value before and after the round trip. Null means that it is absent.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Difference {
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub was: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    became: Value,
}

/// The differences between two documents, by JSON pointer. A list counts as one value, because an edit can
/// move its items.
pub fn between(was: &Value, became: &Value) -> BTreeMap<String, Difference> {
    let mut found = BTreeMap::new();
    let mut pending = vec![(String::new(), was, became)];
    while let Some((pointer, was, became)) = pending.pop() {
        match (was, became) {
            _ if was == became => {}
            (Value::Object(one), Value::Object(other)) if pointer.len() <= MAX_POINTER_BYTES => {
                for key in one.keys().chain(other.keys().filter(|key| !one.contains_key(*key))) {
                    let escaped = key.replace('~', "~0").replace('/', "~1");
                    pending.push((format!("{pointer}/{escaped}"), &was[key], &became[key]));
                }
            }
            _ => drop(found.insert(pointer, Difference { was: was.clone(), became: became.clone() })),
        }
    }
    found
}

/// Restores each value that has not been edited since the round trip.
pub fn undo(document: &mut Value, differences: impl IntoIterator<Item = (String, Difference)>) {
    for (pointer, Difference { was, became }) in differences {
        let Some((parent, key)) = pointer.rsplit_once('/') else { continue };
        let Some(Value::Object(fields)) = document.pointer_mut(parent) else { continue };
        let key = key.replace("~1", "/").replace("~0", "~");
        if *fields.get(&key).unwrap_or(&Value::Null) != became {
            continue;
        }
        if was.is_null() {
            fields.remove(&key);
        } else {
            fields.insert(key, was);
        }
    }
}

//! Lists the fields of a spec, and makes up a new value for any of them.
//!
//! A path looks like `network.devices[].mtu`, where `[]` stands for the first item of a list.

use serde_json::{Value, json};

/// The paths of all fields that hold no further fields. Where the schema is open, `value` shows the fields.
pub fn leaves(schema: &Value, value: &Value, path: &str) -> Vec<String> {
    if fields_of(&schema["items"], &value[0]).is_some() {
        return leaves(&schema["items"], &value[0], &format!("{path}[]"));
    }
    let Some(names) = fields_of(schema, value) else { return vec![path.to_owned()] };
    let dot = if path.is_empty() { "" } else { "." };
    let within =
        |name: &String| leaves(&schema["properties"][name], &value[name], &format!("{path}{dot}{name}"));
    names.keys().flat_map(within).collect()
}

fn fields_of<'a>(schema: &'a Value, value: &'a Value) -> Option<&'a serde_json::Map<String, Value>> {
    let is_map = !schema["additionalProperties"].is_null();
    schema["properties"].as_object().or(value.as_object().filter(|_| !is_map))
}

/// Sets a field to `new`, or else to a made-up value. A missing parent is added with its required fields.
pub fn change(mut schema: &Value, mut value: &mut Value, path: &str, new: Option<&Value>) {
    for segment in path.split('.') {
        let name = segment.trim_end_matches("[]");
        if value.is_null() {
            *value = required_fields(schema);
        }
        (schema, value) = (&schema["properties"][name], &mut value[name]);
        if name != segment {
            if value.get(0).is_none() {
                *value = json!([null]);
            }
            (schema, value) = (&schema["items"], &mut value[0]);
        }
    }
    *value = new.cloned().unwrap_or_else(|| other_than(value, schema));
}

fn required_fields(schema: &Value) -> Value {
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.map(|name| (name, other_than(&Value::Null, &schema["properties"][name]))).collect()
}

fn other_than(old: &Value, schema: &Value) -> Value {
    let mut choices = schema["enum"].as_array().into_iter().flatten();
    if let Some(choice) = choices.find(|choice| *choice != old && *choice != "") {
        return choice.clone();
    }
    match (schema["type"].as_str(), old) {
        (Some("boolean"), _) | (_, Value::Bool(_)) => json!(*old != true),
        (Some("integer"), _) | (_, Value::Number(_)) => {
            json!(old.as_i64().or(schema["minimum"].as_i64()).unwrap_or(1) + 1)
        }
        (Some("array"), _) | (_, Value::Array(_)) => json!([other_than(&Value::Null, &schema["items"])]),
        (Some("object"), _) if schema["additionalProperties"].is_null() => required_fields(schema),
        (Some("object"), _) => json!({"changed": other_than(&Value::Null, &schema["additionalProperties"])}),
        _ if schema["x-kubernetes-int-or-string"] == true => json!("2Gi"),
        _ if schema["format"] == "date-time" => json!("2020-01-01T00:00:00Z"),
        _ => json!("changed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Value {
        let disk = json!({"required": ["name"], "properties": {"name": {"type": "string"}, "size": {"type": "integer"}}});
        json!({"properties": {
            "disks": {"type": "array", "items": disk},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "mode": {"type": "string", "enum": ["soft", "hard"]},
            "open": {"type": "object"},
        }})
    }

    #[test]
    fn fields_come_from_the_schema_and_where_that_is_open_from_the_object() {
        let spec = json!({"labels": {"a": "b"}, "open": {"rules": [{"port": 1}], "tags": ["a"]}});
        let expected = ["disks[].name", "disks[].size", "labels", "mode", "open.rules[].port", "open.tags"];
        assert_eq!(leaves(&schema(), &spec, ""), expected);
    }

    #[test]
    fn a_made_up_value_differs_and_comes_with_what_its_parent_requires() {
        let mut spec = json!({"mode": "soft", "open": {"port": 1}});
        for path in ["disks[].size", "mode", "open.port"] {
            change(&schema(), &mut spec, path, None);
        }
        assert_eq!(
            spec,
            json!({"disks": [{"name": "changed", "size": 2}], "mode": "hard", "open": {"port": 2}})
        );
    }
}

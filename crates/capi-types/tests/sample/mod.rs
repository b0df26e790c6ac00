//! Checks the samples that views are tested with. The providers' tests of their own views include this file.

use std::cell::RefCell;
use std::path::PathBuf;

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

thread_local! {
    /// Upstream's files, while [`check_against_upstream`] is running.
    static UPSTREAM: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}

/// Runs `tests` again. This time, every field of every sample must also be in the kind's real schema.
pub fn check_against_upstream(tests: &[fn()]) {
    UPSTREAM.set(Some(std::env::var_os("KEELSON_UPSTREAM").expect("KEELSON_UPSTREAM is not set").into()));
    for test in tests {
        test();
    }
    UPSTREAM.set(None);
}

/// Decodes a sample object as the view `K`.
pub fn decode<K: Resource<DynamicType = ()> + DeserializeOwned>(sample: &Value) -> K {
    if let Some(upstream) = UPSTREAM.with_borrow(Clone::clone) {
        let file = format!("cluster-api/crds/{}_{}.yaml", K::group(&()), K::plural(&()));
        let text = std::fs::read_to_string(upstream.join(file)).unwrap();
        let crd: Value = serde_saphyr::from_str(&text).unwrap();
        let versions = crd["spec"]["versions"].as_array().unwrap();
        let version = versions.iter().find(|version| version["name"] == *K::version(&())).unwrap();
        assert_fits(sample, &version["schema"]["openAPIV3Schema"], &K::kind(&()));
    }
    serde_json::from_value(sample.clone()).unwrap()
}

fn assert_fits(value: &Value, schema: &Value, path: &str) {
    let type_ = match value {
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) | Value::Null => "string",
    };
    assert_eq!(schema["type"], type_, "{path}");
    for (name, field) in value.as_object().into_iter().flatten() {
        assert_fits(field, &schema["properties"][name], &format!("{path}.{name}"));
    }
    for item in value.as_array().into_iter().flatten() {
        assert_fits(item, &schema["items"], path);
    }
}

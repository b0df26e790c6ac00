//! A sample kind and small helpers for this crate's own tests.

use keelson_conditions::Conditions;
use kube::CustomResource;
use proptest::test_runner::{Config, RngSeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{HasConditions, Key};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test",
    version = "v1",
    kind = "Widget",
    namespaced,
    status = "WidgetStatus",
    derive = "PartialEq"
)]
pub struct WidgetSpec {
    pub size: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct WidgetStatus {
    #[serde(default)]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
}

impl HasConditions for WidgetStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

pub fn key(name: &str) -> Key {
    Key::new("default", name)
}

pub fn widget(name: &str) -> Value {
    let metadata = json!({"namespace": "default", "name": name, "uid": name, "generation": 1});
    json!({"apiVersion": "test/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}})
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

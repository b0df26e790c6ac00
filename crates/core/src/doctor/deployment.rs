//! What `doctor` needs to know of a Deployment. The full type would add a Pod's decoder to every binary.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::Key;

const PART_OF: &str = "app.kubernetes.io/part-of";

#[derive(Deserialize)]
pub(super) struct Deployment {
    pub metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Deployment {
    pub fn is_keelson(&self) -> bool {
        self.spec["template"]["metadata"]["labels"][PART_OF] == "keelson"
    }

    pub fn has_pods(&self) -> bool {
        self.spec["replicas"] != 0 || self.status["replicas"].as_u64().is_some_and(|count| count > 0)
    }

    /// The position of the controller's container, which Cluster API has every provider call `manager`.
    pub fn manager_index(&self) -> usize {
        let mut containers = self.spec["template"]["spec"]["containers"].as_array().into_iter().flatten();
        containers.position(|container| container["name"] == "manager").unwrap_or_default()
    }

    /// The controller's command and arguments.
    pub fn arguments(&self) -> Vec<String> {
        let container = &self.spec["template"]["spec"]["containers"][self.manager_index()];
        let words = ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
        words.filter_map(Value::as_str).map(String::from).collect()
    }

    pub fn account(&self) -> Key {
        let name = self.spec["template"]["spec"]["serviceAccountName"].as_str();
        Key::of(&self.metadata).sibling(name.unwrap_or("default"))
    }
}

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

    pub fn account(&self) -> Key {
        let name = self.spec["template"]["spec"]["serviceAccountName"].as_str();
        Key::of(&self.metadata).sibling(name.unwrap_or("default"))
    }
}

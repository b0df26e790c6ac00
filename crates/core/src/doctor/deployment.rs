//! A narrow view of a Deployment. The full type would add a Pod's decoder to every binary.

use kube::api::{ListParams, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::Installation;
use crate::untyped::Collection;
use crate::{Failure, Key};

const PART_OF: &str = "app.kubernetes.io/part-of";

/// A Deployment of Keelson, or of the Go controller that it replaces.
#[derive(Deserialize)]
pub struct Deployment {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    /// The undecoded spec.
    pub spec: Value,
    /// The undecoded status.
    #[serde(default)]
    pub status: Value,
}

impl Installation<'_> {
    /// Lists the Deployments that the manifests' selector matches, in all namespaces.
    pub async fn deployments(&self) -> Result<Vec<Deployment>, Failure> {
        let labelled = ListParams::default().labels(self.manifests.selector);
        Collection::new("apps/v1", "deployments").list(&self.client, "", labelled).await
    }
}

impl Deployment {
    /// Whether its pods run Keelson.
    pub fn is_keelson(&self) -> bool {
        self.spec["template"]["metadata"]["labels"][PART_OF] == "keelson"
    }

    pub(super) fn account(&self) -> Key {
        let name = self.spec["template"]["spec"]["serviceAccountName"].as_str();
        Key::of(&self.metadata).sibling(name.unwrap_or("default"))
    }
}

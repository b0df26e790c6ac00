//! Gardener's `Cluster`, which carries the shoot and its cloud profile as raw JSON.

use keelson_core::{Key, values};
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "extensions.gardener.cloud", version = "v1alpha1", kind = "Cluster")]
#[kube(schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    shoot: Value,
    cloud_profile: Value,
}

impl Cluster {
    pub fn has_shoot(&self) -> bool {
        self.spec.shoot.is_object()
    }

    pub fn shoot_uid(&self) -> Option<&str> {
        self.shoot_field("/metadata/uid")
    }

    pub fn shoot_name(&self) -> Option<&str> {
        self.shoot_field("/metadata/name")
    }

    /// The key of the Infrastructure that gardenlet creates for the shoot.
    pub fn infrastructure(&self) -> Option<Key> {
        // A shoot that hosts its own control plane keeps its Infrastructure in `kube-system`.
        let self_hosted = self.metadata.name.as_deref().filter(|name| *name == "kube-system");
        Some(Key::new(self_hosted.or(self.shoot_field("/status/technicalID"))?, self.shoot_name()?))
    }

    /// The shoot's node CIDR. Either the user set it, or gardenlet copied it from the Infrastructure's
    /// status.
    pub fn node_cidr(&self) -> Option<&str> {
        self.shoot_field("/spec/networking/nodes")
    }

    pub fn domain(&self) -> Option<&str> {
        self.shoot_field("/spec/dns/domain")
    }

    /// The start and the end of the shoot's daily maintenance window.
    pub fn maintenance_window(&self) -> Option<(&str, &str)> {
        self.shoot_field("/spec/maintenance/timeWindow/begin")
            .zip(self.shoot_field("/spec/maintenance/timeWindow/end"))
    }

    pub fn shoot_has_failed(&self) -> bool {
        self.shoot_field("/status/lastOperation/state") == Some("Failed")
    }

    pub fn forces_deletion(&self) -> bool {
        let confirmation =
            &self.spec.shoot["metadata"]["annotations"]["confirmation.gardener.cloud/force-deletion"];
        confirmation.as_str().is_some_and(|value| values::boolean(value) == Ok(true))
    }

    pub fn profile_config(&self) -> &Value {
        &self.spec.cloud_profile["spec"]["providerConfig"]
    }

    fn shoot_field(&self, pointer: &str) -> Option<&str> {
        self.spec.shoot.pointer(pointer)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }
}

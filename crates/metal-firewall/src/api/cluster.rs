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
        self.of_shoot("/metadata/uid")
    }

    pub fn shoot_name(&self) -> Option<&str> {
        self.of_shoot("/metadata/name")
    }

    /// The Infrastructure that gardenlet makes for the shoot.
    pub fn infrastructure(&self) -> Option<Key> {
        // A shoot that hosts its own control plane has it there.
        let self_hosted = self.metadata.name.as_deref().filter(|name| *name == "kube-system");
        Some(Key::new(self_hosted.or(self.of_shoot("/status/technicalID"))?, self.shoot_name()?))
    }

    /// The user's own, or the one that gardenlet has copied from our status.
    pub fn node_cidr(&self) -> Option<&str> {
        self.of_shoot("/spec/networking/nodes")
    }

    pub fn domain(&self) -> Option<&str> {
        self.of_shoot("/spec/dns/domain")
    }

    /// Its beginning and its end.
    pub fn maintenance_window(&self) -> Option<(&str, &str)> {
        self.of_shoot("/spec/maintenance/timeWindow/begin")
            .zip(self.of_shoot("/spec/maintenance/timeWindow/end"))
    }

    pub fn shoot_has_failed(&self) -> bool {
        self.of_shoot("/status/lastOperation/state") == Some("Failed")
    }

    pub fn forces_deletion(&self) -> bool {
        let confirmation =
            &self.spec.shoot["metadata"]["annotations"]["confirmation.gardener.cloud/force-deletion"];
        confirmation.as_str().is_some_and(|value| values::boolean(value) == Ok(true))
    }

    pub fn profile_config(&self) -> &Value {
        &self.spec.cloud_profile["spec"]["providerConfig"]
    }

    fn of_shoot(&self, pointer: &str) -> Option<&str> {
        self.spec.shoot.pointer(pointer)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }
}

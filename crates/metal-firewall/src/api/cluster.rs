//! Gardener's `Cluster`, which carries the shoot and its cloud profile as raw JSON.

use keelson_core::{Key, values};
use kube::CustomResource;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

const FORCE_DELETION: &str = "confirmation.gardener.cloud/force-deletion";
/// Stands for every key of a map.
const ANY: &str = "*";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "extensions.gardener.cloud", version = "v1alpha1", kind = "Cluster")]
#[kube(schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    #[serde(deserialize_with = "used_part_of_shoot")]
    shoot: Value,
    #[serde(deserialize_with = "used_part_of_profile")]
    cloud_profile: Value,
}

fn used_part_of_shoot<'de, D: Deserializer<'de>>(shoot: D) -> Result<Value, D::Error> {
    let used = json!({
        "metadata": {"uid": true, "name": true, "annotations": {FORCE_DELETION: true}},
        "spec": {"networking": {"nodes": true}, "dns": {"domain": true}, "maintenance": {"timeWindow": true}},
        "status": {"technicalID": true, "lastOperation": {"state": true}},
    });
    Ok(prune(Value::deserialize(shoot)?, &used))
}

fn used_part_of_profile<'de, D: Deserializer<'de>>(profile: D) -> Result<Value, D::Error> {
    let planes = json!({ANY: {"endpoint": true, "partitions": {ANY: {}}}});
    let config = json!({"apiVersion": true, "kind": true, "metalControlPlanes": planes});
    Ok(prune(Value::deserialize(profile)?, &json!({"spec": {"providerConfig": config}})))
}

/// Keeps only the fields that `used` has. A Cluster can have hundreds of KiB, and a seed has hundreds of them.
fn prune(value: Value, used: &Value) -> Value {
    match (value, used) {
        (Value::Object(fields), Value::Object(used)) => (fields.into_iter())
            .filter_map(|(name, field)| {
                used.get(&name).or(used.get(ANY)).map(|used| (name, prune(field, used)))
            })
            .collect(),
        (whole, _) => whole,
    }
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
        let confirmation = &self.spec.shoot["metadata"]["annotations"][FORCE_DELETION];
        confirmation.as_str().is_some_and(|value| values::boolean(value) == Ok(true))
    }

    pub fn profile_config(&self) -> &Value {
        &self.spec.cloud_profile["spec"]["providerConfig"]
    }

    /// The field must be one that [`used_part_of_shoot`] keeps.
    fn shoot_field(&self, pointer: &str) -> Option<&str> {
        self.spec.shoot.pointer(pointer)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }
}

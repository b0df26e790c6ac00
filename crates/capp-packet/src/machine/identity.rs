//! The three tags that mark a device as one machine's.
//!
//! They hold names and not UIDs, so they survive a move to another management cluster.

use keelson_capi_types::{Cluster, Machine, contract};
use keelson_core::Key;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::{PacketCluster, PacketMachine};
use crate::metal::Device;

/// Keeps the identity on the PacketMachine, so that deletion needs none of its owners.
const ANNOTATION: &str = "keelson/device-identity";

/// The prefix that is written, and the one that older releases of the Go controller wrote.
const PREFIXES: [&str; 2] = ["capp", "cluster-api-provider-packet"];
/// Holds the Machine's name, despite its own.
const MACHINE_KEY: &str = "machine-uid";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Identity {
    pub project: String,
    pub cluster: String,
    pub machine: String,
    /// Never taken from the annotation, so a copy in another namespace cannot claim the device.
    #[serde(skip)]
    namespace: String,
}

impl Identity {
    pub fn new(packet_cluster: &PacketCluster, cluster: &Cluster, machine: String) -> Self {
        let (project, namespace) =
            (packet_cluster.spec.project().into(), cluster.namespace().unwrap_or_default());
        Self { project, cluster: cluster.name_any(), machine, namespace }
    }

    /// The namespace and the name of the Machine that a device's tags name. The oldest have no namespace.
    pub fn machine_of(device: &Device) -> Option<Key> {
        let value = |key: &str| {
            let after =
                |prefix| device.tags.iter().find_map(|tag| tag.strip_prefix(&format!("{prefix}:{key}:")));
            PREFIXES.into_iter().find_map(after)
        };
        Some(Key::new(value("namespace").unwrap_or_default(), value(MACHINE_KEY)?))
    }

    /// The identity on the object, unless it was copied from that of another Machine.
    pub fn recorded(object: &PacketMachine) -> Option<Self> {
        let recorded: Self = serde_json::from_str(object.annotations().get(ANNOTATION)?).ok()?;
        let is_own =
            contract::owner_name::<Machine>(&object.metadata).is_none_or(|owner| owner == recorded.machine);
        is_own.then(|| Self { namespace: object.namespace().unwrap_or_default(), ..recorded })
    }

    /// Every identity that a device of the object may bear: the recorded one, and today's.
    pub fn all(object: &PacketMachine, current: Option<Self>) -> Vec<Self> {
        let mut all: Vec<_> = Self::recorded(object).into_iter().chain(current).collect();
        all.dedup();
        all
    }

    pub fn record(&self, object: &mut PacketMachine) {
        object.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(self).to_string());
    }

    fn parts(&self) -> [(&'static str, &str); 3] {
        [("cluster-id", &self.cluster), (MACHINE_KEY, &self.machine), ("namespace", &self.namespace)]
    }

    /// The tags for a new device.
    pub fn tags(&self) -> [String; 3] {
        self.parts().map(|(key, value)| format!("{}:{key}:{value}", PREFIXES[0]))
    }

    /// The tags to search by: the API filters on one at a time, and the Machine's is the rarest.
    pub fn search_tags(&self) -> [String; 2] {
        PREFIXES.map(|prefix| format!("{prefix}:{MACHINE_KEY}:{}", self.machine))
    }

    /// Whether the device has all three tags, each under either prefix.
    pub fn marks(&self, device: &Device) -> bool {
        let has = |(key, value)| {
            PREFIXES.iter().any(|prefix| device.tags.contains(&format!("{prefix}:{key}:{value}")))
        };
        self.parts().into_iter().all(has)
    }

    /// Whether `tag` would also mark a device as another Machine's, which may have the same name in
    /// another cluster or namespace.
    pub fn conflicts_with(&self, tag: &str) -> bool {
        self.parts().into_iter().any(|(key, own)| {
            let named = PREFIXES.iter().find_map(|prefix| tag.strip_prefix(&format!("{prefix}:{key}:")));
            named.is_some_and(|value| value != own)
        })
    }

    #[cfg(test)]
    pub fn sample() -> Self {
        Self { project: "p".into(), cluster: "c".into(), machine: "m".into(), namespace: "n".into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn marks(tags: &[&str]) -> bool {
        let device = json!({"id": "0a1b2c3d-0000-4000-8000-000000000001", "tags": tags});
        Identity::sample().marks(&serde_json::from_value(device).unwrap())
    }

    #[test]
    fn a_device_is_ours_only_with_all_three_tags() {
        let old = ["cluster-id:c", "machine-uid:m", "namespace:n"]
            .map(|tag| format!("cluster-api-provider-packet:{tag}"));
        assert!(marks(&["capp:cluster-id:c", "capp:machine-uid:m", "capp:namespace:n", "other"]));
        assert!(marks(&[&old[0], &old[1], &old[2]]));
        assert!(!marks(&["capp:cluster-id:c", "capp:machine-uid:m", "capp:namespace:elsewhere"]));
        assert!(!marks(&["capp:cluster-id:c", "capp:machine-uid:m-2", "capp:namespace:n"]));
    }

    #[test]
    fn the_stored_form_opens_unless_it_was_copied_from_another_machine() {
        let recorded = |owner: &str| {
            let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": owner, "uid": "1"});
            let annotations = json!({ANNOTATION: r#"{"cluster":"c","machine":"m","project":"p"}"#});
            let metadata = json!({"namespace": "n", "annotations": annotations, "ownerReferences": [owner]});
            let object = json!({"metadata": metadata, "spec": {"os": "", "machineType": ""}});
            Identity::recorded(&serde_json::from_value(object).unwrap())
        };
        assert_eq!((recorded("m"), recorded("other")), (Some(Identity::sample()), None));
    }
}

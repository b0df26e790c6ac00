//! The three tags that identify the machine that a device belongs to.
//!
//! The tags hold names instead of UIDs, so they stay valid after a move to another management cluster.

use keelson_capi_types::{Machine, contract};
use keelson_core::{Key, Recorded};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::record::RECORD;
use crate::api::{PacketCluster, PacketMachine};
use crate::metal::Device;

/// Stores the identity on the PacketMachine, so that deletion does not need the machine's owners.
const ANNOTATION: &str = "keelson/device-identity";

/// New tags get the first prefix. Older releases of the Go controller wrote the second.
const PREFIXES: [&str; 2] = ["capp", "cluster-api-provider-packet"];
/// The tag is called machine-uid, but its value is the Machine's name.
const MACHINE_KEY: &str = "machine-uid";
const CLUSTER_KEY: &str = "cluster-id";
const NAMESPACE_KEY: &str = "namespace";

pub const CONTROL_PLANE_TAG: &str = "kubernetes.io/role:master";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Identity {
    pub project: String,
    pub cluster: String,
    pub machine: String,
    /// This is never read from the annotation, so that a copy in another namespace cannot claim the device.
    #[serde(skip)]
    namespace: String,
}

impl Identity {
    pub fn new(packet_cluster: &PacketCluster, cluster: String, machine: String) -> Self {
        let (project, namespace) =
            (packet_cluster.spec.project().into(), packet_cluster.namespace().unwrap_or_default());
        Self { project, cluster, machine, namespace }
    }

    /// The namespace and name of the Machine in a device's tags. The oldest devices have no namespace tag.
    pub fn machine_of(device: &Device) -> Option<Key> {
        let value = |key| tag_values(device, key).next();
        Some(Key::new(value(NAMESPACE_KEY).unwrap_or_default(), value(MACHINE_KEY)?))
    }

    /// Whether the tags put the device in the control plane of a cluster with this name, in any namespace.
    pub fn is_in_control_plane(device: &Device, cluster: &str) -> bool {
        device.tags.iter().any(|tag| tag == CONTROL_PLANE_TAG)
            && tag_values(device, CLUSTER_KEY).any(|value| value == cluster)
    }

    /// Whether the tags put the device in this very cluster.
    pub fn is_in_cluster(device: &Device, namespace: &str, cluster: &str) -> bool {
        tag_values(device, CLUSTER_KEY).any(|value| value == cluster)
            && !tags_disagree(device, Some(namespace), Some(cluster), None)
    }

    /// The identity that is stored on the object, unless it was copied from another object.
    pub fn recorded(object: &PacketMachine) -> Option<Self> {
        let recorded: Self = serde_json::from_str(object.annotations().get(ANNOTATION)?).ok()?;
        let is_own = match RECORD.read(&object.metadata) {
            Ok(Recorded::Own(_)) => true,
            Ok(Recorded::Copied { .. }) => false,
            _ => contract::owner_name::<Machine>(&object.metadata).is_none_or(|it| it == recorded.machine),
        };
        is_own.then(|| Self { namespace: object.namespace().unwrap_or_default(), ..recorded })
    }

    /// Whether the device's tags contradict the object's namespace, cluster or Machine.
    pub fn is_contradicted_by(object: &PacketMachine, device: &Device) -> bool {
        let (meta, recorded) = (&object.metadata, Self::recorded(object));
        let cluster =
            recorded.as_ref().map(|it| it.cluster.as_str()).or_else(|| contract::cluster_label(meta));
        let machine =
            contract::owner_name::<Machine>(meta).or_else(|| recorded.as_ref().map(|it| it.machine.as_str()));
        tags_disagree(device, meta.namespace.as_deref(), cluster, machine)
    }

    /// Whether none of the device's tags contradicts this identity. Missing tags are allowed.
    pub fn is_compatible_with(&self, device: &Device) -> bool {
        !tags_disagree(device, Some(&self.namespace), Some(&self.cluster), Some(&self.machine))
    }

    pub fn forget(object: &mut PacketMachine) {
        object.annotations_mut().remove(ANNOTATION);
    }

    pub fn record(&self, object: &mut PacketMachine) {
        object.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(self).to_string());
    }

    fn parts(&self) -> [(&'static str, &str); 3] {
        [(CLUSTER_KEY, &self.cluster), (MACHINE_KEY, &self.machine), (NAMESPACE_KEY, &self.namespace)]
    }

    /// The tags for a new device.
    pub fn tags(&self) -> [String; 3] {
        self.parts().map(|(key, value)| format!("{}:{key}:{value}", PREFIXES[0]))
    }

    /// The tags to search for. The API filters by one tag at a time, and the Machine's tag is the most
    /// selective.
    pub fn search_tags(&self) -> [String; 2] {
        PREFIXES.map(|prefix| format!("{prefix}:{MACHINE_KEY}:{}", self.machine))
    }

    /// Whether the device has all three tags, each under either prefix.
    pub fn matches_tags(&self, device: &Device) -> bool {
        self.parts().into_iter().all(|(key, own)| tag_values(device, key).any(|value| value == own))
    }

    /// Whether `tag` would make a device match another Machine too. That Machine could have the same name in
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

/// The values of the device's tags with this key, under either prefix.
fn tag_values<'a>(device: &'a Device, key: &'a str) -> impl Iterator<Item = &'a str> {
    device.tags.iter().filter_map(move |tag| {
        let (prefix, rest) = tag.split_once(':')?;
        rest.strip_prefix(key)?.strip_prefix(':').filter(|_| PREFIXES.contains(&prefix))
    })
}

/// Whether the device's tags contradict any of the given values.
///
/// On a device without a namespace tag the machine tag is ignored. On such old devices it does not hold a
/// name.
fn tags_disagree(
    device: &Device,
    namespace: Option<&str>,
    cluster: Option<&str>,
    machine: Option<&str>,
) -> bool {
    let has = |key| tag_values(device, key).next().is_some();
    let differs = |key, own: Option<&str>| {
        has(key) && own.is_some_and(|own| tag_values(device, key).all(|value| value != own))
    };
    differs(NAMESPACE_KEY, namespace)
        || differs(CLUSTER_KEY, cluster)
        || has(NAMESPACE_KEY) && differs(MACHINE_KEY, machine)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn device(tags: &[&str]) -> Device {
        serde_json::from_value(json!({"id": "0a1b2c3d-0000-4000-8000-000000000001", "tags": tags})).unwrap()
    }

    fn matches_tags(tags: &[&str]) -> bool {
        Identity::sample().matches_tags(&device(tags))
    }

    #[test]
    fn missing_tags_are_compatible_and_contradicting_tags_are_not() {
        let is_compatible = |tags: &[&str]| Identity::sample().is_compatible_with(&device(tags));
        assert!(
            is_compatible(&[])
                && is_compatible(&["capp:cluster-id:c", "capp:machine-uid:0a1b2c3d", "other:namespace:x"])
        );
        assert!(!is_compatible(&["capp:namespace:n", "capp:machine-uid:other"]));
        assert!(!is_compatible(&["capp:namespace:elsewhere"]) && !is_compatible(&["capp:cluster-id:other"]));
    }

    #[test]
    fn a_device_is_ours_only_with_all_three_tags() {
        let old = ["cluster-id:c", "machine-uid:m", "namespace:n"]
            .map(|tag| format!("cluster-api-provider-packet:{tag}"));
        assert!(matches_tags(&["capp:cluster-id:c", "capp:machine-uid:m", "capp:namespace:n", "other"]));
        assert!(matches_tags(&[&old[0], &old[1], &old[2]]));
        assert!(!matches_tags(&["capp:cluster-id:c", "capp:machine-uid:m", "capp:namespace:elsewhere"]));
        assert!(!matches_tags(&["capp:cluster-id:c", "capp:machine-uid:m-2", "capp:namespace:n"]));
    }

    #[test]
    fn the_stored_identity_is_read_unless_it_was_copied_from_another_machine() {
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

//! Fakes Cluster API's core controllers, which do not run in tests. It creates objects as they would, and
//! copies what an infrastructure provider reports to those objects.

mod cluster;
pub mod deployment;
mod fake_core;
mod machine;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::cluster::{Cluster, ClusterDraft};
pub use self::fake_core::FakeCore;
pub use self::machine::{Machine, MachineDraft};
use crate::{Kind, Object, manifests};

/// Cluster API's Cluster.
pub const CLUSTER: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Cluster");
/// Cluster API's Machine.
pub const MACHINE: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Machine");

/// A string in [`BOOTSTRAP_DATA`] that may appear only in a server's userdata. The closing checks search for
/// it, so include it in custom bootstrap data too.
pub const BOOTSTRAP_MARKER: &str = "join-token-7f3a9c41e5b2d806";
/// A machine's bootstrap data, unless the scenario sets its own.
pub const BOOTSTRAP_DATA: &str =
    "#cloud-config\nruncmd:\n  - kubeadm join --token join-token-7f3a9c41e5b2d806\n";

/// The label that names an object's Cluster.
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// The CRDs of Cluster and Machine.
pub fn crds() -> Result<Vec<Value>> {
    [CLUSTER, MACHINE].into_iter().map(|kind| manifests::foreign_crd("cluster-api", kind)).collect()
}

/// Whether an infrastructure object reports that it is provisioned.
pub fn is_provisioned(infra: &Object) -> bool {
    infra["status"]["initialization"]["provisioned"] == true
}

/// The manifest of an object with this name and spec.
pub fn manifest(kind: Kind, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec})
}

/// A reference to a provider's object, in the form that Cluster API's objects use.
pub fn reference_to(manifest: &Value) -> Value {
    let group = manifest["apiVersion"].as_str().and_then(|version| version.split('/').next());
    json!({"apiGroup": group, "kind": manifest["kind"], "name": manifest["metadata"]["name"]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_bootstrap_data_carries_the_marker() {
        assert!(BOOTSTRAP_DATA.contains(BOOTSTRAP_MARKER));
    }
}

//! Plays Cluster API's core, whose controllers do not run here: creates its objects as it would, and
//! copies to them what an infrastructure provider reports.

mod cluster;
mod machine;
mod player;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::cluster::{Cluster, ClusterDraft};
pub use self::machine::{Machine, MachineDraft};
pub use self::player::Player;
use crate::harness::{Kind, Object, manifests};

/// Core's Cluster.
pub const CLUSTER: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Cluster");
/// Core's Machine.
pub const MACHINE: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Machine");

const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// The CRDs of Cluster and Machine.
pub fn crds() -> Result<Vec<Value>> {
    [CLUSTER, MACHINE].into_iter().map(|kind| manifests::foreign_crd("cluster-api", kind)).collect()
}

/// Whether an infrastructure object tells core that it is provisioned.
pub fn is_provisioned(infra: &Object) -> bool {
    infra["status"]["initialization"]["provisioned"] == true
}

fn manifest(kind: Kind, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec})
}

/// How a core object refers to a provider's.
fn reference_to(manifest: &Value) -> Value {
    let group = manifest["apiVersion"].as_str().and_then(|version| version.split('/').next());
    json!({"apiGroup": group, "kind": manifest["kind"], "name": manifest["metadata"]["name"]})
}

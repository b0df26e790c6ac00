//! A MachineDeployment. Nothing makes its Machines, so it only names a template.

use serde_json::{Value, json};

use super::reference_to;
use crate::Kind;

/// Cluster API's MachineDeployment.
pub const KIND: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachineDeployment");

/// The manifest of a MachineDeployment whose machines are made from `template`.
pub fn manifest(cluster: &str, name: &str, replicas: usize, template: &Value) -> Value {
    let machine = json!({
        "clusterName": cluster,
        "bootstrap": {"dataSecretName": name},
        "infrastructureRef": reference_to(template),
    });
    let spec = json!({
        "clusterName": cluster,
        "replicas": replicas,
        "selector": {"matchLabels": {"group": name}},
        "template": {"metadata": {"labels": {"group": name}}, "spec": machine},
    });
    super::manifest(KIND, name, &spec)
}

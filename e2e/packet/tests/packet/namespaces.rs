//! The set-up of scenarios that need more than one namespace.

use anyhow::Result;
use keelson_e2e_packet::Packet;
use serde_json::json;

/// The label that `--watch-filter` matches.
pub const FILTER: &str = "cluster.x-k8s.io/watch-filter";

/// Creates a namespace whose name is the scenario's with a suffix, and returns its name.
pub async fn create_namespace(packet: &Packet, suffix: &str) -> Result<String> {
    let name = format!("{}-{suffix}", packet.namespace);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    packet.api.cluster_scope().create(namespace).await?;
    Ok(name)
}

/// Creates a second namespace, and returns its name. From its next start the controller watches all
/// namespaces.
///
/// A watch filter keeps that controller away from other scenarios. So every object must have the label
/// [`FILTER`], with the scenario's own namespace as its value.
pub async fn watch_second_namespace(packet: &Packet) -> Result<String> {
    packet.controller.unset_flag("--namespace").set_flag("--watch-filter", &packet.namespace);
    create_namespace(packet, "other").await
}

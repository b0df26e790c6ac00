//! The kinds that scenarios work with.

use anyhow::Result;
use serde_json::Value;

use crate::harness::{Kind, manifests};

const EXTENSIONS: &str = "extensions.gardener.cloud/v1alpha1";
/// Gardener's Infrastructure.
pub const INFRASTRUCTURE: Kind = Kind::new(EXTENSIONS, "Infrastructure");
/// Gardener's Cluster, which is named after the shoot's namespace.
pub const CLUSTER: Kind = Kind::new(EXTENSIONS, "Cluster");
/// The FirewallDeployment of firewall-controller-manager.
pub const FIREWALL_DEPLOYMENT: Kind = Kind::new("firewall.metal-stack.io/v2", "FirewallDeployment");

/// The `apiVersion` of the documents that the provider embeds in Gardener's objects.
pub const PROVIDER_VERSION: &str = "metal.provider.extensions.gardener.cloud/v1alpha1";
/// The finalizer of an Infrastructure.
pub const FINALIZER: &str = "extensions.gardener.cloud/infrastructure";
/// The annotation in which the controller records what a shoot has.
pub const INVENTORY: &str = "keelson/inventory";
/// The annotation by which gardenlet asks for an operation.
pub const OPERATION: &str = "gardener.cloud/operation";

pub(super) fn foreign_crds() -> Result<Vec<Value>> {
    let mut cluster = manifests::foreign_crd("metal", CLUSTER)?;
    cluster["spec"]["scope"] = "Cluster".into();
    let others = [INFRASTRUCTURE, FIREWALL_DEPLOYMENT].map(|kind| manifests::foreign_crd("metal", kind));
    others.into_iter().chain([Ok(cluster)]).collect()
}

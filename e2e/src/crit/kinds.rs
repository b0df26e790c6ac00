//! The kinds that scenarios work with.

use anyhow::Result;
use serde_json::{Value, json};

use crate::capi;
use crate::harness::{Kind, manifests};

/// CritControlPlane.
pub const CRIT_CONTROL_PLANE: Kind = Kind::new("controlplane.cluster.x-k8s.io/v1alpha2", "CritControlPlane");
/// CritConfig.
pub const CRIT_CONFIG: Kind = Kind::new("bootstrap.cluster.x-k8s.io/v1alpha2", "CritConfig");
/// CritConfigTemplate.
pub const CRIT_CONFIG_TEMPLATE: Kind = Kind::new(CRIT_CONFIG.api_version, "CritConfigTemplate");
/// Core's MachinePool.
pub const MACHINE_POOL: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachinePool");

/// Named unlike any contract, so that only the CRDs' contract label leads to it.
const RACK_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1alpha7";
/// The cluster of Rack, an infrastructure provider that exists only here.
pub const RACK_CLUSTER: Kind = Kind::new(RACK_VERSION, "RackCluster");
/// Rack's machine, which is provisioned as soon as its Machine has bootstrap data.
pub const RACK_MACHINE: Kind = Kind::new(RACK_VERSION, "RackMachine");
/// Rack's machine template.
pub const RACK_MACHINE_TEMPLATE: Kind = Kind::new(RACK_VERSION, "RackMachineTemplate");

/// Node.
pub const NODE: Kind = Kind::new("v1", "Node");
/// Pod.
pub const POD: Kind = Kind::new("v1", "Pod");
/// ConfigMap.
pub const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap");
/// DaemonSet.
pub const DAEMON_SET: Kind = Kind::new("apps/v1", "DaemonSet");

pub(super) fn foreign_crds() -> Result<Vec<Value>> {
    let mut crds = capi::crds()?;
    crds.push(manifests::foreign_crd("cluster-api", MACHINE_POOL)?);
    crds.extend([RACK_CLUSTER, RACK_MACHINE, RACK_MACHINE_TEMPLATE].map(|kind| {
        let mut crd = manifests::open_crd(kind);
        crd["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta2": kind.resource().version});
        crd
    }));
    Ok(crds)
}

//! The kinds that scenarios work with, and their CRDs.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::harness::{Kind, manifests, merge};

/// Today's ClusterDeployment.
pub const CLUSTER_DEPLOYMENT: Kind = Kind::new("hive.openshift.io/v1", "ClusterDeployment");
/// The ClusterDeployment of 2019, which holds its pools.
pub const OLD_CLUSTER_DEPLOYMENT: Kind = Kind::new("hive.openshift.io/v1alpha1", "ClusterDeployment");
/// Hive's MachinePool.
pub const MACHINE_POOL: Kind = Kind::new("hive.openshift.io/v1", "MachinePool");
/// The settings of a Hive.
pub const HIVE_CONFIG: Kind = Kind::new("hive.openshift.io/v1", "HiveConfig");

/// A remote's MachineSet.
pub const MACHINE_SET: Kind = Kind::new("machine.openshift.io/v1beta1", "MachineSet");
/// A remote's Machine.
pub const MACHINE: Kind = Kind::new("machine.openshift.io/v1beta1", "Machine");
/// A remote's MachineAutoscaler.
pub const MACHINE_AUTOSCALER: Kind = Kind::new("autoscaling.openshift.io/v1beta1", "MachineAutoscaler");
pub(super) const CLUSTER_AUTOSCALER: Kind = Kind::new("autoscaling.openshift.io/v1", "ClusterAutoscaler");

/// The label that says which pool a remote object belongs to.
pub const POOL_LABEL: &str = "hive.openshift.io/machine-pool";
/// The finalizer of a MachinePool.
pub const FINALIZER: &str = "hive.openshift.io/remotemachineset";

pub(super) fn hub_crds() -> Result<Vec<Value>> {
    Ok(vec![
        crd("crds-v1", CLUSTER_DEPLOYMENT, json!({}))?,
        crd("crds-v1", MACHINE_POOL, json!({}))?,
        crd("crds-v1", HIVE_CONFIG, json!({"scope": "Cluster"}))?,
    ])
}

pub(super) fn old_hub_crds() -> Vec<Value> {
    // No API server takes the CRD of 2019 any more.
    vec![manifests::open_crd(OLD_CLUSTER_DEPLOYMENT)]
}

pub(super) fn remote_crds() -> Result<Vec<Value>> {
    let spec = json!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"replicas": {"type": "integer", "default": 1}},
    });
    let mut versions = manifests::open_crd(MACHINE_SET)["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
    Ok(vec![
        crd("crds-remote", MACHINE_SET, json!({"versions": versions}))?,
        crd("crds-remote", MACHINE, json!({}))?,
        crd("crds-remote", MACHINE_AUTOSCALER, json!({}))?,
        crd("crds-remote", CLUSTER_AUTOSCALER, json!({"scope": "Cluster"}))?,
    ])
}

/// The real CRD from a folder of upstream's, or else an open one with these changes to its spec.
fn crd(folder: &str, kind: Kind, changes: Value) -> Result<Value> {
    let Some(upstream) = manifests::upstream()? else {
        let mut open = manifests::open_crd(kind);
        merge(&mut open["spec"], changes);
        return Ok(open);
    };
    let resource = kind.resource();
    let file = upstream.join(format!("hive/{folder}/{}_{}.yaml", resource.group, resource.plural));
    manifests::read(&file)?.pop().with_context(|| format!("{} is empty", file.display()))
}

//! The fixture for `capv-vsphere`: a namespace, a simulated vCenter, and the controller between them.

mod kinds;

use anyhow::Result;
use serde_json::Value;

pub use self::kinds::*;
use crate::capi;
use crate::harness::{Provider, manifests};

/// The provider.
pub static PROVIDER: Provider = Provider::new("capv-vsphere", foreign_crds);

fn foreign_crds() -> Result<Vec<Value>> {
    let kinds = [
        capi::CLUSTER,
        capi::MACHINE,
        MACHINE_DEPLOYMENT,
        KUBEADM_CONTROL_PLANE,
        IP_ADDRESS_CLAIM,
        IP_ADDRESS,
    ];
    kinds.into_iter().map(|kind| manifests::foreign_crd("cluster-api", kind)).collect()
}

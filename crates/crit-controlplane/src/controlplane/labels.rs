//! The labels that mark a Machine, a CritConfig or an infrastructure object as a plane's.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use keelson_capi_types::contract::{self, CLUSTER_NAME_LABEL, CONTROL_PLANE_LABEL};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::CritControlPlane;

pub const NAME_LABEL: &str = "cluster.x-k8s.io/control-plane-name";
const MAX_LABEL_LENGTH: usize = 63;

pub fn selector(cluster: &str) -> String {
    format!("{CLUSTER_NAME_LABEL}={cluster},{CONTROL_PLANE_LABEL}")
}

/// Adds the labels that mark an object as belonging to the plane.
pub fn apply(meta: &mut ObjectMeta, plane: &CritControlPlane, cluster: &str) {
    contract::inherit_labels(meta, &plane.metadata);
    let labels = [
        (CLUSTER_NAME_LABEL, cluster.into()),
        (CONTROL_PLANE_LABEL, String::new()),
        (NAME_LABEL, label_value(&plane.name_any())),
    ];
    meta.labels.get_or_insert_default().extend(labels.map(|(name, value)| (name.into(), value)));
}

/// The name as a label value. A name that is too long is hashed with 32-bit FNV-1a, as in Cluster API.
pub fn label_value(name: &str) -> String {
    if name.len() <= MAX_LABEL_LENGTH {
        return name.into();
    }
    let hash =
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("hash_{}_z", BASE64_URL_SAFE_NO_PAD.encode(hash.to_be_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_too_long_for_a_label_is_hashed() {
        assert_eq!(label_value(&"a".repeat(63)), "a".repeat(63));
        assert_eq!(label_value(&"a".repeat(64)), "hash_2W8PhQ_z");
    }
}

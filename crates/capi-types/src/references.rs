//! Resolves a reference's group and kind to an API version, in the same way as Cluster API.

use keelson_core::{Failure, Key, LazyCache, Pass, Reconciled};
use kube::ResourceExt;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta, Version};
use serde::Deserialize;

use crate::view;

/// The contract labels, in order of preference.
const CONTRACT_LABELS: [&str; 2] = ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];

/// A CRD without its schema, which can be a megabyte.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct CrdMetadata {
    metadata: ObjectMeta,
}

view!(
    CrdMetadata as CustomResourceDefinition,
    "apiextensions.k8s.io",
    "customresourcedefinitions",
    "v1",
    ClusterResourceScope
);

/// Resolves a provider's kind to the API version that the contract label on its CRD names.
pub async fn resolve<K: Reconciled>(
    pass: &Pass<K>,
    crds: &LazyCache<CrdMetadata>,
    group: &str,
    kind: &str,
) -> Result<ApiResource, Failure> {
    let with_version = |version| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let name = format!("{}.{group}", with_version("").plural);
    let unusable = |why| Failure::new(format!("use the kind {kind}"), format!("the CRD {name} {why}"));
    let crd =
        pass.get_lazy(crds, &Key::new("", &name)).await?.ok_or_else(|| unusable("does not exist".into()))?;
    let version =
        contract_version(&crd).ok_or_else(|| unusable(format!("has no label {}", CONTRACT_LABELS[0])))?;
    Ok(with_version(version))
}

/// The label's value lists the CRD's own versions, and the highest wins.
fn contract_version(crd: &CrdMetadata) -> Option<&str> {
    let versions = CONTRACT_LABELS
        .iter()
        .find_map(|label| crd.labels().get(*label).filter(|value| !value.is_empty()))?;
    versions.split('_').max_by_key(|version| Version::parse(version).priority())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn version(labels: &Value) -> Option<String> {
        contract_version(&serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap())
            .map(String::from)
    }

    #[test]
    fn the_newer_contract_wins_and_then_its_highest_version() {
        let [new, old] = CONTRACT_LABELS;
        assert_eq!(version(&json!({new: "v1beta1_v1_v1alpha3", old: "v2"})).unwrap(), "v1");
        assert_eq!(version(&json!({new: "", old: "v1alpha4"})).unwrap(), "v1alpha4");
        assert_eq!(version(&json!({"cluster.x-k8s.io/v1alpha3": "v1alpha3"})), None);
    }
}

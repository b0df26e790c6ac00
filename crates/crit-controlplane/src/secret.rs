//! Helpers for reading, creating and owning a cluster's Secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use keelson_capi_types::{Cluster, contract};
use keelson_core::{Attempt, Error, Failure, Key, LazyCache, Pass, Reconciled, Result, Source};
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::api::CritConfig;

pub const TYPE: &str = "cluster.x-k8s.io/secret";

pub fn key(cluster: &Cluster, suffix: &str) -> Key {
    Key::of(&cluster.metadata).sibling(format!("{}-{suffix}", cluster.name_any()))
}

/// The value under a key, unless it is blank.
pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(secret.data.as_ref()?.get(key)?.0.as_slice()).filter(|value| !value.trim_ascii().is_empty())
}

/// Reads a Secret from the cache. A miss is confirmed with the API server.
pub async fn find<K: Reconciled>(
    pass: &Pass<K>,
    secrets: &LazyCache<Secret>,
    key: &Key,
) -> Result<Option<Arc<Secret>>, Failure> {
    if let Some(secret) = pass.get_lazy(secrets, key).await? {
        return Ok(Some(secret));
    }
    Ok(pass.fetch(key).await?.inspect(|secret| secrets.written(Arc::clone(secret))))
}

/// Runs key generation on a blocking thread, so that it does not stall other passes.
pub async fn compute<T: Send + 'static>(
    attempt: String,
    work: impl FnOnce() -> Result<T, keelson_pki::Error> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.attempt(&attempt)?.attempt(attempt)
}

/// Creates Secrets from their names and data. A Secret that already exists is left unchanged.
pub async fn create<K: Reconciled>(
    pass: &mut Pass<K>,
    cluster: &Cluster,
    owner: &OwnerReference,
    secrets: Vec<(Key, Vec<(&str, String)>)>,
) -> Result<()> {
    let objects = secrets.into_iter().map(|(key, data)| {
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.into()),
            name: Some(key.name.into()),
            labels: Some([(contract::CLUSTER_NAME_LABEL.into(), cluster.name_any())].into()),
            owner_references: Some(vec![owner.clone()]),
            ..ObjectMeta::default()
        };
        let data: BTreeMap<_, _> =
            data.into_iter().map(|(key, text)| (key, ByteString(text.into()))).collect();
        (metadata, json!({"type": TYPE, "data": data}))
    });
    match pass.create::<Secret>(objects.collect(), "the cluster needs it, and it does not exist").await {
        Err(Error::Stale) => Ok(()),
        result => result,
    }
}

/// Makes the pass's object the controller of a Secret that has no owner.
pub async fn adopt<K: Reconciled>(
    pass: &mut Pass<K>,
    secrets: &LazyCache<Secret>,
    secret: &Secret,
) -> Result<()> {
    // If the cached object no longer exists, the garbage collector would delete the adopted Secret.
    pass.ensure_current().await?;
    let owners = pass.object().controller_owner_ref(&()).map(|owner| vec![owner]);
    let what = format!("adopt Secret {}", Key::of(&secret.metadata));
    pass.edit_metadata(secrets, &secret.metadata, &what, |meta| meta.owner_references = owners).await
}

/// Whether the reference has the group, kind and name of `owner`. The UID is ignored, because a restore
/// changes it.
pub fn refers_to(reference: &OwnerReference, owner: &OwnerReference) -> bool {
    (group(reference), &reference.kind, &reference.name) == (group(owner), &owner.kind, &owner.name)
}

/// Makes `owner` replace any owner reference that would get the Secret garbage-collected while the cluster
/// still runs: a CritConfig, or `owner` itself under an old UID.
pub async fn replace_short_lived_owners<K: Reconciled>(
    pass: &mut Pass<K>,
    secrets: &LazyCache<Secret>,
    secret: &Secret,
    owner: &OwnerReference,
) -> Result<()> {
    let Some(owners) = corrected_owners(secret.owner_references(), owner) else { return Ok(()) };
    let what = format!("correct the owners of Secret {}", Key::of(&secret.metadata));
    pass.edit_metadata(secrets, &secret.metadata, &what, |meta| meta.owner_references = Some(owners)).await
}

/// The corrected owner references, or `None` if the present ones need no change.
fn corrected_owners(present: &[OwnerReference], owner: &OwnerReference) -> Option<Vec<OwnerReference>> {
    let is_short_lived = |reference: &OwnerReference| {
        let is_config = reference.kind == CritConfig::kind(&()) && group(reference) == CritConfig::group(&());
        is_config || refers_to(reference, owner) && reference.uid != owner.uid
    };
    if !present.iter().any(is_short_lived) {
        return None;
    }
    let mut owners = present.to_vec();
    owners.retain(|reference| !is_short_lived(reference) && reference.uid != owner.uid);
    // An object can have only one controller.
    let is_free = owners.iter().all(|reference| reference.controller != Some(true));
    owners.push(OwnerReference { controller: owner.controller.filter(|_| is_free), ..owner.clone() });
    Some(owners)
}

fn group(reference: &OwnerReference) -> &str {
    reference.api_version.split_once('/').unwrap_or_default().0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(group: &str, kind: &str, uid: &str, controller: Option<bool>) -> OwnerReference {
        let api_version = format!("{group}.cluster.x-k8s.io/v1alpha2");
        let (kind, name, uid) = (kind.into(), "demo".into(), uid.into());
        OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion: None }
    }

    #[test]
    fn a_config_or_an_old_uid_is_replaced_and_any_other_owner_is_kept() {
        let plane = |uid, controller| reference("controlplane", "CritControlPlane", uid, controller);
        let config = |controller| reference("bootstrap", "CritConfig", "config", controller);
        let (us, vault) = (plane("now", Some(true)), reference("other", "Vault", "vault", Some(true)));
        for (present, wanted) in [
            (vec![], None),
            (vec![us.clone()], None),
            (vec![vault.clone()], None),
            (vec![config(Some(true))], Some(vec![us.clone()])),
            (vec![config(None), us.clone()], Some(vec![us.clone()])),
            (vec![plane("earlier", Some(true))], Some(vec![us.clone()])),
            (vec![config(None), vault.clone()], Some(vec![vault.clone(), plane("now", None)])),
        ] {
            assert_eq!(corrected_owners(&present, &us), wanted, "{present:?}");
        }
    }
}

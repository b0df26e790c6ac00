//! Makes a cluster or an identity the owner of its credentials Secret, and releases the Secret again.
//!
//! A finalizer keeps the Secret for as long as its owner needs it, for example while their namespace is being
//! deleted.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::contract;
use keelson_conditions::finalizers;
use keelson_core::{Error, Failure, Key, LazyCache, Pass, Reconciled, Result, Retry};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::{IdentityKind, VSphereCluster, VSphereClusterIdentity};

const FINALIZER: &str = "vspherecluster/infrastructure.cluster.x-k8s.io";
/// The Go controller v0.7 used this name for the finalizer, and its later releases left it in place.
const V0_7_FINALIZER: &str = "identity/infrastructure.cluster.x-k8s.io";
/// An annotation on the owner that holds the name of its Secret. It is how the Secret is found after the spec
/// stops naming it.
const ANNOTATION: &str = "keelson/identity-secret";

const NOT_AVAILABLE: &str = "SecretNotAvailable";
const IN_USE: &str = "SecretAlreadyInUse";
const NOT_WRITTEN: &str = "SettingSecretOwnerReferenceFailed";

/// Returns the condition reason if `failure` means that the object cannot use its Secret.
pub fn refusal(failure: &Failure) -> Option<&'static str> {
    failure.reason().filter(|reason| [NOT_AVAILABLE, IN_USE, NOT_WRITTEN].contains(reason))
}

/// The Secret that an object's spec asks for.
pub struct Claim<'a> {
    pub secrets: &'a LazyCache<Secret>,
    pub namespace: &'a str,
    pub name: Option<&'a str>,
}

impl Claim<'_> {
    /// Makes the object the owner of this Secret, and releases any Secret that it owned before.
    pub async fn hold<K: Reconciled>(&self, pass: &mut Pass<K>) -> Result<()> {
        self.release_previous(pass).await?;
        // Record the name before changing the Secret. Otherwise a crash could leave a finalizer on a Secret
        // that nothing points to.
        pass.save("note which Secret holds the credentials", |object| match self.name {
            Some(name) => drop(object.annotations_mut().insert(ANNOTATION.into(), name.into())),
            None => drop(object.meta_mut().annotations.as_mut().and_then(|all| all.remove(ANNOTATION))),
        })
        .await?;
        match self.name {
            Some(name) => self.adopt(pass, &Key::new(self.namespace, name)).await,
            None => Ok(()),
        }
    }

    /// Cleans up for an object that is being deleted. The Secret is deleted only if it has the name or label
    /// of `cluster`, as it does in the templates, and nothing else uses it. Any other Secret belongs to the
    /// user, and is released.
    pub async fn release_or_delete<K: Reconciled>(
        &self,
        pass: &mut Pass<K>,
        cluster: Option<&str>,
    ) -> Result<()> {
        self.release_previous(pass).await?;
        let Some(secret) = self.read(pass, self.name).await? else { return Ok(()) };
        let (object, meta) = (Arc::clone(pass.object()), &secret.metadata);
        let is_ours_alone = is_owner(&*object, meta) && other_owner(&*object, meta).is_none();
        let is_made_for_it =
            cluster.is_some() && [self.name, contract::cluster_label(meta)].contains(&cluster);
        let also_names_it = |meta: &ObjectMeta, other: Option<&VSphereCluster>| {
            meta.uid != object.meta().uid
                && other.is_some_and(|other| other.spec.identity(IdentityKind::Secret) == self.name)
        };
        if !is_ours_alone
            || !is_made_for_it
            || !pass.fetch_all(self.namespace, also_names_it).await?.is_empty()
        {
            return self.release(pass, meta).await;
        }
        // Keep the owner reference. If this pass is interrupted, the next one needs it as proof of ownership.
        let what = format!("take the finalizer off Secret {}", Key::of(meta));
        pass.edit_metadata(self.secrets, meta, &what, remove_finalizers).await?;
        pass.delete(self.secrets, meta, "its owner is being deleted").await
    }

    async fn adopt<K: Reconciled>(&self, pass: &mut Pass<K>, key: &Key) -> Result<()> {
        let (object, attempt) = (Arc::clone(pass.object()), format!("adopt Secret {key}"));
        let secret = (pass.get_lazy(self.secrets, key).await?)
            .ok_or_else(|| Failure::new(&attempt, "it does not exist").with_reason(NOT_AVAILABLE))?;
        let meta = &secret.metadata;
        if let Some(other_owner) = other_owner(&*object, meta).filter(|_| !is_owner(&*object, meta)) {
            let cause = format!("it belongs to {other_owner}; use a Secret of its own, or share an identity");
            return Err(Failure::new(attempt, cause).with_reason(IN_USE).into());
        }
        let mark = |meta: &mut ObjectMeta| {
            contract::add_owner(meta, &*object, false);
            finalizers::add(meta, FINALIZER);
        };
        pass.edit_metadata(self.secrets, meta, &attempt, mark).await.map_err(|error| match error {
            Error::Failed(failure) => failure.with_reason(NOT_WRITTEN).into(),
            other => other,
        })
    }

    async fn release_previous<K: Reconciled>(&self, pass: &mut Pass<K>) -> Result<()> {
        let noted = pass.object().annotations().get(ANNOTATION).map(String::as_str);
        match self.read(pass, noted.filter(|noted| Some(*noted) != self.name)).await? {
            Some(secret) => self.release(pass, &secret.metadata).await,
            None => Ok(()),
        }
    }

    /// Removes this object's owner reference. The finalizer is removed too, unless another owner needs it.
    async fn release<K: Reconciled>(&self, pass: &mut Pass<K>, meta: &ObjectMeta) -> Result<()> {
        let object = Arc::clone(pass.object());
        pass.edit_metadata(self.secrets, meta, &format!("release Secret {}", Key::of(meta)), |meta| {
            contract::remove_owners::<K>(meta, |name| name == object.name_any());
            if other_owner(&*object, meta).is_none() {
                remove_finalizers(meta);
            }
        })
        .await
    }

    /// Reads a Secret from the API server. An invalid name counts as a Secret that does not exist.
    async fn read<K: Reconciled>(&self, pass: &Pass<K>, name: Option<&str>) -> Result<Option<Arc<Secret>>> {
        let Some(name) = name else { return Ok(None) };
        match pass.fetch(&Key::new(self.namespace, name)).await {
            Err(failure) if failure.retry() == Retry::Never => Ok(None),
            secret => Ok(secret?),
        }
    }
}

fn remove_finalizers(secret: &mut ObjectMeta) {
    finalizers::remove(secret, FINALIZER);
    finalizers::remove(secret, V0_7_FINALIZER);
}

fn is_owner<K: Reconciled>(object: &K, secret: &ObjectMeta) -> bool {
    contract::owner_names::<K>(secret).any(|name| name == object.name_any())
}

/// Another cluster or identity that owns the Secret. Owners of other kinds do not matter.
fn other_owner<K: Reconciled>(object: &K, secret: &ObjectMeta) -> Option<String> {
    let clusters = contract::owner_names::<VSphereCluster>(secret).map(|name| ("VSphereCluster", name));
    let identities =
        contract::owner_names::<VSphereClusterIdentity>(secret).map(|name| ("VSphereClusterIdentity", name));
    let mut owners = clusters.chain(identities);
    let (kind, name) = owners.find(|(kind, name)| *kind != K::kind(&()) || *name != object.name_any())?;
    Some(format!("{kind} {name}"))
}

//! Claims a credentials Secret for a cluster or an identity, and lets go of it.
//!
//! The finalizer keeps the Secret while its owner still needs it, as when their namespace is deleted.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::contract;
use keelson_conditions::finalizers;
use keelson_core::{Error, Failure, Key, LazyCache, Pass, Reconciled, Result, Retry};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::{IdentityKind, VSphereCluster, VSphereClusterIdentity};

const FINALIZER: &str = "vspherecluster/infrastructure.cluster.x-k8s.io";
/// On the owner, the name of its Secret. It leads back to one that the spec no longer names.
const ANNOTATION: &str = "keelson/identity-secret";

const NOT_AVAILABLE: &str = "SecretNotAvailable";
const IN_USE: &str = "SecretAlreadyInUse";
const NOT_WRITTEN: &str = "SettingSecretOwnerReferenceFailed";

/// Why the Secret is not the object's to use, if that is what `failure` says.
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
    /// Makes the object the owner of this Secret, and of no other.
    pub async fn hold<K: Reconciled>(&self, pass: &mut Pass<K>) -> Result<()> {
        self.release_former(pass).await?;
        // Before the Secret is touched, so that no crash leaves a finalizer that nothing leads to.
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

    /// For an object that is being deleted. The Secret goes with it only if it was made for `cluster`, as
    /// the templates make it, and nothing else uses it. Any other is the user's, and is released.
    pub async fn give_up<K: Reconciled>(&self, pass: &mut Pass<K>, cluster: Option<&str>) -> Result<()> {
        self.release_former(pass).await?;
        let Some(secret) = self.read(pass, self.name).await? else { return Ok(()) };
        let (object, meta) = (Arc::clone(pass.object()), &secret.metadata);
        let is_ours_alone = is_owner(&*object, meta) && rival(&*object, meta).is_none();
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
        // The owner reference stays to the end, as the proof for a pass that has to finish this.
        let what = format!("take the finalizer off Secret {}", Key::of(meta));
        pass.edit_metadata(self.secrets, meta, &what, |meta| finalizers::remove(meta, FINALIZER)).await?;
        pass.delete(self.secrets, meta, "its owner is being deleted").await
    }

    async fn adopt<K: Reconciled>(&self, pass: &mut Pass<K>, key: &Key) -> Result<()> {
        let (object, step) = (Arc::clone(pass.object()), format!("adopt Secret {key}"));
        let secret = (pass.get_lazy(self.secrets, key).await?)
            .ok_or_else(|| Failure::new(&step, "it does not exist").with_reason(NOT_AVAILABLE))?;
        let meta = &secret.metadata;
        if let Some(rival) = rival(&*object, meta).filter(|_| !is_owner(&*object, meta)) {
            let cause = format!("it belongs to {rival}; use a Secret of its own, or share an identity");
            return Err(Failure::new(step, cause).with_reason(IN_USE).into());
        }
        let mark = |meta: &mut ObjectMeta| {
            contract::add_owner(meta, &*object, false);
            finalizers::add(meta, FINALIZER);
        };
        pass.edit_metadata(self.secrets, meta, &step, mark).await.map_err(|error| match error {
            Error::Failed(failure) => failure.with_reason(NOT_WRITTEN).into(),
            other => other,
        })
    }

    async fn release_former<K: Reconciled>(&self, pass: &mut Pass<K>) -> Result<()> {
        let noted = pass.object().annotations().get(ANNOTATION).map(String::as_str);
        match self.read(pass, noted.filter(|noted| Some(*noted) != self.name)).await? {
            Some(secret) => self.release(pass, &secret.metadata).await,
            None => Ok(()),
        }
    }

    /// Leaves the Secret as it was before it was adopted. The finalizer is also another owner's.
    async fn release<K: Reconciled>(&self, pass: &mut Pass<K>, meta: &ObjectMeta) -> Result<()> {
        let object = Arc::clone(pass.object());
        pass.edit_metadata(self.secrets, meta, &format!("release Secret {}", Key::of(meta)), |meta| {
            contract::remove_owners::<K>(meta, |name| name == object.name_any());
            if rival(&*object, meta).is_none() {
                finalizers::remove(meta, FINALIZER);
            }
        })
        .await
    }

    /// From the API server. A name that no Secret can have, which `fetch` refuses for good, is absent.
    async fn read<K: Reconciled>(&self, pass: &Pass<K>, name: Option<&str>) -> Result<Option<Arc<Secret>>> {
        let Some(name) = name else { return Ok(None) };
        match pass.fetch(&Key::new(self.namespace, name)).await {
            Err(failure) if failure.retry() == Retry::Never => Ok(None),
            secret => Ok(secret?),
        }
    }
}

fn is_owner<K: Reconciled>(object: &K, secret: &ObjectMeta) -> bool {
    contract::owner_names::<K>(secret).any(|name| name == object.name_any())
}

/// Another cluster or identity that owns the Secret. Owners of other kinds do not matter.
fn rival<K: Reconciled>(object: &K, secret: &ObjectMeta) -> Option<String> {
    let clusters = contract::owner_names::<VSphereCluster>(secret).map(|name| ("VSphereCluster", name));
    let identities =
        contract::owner_names::<VSphereClusterIdentity>(secret).map(|name| ("VSphereClusterIdentity", name));
    let mut owners = clusters.chain(identities);
    let (kind, name) = owners.find(|(kind, name)| *kind != K::kind(&()) || *name != object.name_any())?;
    Some(format!("{kind} {name}"))
}

//! The VSphereClusterIdentity controller. It keeps the identity's Secret from being deleted, and never logs
//! in.

pub mod secret;

use std::sync::Arc;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_conditions::Condition;
use keelson_core::{Admission, Cache, Failure, Key, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

use self::secret::Claim;
use crate::api::{IdentityKind, VSphereCluster, VSphereClusterIdentity};
use crate::conditions::DELETING;
use crate::logins::Logins;

type Pass = keelson_core::Pass<VSphereClusterIdentity>;

const AVAILABLE: &str = "Available";

pub struct IdentityReconciler {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub vsphere_clusters: Cache<VSphereCluster>,
}

impl Reconciler for IdentityReconciler {
    type Object = VSphereClusterIdentity;
    type Scope = Arc<VSphereClusterIdentity>;

    const FINALIZER: Option<&'static str> = Some("vsphereclusteridentity/infrastructure.cluster.x-k8s.io");

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Self::Scope>> {
        let identity = Arc::clone(pass.object());
        let pause = contract::note_pause(&mut pass.status_mut().conditions, &identity.metadata, None, None);
        Ok(pause.map_or(Admission::Active(identity), Admission::Held))
    }

    async fn apply(&self, pass: &mut Pass, identity: Self::Scope) -> Result<Outcome> {
        self.claim(&identity).hold(pass).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, identity: Self::Scope) -> Result<Outcome> {
        if !contract::is_being_moved(&identity.metadata)
            && let Some(user) = self.user_of(pass, &identity).await?
        {
            // Without the Secret, the clusters that use the identity could not delete their VMs.
            self.claim(&identity).hold(pass).await?;
            return Ok(Outcome::waiting(format!(
                "it is deleted once no cluster uses it; VSphereCluster {user} does"
            )));
        }
        self.claim(&identity).release_or_delete(pass, None).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let available = match result {
            Ok(Outcome::Waiting { reason, .. }) => Condition::yes(AVAILABLE, DELETING).with_message(reason),
            Ok(Outcome::Done) => Condition::yes(AVAILABLE, AVAILABLE),
            Err(failure) => {
                // A transient error from the API server must not lock out every cluster that uses the
                // identity.
                let Some(reason) = secret::refusal(failure) else { return };
                Condition::no(AVAILABLE, reason, failure.to_string())
            }
        };
        let status = pass.status_mut();
        status.ready = Some(available.is_true());
        status.conditions.set(available);
    }
}

impl IdentityReconciler {
    /// Finds a cluster that references the identity and is allowed to use it. If the cache has none, the API
    /// server is asked to confirm that.
    async fn user_of(&self, pass: &Pass, identity: &VSphereClusterIdentity) -> Result<Option<Key>> {
        let uses_it = |meta: &ObjectMeta, cluster: Option<&VSphereCluster>| {
            let named = cluster.and_then(|it| it.spec.identity(IdentityKind::VSphereClusterIdentity));
            named == Some(&pass.key().name)
                && self.logins.ensure_allowed(pass, identity, &Key::of(meta).namespace).is_ok()
        };
        let user = match pass.list(&self.vsphere_clusters, "", uses_it)?.pop() {
            None => pass.fetch_all("", uses_it).await?.pop(),
            cached => cached,
        };
        Ok(user.map(|cluster| Key::of(&cluster.metadata)))
    }

    fn claim<'a>(&'a self, identity: &'a VSphereClusterIdentity) -> Claim<'a> {
        let Logins { secrets, own_namespace, .. } = &*self.logins;
        Claim { secrets, namespace: own_namespace, name: Some(&identity.spec.secret_name) }
    }
}

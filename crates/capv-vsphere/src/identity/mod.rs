//! The VSphereClusterIdentity controller. It guards the identity's Secret, and tries no login.

pub mod secret;

use std::sync::Arc;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_conditions::Condition;
use keelson_core::{Admission, Failure, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

use self::secret::Claim;
use crate::api::VSphereClusterIdentity;
use crate::conditions::DELETING;
use crate::logins::Logins;

type Pass = keelson_core::Pass<VSphereClusterIdentity>;

const AVAILABLE: &str = "Available";

pub struct IdentityReconciler {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
}

impl Reconciler for IdentityReconciler {
    type Object = VSphereClusterIdentity;
    type Scope = Arc<VSphereClusterIdentity>;

    const FINALIZER: Option<&'static str> = Some("vsphereclusteridentity/infrastructure.cluster.x-k8s.io");

    fn ignores(&self, meta: &ObjectMeta) -> Option<String> {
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
        self.claim(&identity).give_up(pass).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let available = match result {
            Ok(_) => Condition::yes(AVAILABLE, AVAILABLE),
            Err(failure) => {
                let reason = if pass.is_deleting() { Some(DELETING) } else { secret::refusal(failure) };
                // A hiccup of the API server must not lock out every cluster that uses the identity.
                let Some(reason) = reason else { return };
                Condition::no(AVAILABLE, reason, failure.to_string())
            }
        };
        let status = pass.status_mut();
        status.ready = Some(available.is_true());
        status.conditions.set(available);
    }
}

impl IdentityReconciler {
    fn claim<'a>(&'a self, identity: &'a VSphereClusterIdentity) -> Claim<'a> {
        let Logins { secrets, own_namespace, .. } = &*self.logins;
        Claim { secrets, namespace: own_namespace, name: Some(&identity.spec.secret_name) }
    }
}

//! Logs in for a zone. A zone has no credentials, so it uses those of a cluster on the same server.

use std::sync::Arc;

use keelson_core::Failure;

use super::{Pass, ZoneReconciler};
use crate::api::VSphereCluster;
use crate::conditions::NO_ACCESS;
use crate::logins::Access;
use crate::vcenter::Session;

impl ZoneReconciler {
    /// Returns the first login that works, so that one tenant's wrong password does not take a zone from the
    /// others.
    pub(super) async fn borrow_session(&self, pass: &Pass, server: &str) -> Result<Arc<Session>, Failure> {
        let on_server = |_: &_, it: Option<&VSphereCluster>| it.is_some_and(|it| it.spec.server == server);
        let mut clusters = pass.list(&self.vsphere_clusters, "", on_server)?;
        // Try the oldest cluster first. A new cluster whose account sees less must not change the result of
        // the check.
        clusters.sort_by_key(|it| (it.spec.identity_ref.is_none(), it.metadata.creation_timestamp.clone()));
        let mut refusal = None;
        for cluster in &clusters {
            match self.logins.verified_session(pass, Access::of(cluster)).await {
                Err(failure) if failure.reason() == Some(NO_ACCESS) => refusal = refusal.or(Some(failure)),
                session => return session,
            }
        }
        let thumbprint = clusters.iter().find_map(|cluster| cluster.spec.thumbprint.as_deref());
        let own = self.logins.verified_session(pass, Access { server, thumbprint, cluster: None }).await;
        own.map_err(|failure| refusal.unwrap_or(failure))
    }
}

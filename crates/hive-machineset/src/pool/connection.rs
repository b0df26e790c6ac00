//! Connects to the cluster of a v1 ClusterDeployment.

use keelson_core::{Failure, Pass, Reconciled};

use super::spec;
use crate::api::v1::ClusterDeployment;
use crate::reason::REMOTE_UNAVAILABLE;
use crate::remote::{Remote, Remotes};

/// An override sends the kubeconfig's credentials to a server that the kubeconfig does not name. So a preview
/// follows it only if a stored ClusterDeployment has the same Secret and the same overrides.
pub(super) async fn open<K: Reconciled>(
    remotes: &Remotes,
    pass: &Pass<K>,
    deployment: &ClusterDeployment,
) -> Result<Remote, Failure> {
    let (secret, route) = spec::access(deployment)?;
    let overrides: Vec<_> =
        route.server.clone().into_iter().chain(route.address.map(|ip| ip.to_string())).collect();
    if !overrides.is_empty() {
        let names_both = |stored: &ClusterDeployment| {
            stored.metadata.namespace == deployment.metadata.namespace
                && spec::access(stored)
                    .is_ok_and(|(its_secret, its_route)| its_secret == secret && its_route == route)
        };
        let (key, server) = (pass.key().sibling(secret), overrides.join(" at "));
        let known = pass.ensure_known_destination(&key, &server, names_both).await;
        known.map_err(|failure| failure.with_reason(REMOTE_UNAVAILABLE))?;
    }
    remotes.open(pass, secret, |_| route).await
}

//! Makes a restored plane wait until its Machines and Secrets have been restored too.
//!
//! A restore creates objects one by one and without owner references. A missing object may still arrive.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::CLUSTER_NAME_LABEL;
use keelson_core::Result;
use kube::ResourceExt;

use super::claims::Claims;
use super::{Pass, PlaneReconciler, annotations, origin};
use crate::certificates::Purpose;
use crate::{bootstrap, kubeconfig, secret};

impl PlaneReconciler {
    /// Returns a message about what the restored plane is still waiting for. If nothing is missing, records
    /// the plane as established and returns `None`.
    pub(super) async fn complete_restore(
        &self,
        pass: &mut Pass,
        machines: &Claims,
        unknown_node: Option<&str>,
    ) -> Result<Option<String>> {
        let plane = Arc::clone(pass.object());
        let (identity, recorded) = (origin::identity(&plane)?, annotations::recorded_machines(&plane));
        let mut awaited: Vec<_> =
            recorded.difference(&machines.seen).map(|name| format!("Machine {name}")).collect();
        // The Go controller kept no ledger, so for its backups only the number of Machines can be checked.
        let is_unrecorded = identity.uid.is_empty() && recorded.is_empty() && !pass.is_deleting();
        if is_unrecorded && machines.own.len() < plane.spec.replicas.try_into().unwrap_or_default() {
            awaited.push("its Machines".into());
        }
        // The clock is read once. If the time ran out between the two checks, both would let the plane go on.
        let is_recent = self.is_restore_recent(pass);
        if let Some(node) = unknown_node.filter(|_| !awaited.is_empty() && !is_recent) {
            return Ok(Some(format!(
                "the plane was restored without {}, and the control-plane Node {node} has no Machine; restore \
                 the Machine, or remove that server and its Node",
                awaited.join(", ")
            )));
        }
        for name in &identity.secrets {
            if !self.adopt_secret(pass, name).await? {
                awaited.push(format!("Secret {name}"));
            }
        }
        if !awaited.is_empty() && is_recent {
            return Ok(Some(format!(
                "the plane was restored or moved, and waits up to --restore-settle-time for {}",
                awaited.join(", ")
            )));
        }
        self.delete_restored_orphans(pass).await?;
        pass.save("record that the restore is complete", |plane| {
            origin::establish(plane, identity.secrets);
            // The permission may already have been used after the backup was taken.
            plane.annotations_mut().remove(annotations::ALLOW_RECREATE);
        })
        .await?;
        Ok(None)
    }

    pub(super) fn is_restore_recent(&self, pass: &Pass) -> bool {
        let restored = pass.object().creation_timestamp().map_or(Timestamp::MAX, |time| time.0);
        restored.checked_add(self.waits.restore).ok().is_none_or(|end| Timestamp::now() < end)
    }

    /// Makes the plane the owner of a restored Secret. Returns whether the Secret exists.
    async fn adopt_secret(&self, pass: &mut Pass, name: &str) -> Result<bool> {
        let key = pass.key().sibling(name);
        let Some(secret) = secret::find(pass, &self.secrets, &key).await? else { return Ok(false) };
        if secret.owner_references().is_empty() {
            secret::adopt(pass, &self.secrets, &secret).await?;
        }
        Ok(true)
    }

    /// Adopts the restored data Secrets whose Machines were deleted before their CritConfigs had adopted them.
    /// They hold the cluster's keys, and then go with the plane.
    pub(super) async fn adopt_ownerless_data(&self, pass: &mut Pass, cluster: &str) -> Result<()> {
        for secret in pass.fetch_labelled::<Secret>(&format!("{CLUSTER_NAME_LABEL}={cluster}")).await? {
            if bootstrap::is_ownerless_data(&secret) {
                secret::adopt(pass, &self.secrets, &secret).await?;
            }
        }
        Ok(())
    }

    /// Records the Secrets that are about to be created. A backup could otherwise hold one of them without
    /// the record that makes it the plane's.
    pub(super) async fn record_missing_secrets(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        may_generate: bool,
    ) -> Result<()> {
        let mut owned = origin::identity(pass.object())?.secrets;
        let certificates =
            Purpose::ALL.into_iter().filter(|_| may_generate).map(|purpose| purpose.key(cluster));
        let kubeconfig = cluster.spec.endpoint().map(|_| kubeconfig::key(cluster));
        for key in certificates.chain(kubeconfig).collect::<Vec<_>>() {
            if !owned.contains(key.name.as_str()) && secret::find(pass, &self.secrets, &key).await?.is_none()
            {
                owned.insert(key.name.into());
            }
        }
        pass.save("record the plane's Secrets", |plane| origin::establish(plane, owned)).await
    }

    /// Records which Secrets the plane owns, so that it can adopt them after a restore. Otherwise a restored
    /// kubeconfig would look like the user's own, and would never be renewed.
    pub(super) async fn record_secrets(&self, pass: &mut Pass, cluster: &Cluster) -> Result<()> {
        let (uid, mut owned) = (pass.object().uid().unwrap_or_default(), BTreeSet::new());
        let certificates = Purpose::ALL.map(|purpose| purpose.key(cluster));
        for key in certificates.into_iter().chain([kubeconfig::key(cluster)]) {
            let secret = pass.get_lazy(&self.secrets, &key).await?;
            if secret.is_some_and(|secret| secret.owner_references().iter().any(|owner| owner.uid == uid)) {
                owned.insert(key.name.into());
            }
        }
        pass.save("record the plane's Secrets", |plane| origin::establish(plane, owned)).await
    }
}

//! Holds a restored plane until its Machines and Secrets are back.
//!
//! A restore creates objects one by one and without owners, so one that is absent may only be late.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::{Cluster, contract};
use keelson_core::Result;
use kube::ResourceExt;

use super::claims::Claims;
use super::{Pass, PlaneReconciler, annotations, origin};
use crate::certificates::Purpose;
use crate::{kubeconfig, secret};

impl PlaneReconciler {
    /// Says what a restored plane still waits for. Once that is nothing, the plane is established.
    pub(super) async fn complete_restore(
        &self,
        pass: &mut Pass,
        machines: &Claims,
        stray_node: Option<&str>,
    ) -> Result<Option<String>> {
        let plane = Arc::clone(pass.object());
        let (identity, recorded) = (origin::identity(&plane)?, annotations::recorded_machines(&plane));
        let mut awaited: Vec<_> =
            recorded.difference(&machines.seen).map(|name| format!("Machine {name}")).collect();
        // The Go controller recorded no names.
        let is_unrecorded = identity.uid.is_empty() && recorded.is_empty() && !pass.is_deleting();
        if is_unrecorded && machines.own.len() < plane.spec.replicas.try_into().unwrap_or_default() {
            awaited.push("its Machines".into());
        }
        if let Some(node) = stray_node.filter(|_| !awaited.is_empty() && !self.is_restore_recent(pass)) {
            return Ok(Some(format!(
                "the plane was restored without {}, and the control-plane Node {node} has no Machine; restore \
                 the Machine, or remove that server and its Node",
                awaited.join(", ")
            )));
        }
        for name in &identity.secrets {
            if !self.take_back_secret(pass, name).await? {
                awaited.push(format!("Secret {name}"));
            }
        }
        if !awaited.is_empty() && self.is_restore_recent(pass) {
            return Ok(Some(format!(
                "the plane was restored or moved, and waits up to --restore-settle-time for {}",
                awaited.join(", ")
            )));
        }
        pass.save("record that the restore is complete", |plane| {
            origin::establish(plane, identity.secrets);
            // It may have been used up since the backup was made.
            plane.annotations_mut().remove(annotations::ALLOW_RECREATE);
        })
        .await?;
        Ok(None)
    }

    pub(super) fn is_restore_recent(&self, pass: &Pass) -> bool {
        let restored = pass.object().creation_timestamp().map_or(Timestamp::MAX, |time| time.0);
        restored.checked_add(self.waits.restore).ok().is_none_or(|end| Timestamp::now() < end)
    }

    /// Returns whether the Secret exists.
    async fn take_back_secret(&self, pass: &mut Pass, name: &str) -> Result<bool> {
        let (plane, key) = (Arc::clone(pass.object()), pass.key().sibling(name));
        let Some(secret) = secret::find(pass, &self.secrets, &key).await? else { return Ok(false) };
        if secret.owner_references().is_empty() {
            // The garbage collector would delete a Secret that was given to a plane which has gone.
            pass.ensure_current().await?;
            let adopt = |meta: &mut _| contract::add_owner(meta, &*plane, true);
            pass.edit_metadata(&self.secrets, &secret.metadata, &format!("take back Secret {key}"), adopt)
                .await?;
        }
        Ok(true)
    }

    /// Without its owner, a restored kubeconfig would pass for the user's, and be left to expire.
    pub(super) async fn record_secrets(&self, pass: &mut Pass, cluster: &Cluster) -> Result<()> {
        let (uid, mut owned) = (pass.object().uid().unwrap_or_default(), BTreeSet::new());
        let certificates = Purpose::ALL.map(|purpose| purpose.key(cluster));
        for key in certificates.into_iter().chain([kubeconfig::key(cluster)]) {
            let secret = pass.get_lazy(&self.secrets, &key).await?;
            if secret.is_some_and(|secret| secret.owner_references().iter().any(|owner| owner.uid == uid)) {
                owned.insert(key.name);
            }
        }
        pass.save("record the plane's Secrets", |plane| origin::establish(plane, owned)).await
    }
}

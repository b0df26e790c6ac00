//! Removes the parts of Machines that were never created.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::contract;
use keelson_core::Result;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};

use super::{Pass, PlaneReconciler, Scene, labels};
use crate::api::{CritConfig, CritControlPlane};
use crate::views::MachineDetail;

/// Whether the plane made the object, and no Machine has taken it.
pub fn is_unclaimed(part: &ObjectMeta, plane: &CritControlPlane) -> bool {
    part.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == plane.metadata.uid.as_ref())
        && contract::owner_name::<MachineDetail>(part).is_none()
}

impl PlaneReconciler {
    pub(super) async fn sweep_orphans(&self, pass: &mut Pass, scene: &Scene<'_>) -> Result<()> {
        let delay = self.rota.wait(&pass.object().uid().unwrap_or_default(), Timestamp::now());
        pass.when_due(delay, async |pass| self.delete_orphans(pass, scene).await).await
    }

    /// Only old ones go: a Machine whose request is still under way may yet refer to a young one.
    async fn delete_orphans(&self, pass: &mut Pass, scene: &Scene<'_>) -> Result<()> {
        let (plane, selector) = (Arc::clone(pass.object()), labels::selector(&scene.cluster.name_any()));
        let (uid, start) = (plane.uid().unwrap_or_default(), Timestamp::now());
        let comes_of_age =
            |created: Timestamp| created.checked_add(self.waits.orphan_age).unwrap_or(Timestamp::MAX);
        let is_taken = |name: &str| {
            scene.machines.iter().any(|machine| {
                machine.spec.infrastructure_ref.name == name || machine.spec.bootstrap.config_ref.name == name
            })
        };
        let mut reprieve = comes_of_age(start);
        for kind in [&scene.template.kind, &ApiResource::erase::<CritConfig>(&())] {
            let parts = pass.fetch_labelled_dynamic(kind, &selector).await?;
            let mut orphans = Vec::new();
            for part in parts.iter().filter(|part| is_unclaimed(&part.metadata, &plane)) {
                let Some(due) = part.creation_timestamp().map(|created| comes_of_age(created.0)) else {
                    continue;
                };
                reprieve = reprieve.min(due);
                if due < start && !is_taken(&part.name_any()) {
                    orphans.push(&part.metadata);
                }
            }
            pass.delete_dynamic(kind, &orphans, "no Machine was ever made of it").await?;
        }
        self.rota.postpone(uid, reprieve);
        Ok(())
    }
}

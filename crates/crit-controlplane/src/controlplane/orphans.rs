//! Removes the parts of Machines that were never created.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::{MachineDetail, contract};
use keelson_core::Result;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};

use super::{Pass, PlaneReconciler, Scene, roster};
use crate::api::{CritConfig, CritControlPlane};

/// Whether the plane made the object, and no Machine has taken it.
pub fn is_unclaimed(part: &ObjectMeta, plane: &CritControlPlane) -> bool {
    part.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == plane.metadata.uid.as_ref())
        && contract::owner_name::<MachineDetail>(part).is_none()
}

impl PlaneReconciler {
    /// Only old ones go: a Machine whose request is still under way may yet refer to a young one.
    pub(super) async fn sweep_orphans(&self, pass: &mut Pass, scene: &Scene<'_>) -> Result<()> {
        let (plane, selector) = (Arc::clone(pass.object()), roster::selector(&scene.cluster.name_any()));
        let is_orphan = |part: &&ObjectMeta| {
            let age =
                part.creation_timestamp.as_ref().map(|created| Timestamp::now().duration_since(created.0));
            let name = part.name.as_deref().unwrap_or_default();
            let refers = |machine: &Arc<MachineDetail>| {
                machine.spec.infrastructure_ref.name == name || machine.spec.bootstrap.config_ref.name == name
            };
            is_unclaimed(part, &plane)
                && age.is_some_and(|age| age.is_positive() && age.unsigned_abs() > self.waits.orphan_age)
                && !scene.machines.iter().any(refers)
        };
        for kind in [&scene.template.kind, &ApiResource::erase::<CritConfig>(&())] {
            let parts = pass.fetch_selected_any(kind, &selector).await?;
            let orphans: Vec<_> = parts.iter().map(|part| &part.metadata).filter(is_orphan).collect();
            pass.delete_any(kind, &orphans, "no Machine was ever made of it").await?;
        }
        Ok(())
    }
}

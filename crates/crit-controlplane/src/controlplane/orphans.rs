//! Deletes CritConfigs and infrastructure objects whose Machine was never created.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::contract;
use keelson_core::Result;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};

use super::{Pass, PlaneReconciler, StepInputs, labels};
use crate::api::{CritConfig, CritControlPlane};
use crate::views::MachineDetail;

/// Whether the plane owns the object and no Machine does.
pub fn is_unclaimed(part: &ObjectMeta, plane: &CritControlPlane) -> bool {
    part.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == plane.metadata.uid.as_ref())
        && contract::owner_name::<MachineDetail>(part).is_none()
}

impl PlaneReconciler {
    pub(super) async fn delete_orphans_when_due(
        &self,
        pass: &mut Pass,
        inputs: &StepInputs<'_>,
    ) -> Result<()> {
        let delay = self.orphan_schedule.wait(&pass.object().uid().unwrap_or_default(), Timestamp::now());
        pass.when_due(delay, async |pass| self.delete_orphans(pass, inputs).await).await
    }

    /// Deletes only orphans that are older than `--orphan-age`. A younger object may belong to a Machine
    /// whose create request is still in flight.
    async fn delete_orphans(&self, pass: &mut Pass, inputs: &StepInputs<'_>) -> Result<()> {
        let (plane, selector) = (Arc::clone(pass.object()), labels::selector(&inputs.cluster.name_any()));
        let (uid, start) = (plane.uid().unwrap_or_default(), Timestamp::now());
        let deletable_at =
            |created: Timestamp| created.checked_add(self.waits.orphan_age).unwrap_or(Timestamp::MAX);
        let is_referenced = |name: &str| {
            inputs.machines.iter().any(|machine| {
                machine.spec.infrastructure_ref.name == name || machine.spec.bootstrap.config_ref.name == name
            })
        };
        let mut next_scan = deletable_at(start);
        for kind in [&inputs.template.kind, &ApiResource::erase::<CritConfig>(&())] {
            let parts = pass.fetch_labelled_dynamic(kind, &selector).await?;
            let mut orphans = Vec::new();
            for part in parts.iter().filter(|part| is_unclaimed(&part.metadata, &plane)) {
                let Some(due) = part.creation_timestamp().map(|created| deletable_at(created.0)) else {
                    continue;
                };
                next_scan = next_scan.min(due);
                if due < start && !is_referenced(&part.name_any()) {
                    orphans.push(&part.metadata);
                }
            }
            pass.delete_dynamic(kind, &orphans, "its Machine was never created").await?;
        }
        self.orphan_schedule.postpone(uid, next_scan);
        Ok(())
    }
}

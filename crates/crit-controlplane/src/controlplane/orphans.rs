//! Deletes CritConfigs and infrastructure objects whose Machine was never created.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::{contract, references};
use keelson_core::{Defer, Result};
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};

use super::planner::Parts;
use super::{Pass, PlaneReconciler, StepInputs, annotations, labels};
use crate::api::{CritConfig, CritControlPlane};
use crate::secret;
use crate::views::MachineDetail;

const WHY: &str = "its Machine was never created";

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
        let (mut next_scan, mut listed) = (deletable_at(start), BTreeSet::new());
        for kind in [&inputs.template.kind, &ApiResource::erase::<CritConfig>(&())] {
            let parts = pass.fetch_labelled_dynamic(kind, &selector).await?;
            listed.extend(parts.iter().map(ResourceExt::name_any));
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
            pass.delete_dynamic(kind, &orphans, WHY).await?;
        }
        let mut ledger = annotations::ledger(&plane)?;
        ledger
            .unfinished
            .retain(|_, parts| listed.contains(&parts.infrastructure.name) || listed.contains(&parts.config));
        annotations::store(pass, &ledger).await?;
        self.orphan_schedule.postpone(uid, next_scan);
        Ok(())
    }

    /// Deletes the parts of the creates that were unfinished when the backup was taken. Call this only once
    /// the plane has stopped waiting for their Machines.
    pub(super) async fn delete_restored_orphans(&self, pass: &mut Pass) -> Result<()> {
        // An unreadable ledger is reported before the planner runs, and must not hold up a deletion.
        let unfinished = annotations::ledger(pass.object()).unwrap_or_default().unfinished;
        for Parts { infrastructure, config } in unfinished.into_values() {
            let kind = references::resolve(pass, &self.crds, &infrastructure.api_group, &infrastructure.kind)
                .await?;
            let server = pass.fetch_dynamic(&kind, &infrastructure.name).await?;
            let has_server = server
                .as_ref()
                .and_then(|it| it.data["spec"]["providerID"].as_str())
                .is_some_and(|id| !id.is_empty());
            let is_referenced = pass.fetch_labelled::<MachineDetail>("").await?.iter().any(|machine| {
                machine.spec.infrastructure_ref == infrastructure
                    || machine.spec.bootstrap.config_ref.name == config
            });
            // A backup is not taken in one instant. Bootstrap data or a server proves that the Machine was
            // created after the ledger was saved, and the user may still restore that Machine.
            let key = pass.key().sibling(&config);
            if has_server || is_referenced || secret::find(pass, &self.secrets, &key).await?.is_some() {
                continue;
            }
            let config_kind = ApiResource::erase::<CritConfig>(&());
            for (kind, part) in
                [(&kind, server), (&config_kind, pass.fetch_dynamic(&config_kind, &config).await?)]
            {
                if let Some(part) = part.filter(|part| part.owner_references().is_empty()) {
                    pass.delete_dynamic(kind, &[&part.metadata], WHY).await.defer()?;
                }
            }
        }
        Ok(())
    }
}

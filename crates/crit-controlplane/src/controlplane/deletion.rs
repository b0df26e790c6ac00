//! Deletes a plane's Machines, once the cluster's workers are gone. The garbage collector then deletes the
//! plane's Secrets.

use std::sync::Arc;

use keelson_capi_types::Cluster;
use keelson_capi_types::contract::{self, CONTROL_PLANE_LABEL};
use keelson_capi_types::indexes::by_cluster;
use keelson_core::{Error, Index, Key, Outcome, Result};
use kube::ResourceExt;

use super::claims::{Claims, is_controlled};
use super::origin::{self, Origin};
use super::{Pass, PlaneReconciler, annotations, foresight, machine_kind};
use crate::views::MachinePool;

/// The API server sets this finalizer for `kubectl delete --cascade=orphan`. The garbage collector removes it
/// after removing the plane from the owner references of all dependents.
const ORPHAN_FINALIZER: &str = "orphan";

const WHY: &str = "the control plane is being deleted";

const POOLS_BY_CLUSTER: Index<MachinePool> = Index {
    name: "cluster",
    term: |meta, pool| {
        pool.map(MachinePool::cluster_name).or(contract::cluster_label(meta)).map(String::from)
    },
};

impl PlaneReconciler {
    pub(super) async fn delete(&self, pass: &mut Pass, cluster: Option<&Cluster>) -> Result<Outcome> {
        let plane = Arc::clone(pass.object());
        let keeps_machines = contract::is_being_moved(&plane.metadata)
            || plane.finalizers().iter().any(|name| name == ORPHAN_FINALIZER);
        let is_unreferenced = cluster.is_some_and(|cluster| !origin::is_named_by(cluster, &plane));
        let is_cluster_deleting = cluster.is_some_and(|it| it.metadata.deletion_timestamp.is_some());
        let cluster = contract::cluster_name(&plane.metadata).filter(|_| !keeps_machines);
        let Some(cluster) = cluster else { return Ok(Outcome::Done) };
        let mut own = self.candidates(pass, cluster).await?;
        // Only a restore explains a Machine without its owner. Otherwise it was orphaned on purpose.
        if !is_unreferenced && origin::of(&plane)? == Origin::Restored {
            let claims = Claims::classify(&plane, cluster, &own);
            // The garbage collector may have removed `ORPHAN_FINALIZER` before this pass. An orphaning
            // delete leaves the plane in control of nothing, so one controlled Machine rules it out.
            if !own.iter().any(|machine| is_controlled(&machine.metadata, &plane)) {
                // A restore drops the status, so these replicas were adopted since, and then orphaned.
                if pass.status().replicas.is_some_and(|adopted| adopted > 0) {
                    return Ok(Outcome::Done);
                }
                if !is_cluster_deleting {
                    return Ok(self.wait_for_decision(pass, &claims));
                }
            }
            own = self.adopt(pass, cluster, claims.own.clone()).await?;
            if let Some(awaited) = self.complete_restore(pass, &claims, None).await? {
                return Ok(Outcome::polling(awaited, self.waits.poll));
            }
        } else {
            own.retain(|machine| is_controlled(&machine.metadata, &plane));
        }
        pass.status_mut().replicas = own.len().try_into().ok();
        if own.is_empty() {
            if is_cluster_deleting && !is_unreferenced {
                self.adopt_ownerless_data(pass, cluster).await?;
            }
            return Ok(Outcome::Done);
        }
        let others = pass.list_indexed(&self.machines, by_cluster(), cluster, |meta, _| {
            !own.iter().any(|machine| machine.metadata.name == meta.name)
        })?;
        let (hosts, workers): (Vec<_>, Vec<_>) =
            others.iter().partition(|machine| machine.labels().contains_key(CONTROL_PLANE_LABEL));
        let has_workers = !workers.is_empty()
            || !pass.list_indexed(&self.pools, POOLS_BY_CLUSTER, cluster, |_, _| true)?.is_empty();
        // Draining a worker needs the API server, so the control plane is deleted last. There is no need to
        // wait if the Machines of another plane run the API server.
        if has_workers && (!is_unreferenced || hosts.is_empty()) {
            let remaining = own.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none());
            pass.foresee(|| remaining.map(|machine| foresight::deletion(&Key::of(&machine.metadata), WHY)));
            return Ok(Outcome::waiting(
                "waiting for the cluster's other Machines and its MachinePools to be deleted",
            ));
        }
        let to_delete: Vec<_> = own.iter().map(|machine| &machine.metadata).collect();
        let deleted = pass.delete_dynamic(&machine_kind(), &to_delete, WHY).await;
        if let Err(Error::Failed(failure)) = &deleted {
            pass.emit_warning("FailedDelete", failure.to_string());
        }
        deleted.map(|()| Outcome::polling("waiting for its Machines to be deleted", self.waits.poll))
    }

    /// Handles a restored plane that may or may not have been deleted with `--cascade=orphan`. Adopting a
    /// Machine or a Secret would get it destroyed, and letting go could leak servers, so the user decides.
    fn wait_for_decision(&self, pass: &Pass, claims: &Claims) -> Outcome {
        let may_still_arrive = !annotations::recorded_machines(pass.object()).is_subset(&claims.seen)
            && self.is_restore_recent(pass);
        if claims.own.is_empty() && !may_still_arrive {
            return Outcome::Done;
        }
        let message = "the plane was deleted before its restore was complete, possibly with --cascade=orphan; \
                       delete the Cluster or the Machines, or remove the plane's finalizer to keep them";
        Outcome::polling(message, self.waits.poll)
    }
}

//! The annotations on a CritControlPlane: what the user allows, and what the controller records.

use std::collections::BTreeSet;

use keelson_capi_types::Cluster;
use keelson_core::{Failure, Result, values};
use kube::ResourceExt;

use super::planner::Ledger;
use super::{Machines, Pass};
use crate::api::CritControlPlane;

const ALLOW_ROLLOUT: &str = "crit.controlplane.cluster.x-k8s.io/allow-rollout";
pub const ALLOW_RECREATE: &str = "crit.controlplane.cluster.x-k8s.io/allow-recreate";
const INITIALISED: &str = "crit.controlplane.cluster.x-k8s.io/initialized";
const LEDGER: &str = "keelson/ledger";

/// An empty value allows a rollout, as with Cluster API's marker annotations. Any other value must parse as
/// true.
pub fn allows_rollout(plane: &CritControlPlane) -> bool {
    let value = plane.annotations().get(ALLOW_ROLLOUT).map(|value| value.trim());
    value.is_some_and(|value| value.is_empty() || values::boolean(value) == Ok(true))
}

/// A recreation can destroy all of the cluster's data, so only the exact value `true` allows it.
pub fn allows_recreation(plane: &CritControlPlane) -> bool {
    plane.annotations().get(ALLOW_RECREATE).is_some_and(|value| value == "true")
}

pub fn has_run(plane: &CritControlPlane) -> bool {
    plane.annotations().contains_key(INITIALISED)
}

/// Returns whether the cluster has ever run, and records a yes in an annotation, which survives a move.
///
/// Any evidence is enough. If the controller forgot that a cluster had run, it would start an empty cluster
/// in place of a lost one.
pub async fn record_initialised(pass: &mut Pass, cluster: &Cluster, machines: &Machines) -> Result<bool> {
    let was_initialised = has_run(pass.object())
        || pass.status().initialized == Some(true)
        || cluster.status.initialization.control_plane_initialized
        || machines.iter().any(|machine| machine.node_name().is_some());
    if was_initialised {
        pass.save_with_retry("record that the control plane has run", |plane| {
            plane.annotations_mut().entry(INITIALISED.into()).or_insert_with(|| "true".into());
        })
        .await?;
    }
    Ok(was_initialised)
}

pub fn ledger(plane: &CritControlPlane) -> Result<Ledger, Failure> {
    let Some(stored) = plane.annotations().get(LEDGER) else { return Ok(Ledger::default()) };
    serde_json::from_str(stored).map_err(|error| {
        let cause =
            format!("{error}; restore it, or remove it once no Machine has been deleted for the settle time");
        Failure::new(format!("read the annotation {LEDGER}"), cause).permanent()
    })
}

pub fn has_ledger(plane: &CritControlPlane) -> bool {
    plane.annotations().contains_key(LEDGER)
}

/// The names of the Machines in the ledger. An unreadable ledger gives an empty set here. The error is
/// reported later, before the planner runs.
pub fn recorded_machines(plane: &CritControlPlane) -> BTreeSet<String> {
    let Ledger { members, unfinished, .. } = ledger(plane).unwrap_or_default();
    members.into_iter().chain(unfinished.into_keys()).collect()
}

/// Removes the annotations that a copied plane has inherited from the original.
pub fn forget_history(plane: &mut CritControlPlane) {
    plane.annotations_mut().retain(|name, _| ![LEDGER, INITIALISED, ALLOW_RECREATE].contains(&name.as_str()));
}

/// Saves the ledger if it has changed. The write that starts a recreation also removes `allow-recreate`, so
/// the annotation allows only one recreation.
pub async fn store(pass: &mut Pass, ledger: &Ledger) -> Result<()> {
    let stored = self::ledger(pass.object())?;
    if stored == *ledger {
        return Ok(());
    }
    pass.save("update the ledger", |plane| {
        plane.annotations_mut().insert(LEDGER.into(), serde_json::json!(ledger).to_string());
        if ledger.begins_recreation_since(&stored) {
            plane.annotations_mut().remove(ALLOW_RECREATE);
        }
    })
    .await
}

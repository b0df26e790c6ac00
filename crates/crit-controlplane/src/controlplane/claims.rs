//! Decides which of a cluster's control-plane Machines belong to a plane.

use std::collections::BTreeSet;

use keelson_capi_types::contract::{self, CONTROL_PLANE_LABEL};
use keelson_core::{Claim, Failure};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::labels::{NAME_LABEL, label_value};
use super::{Machines, annotations};
use crate::api::CritControlPlane;
use crate::views::MachineDetail;

/// The candidate Machines, sorted by whether they belong to the plane.
#[derive(Default)]
pub struct Claims {
    /// The Machines that the plane controls or will adopt.
    pub own: Machines,
    /// For each copied Machine, its name and the name of the original. Counting a copy would count one host
    /// twice. Deleting a copy would make Cluster API destroy the original's server.
    pub copies: Vec<(String, String)>,
    /// The names of all candidates, including those that belong to something else.
    pub seen: BTreeSet<String>,
    /// An ownership conflict that the user must resolve. Until then, no Machine is created or deleted.
    pub conflict: Option<Failure>,
}

impl Claims {
    pub fn classify(plane: &CritControlPlane, cluster: &str, candidates: &Machines) -> Self {
        let mut claims =
            Self { seen: candidates.iter().map(|it| it.name_any()).collect(), ..Self::default() };
        let mut claimed = Vec::new();
        for machine in candidates {
            match belongs(&machine.metadata, plane) {
                Ok(true) => claimed.push(machine),
                Ok(false) => {}
                Err(failure) => claims.conflict = Some(failure),
            }
        }
        if claimed.is_empty() && claims.conflict.is_none() {
            let mut in_cluster = candidates.iter().filter(|machine| machine.spec.cluster_name == cluster);
            claims.conflict = in_cluster.find_map(|machine| conflict_with_other_plane(machine));
        }

        let recorded = annotations::recorded_machines(plane);
        let claim = |machine: &MachineDetail| {
            if recorded.contains(&machine.name_any()) { Claim::Record } else { Claim::Spec }
        };
        let competitor_of = |machine: &MachineDetail| {
            let others = claimed.iter().filter(|other| share_a_host(machine, other));
            claim(machine).other_claimant(others.map(|other| (claim(other), &other.metadata)))
        };
        for &machine in &claimed {
            if let Some(key) = competitor_of(machine) {
                let original =
                    claimed.iter().find(|it| share_a_host(machine, it) && competitor_of(it).is_none());
                if let Some(original) = original {
                    claims.copies.push((machine.name_any(), original.name_any()));
                    continue;
                }
                let attempt = format!("count Machine {}", machine.name_any());
                let cause = format!(
                    "Machine {} refers to the same server, and it is unknown which of the two is the copy",
                    key.name
                );
                claims.conflict = Some(Failure::new(attempt, cause));
            }
            claims.own.push(machine.clone());
        }
        claims
    }
}

pub fn is_controlled(machine: &ObjectMeta, plane: &CritControlPlane) -> bool {
    let mut owners = machine.owner_references.iter().flatten();
    owners.any(|owner| owner.controller == Some(true) && Some(&owner.uid) == plane.metadata.uid.as_ref())
}

/// Whether the plane controls the Machine or should adopt it. The Go controller put the plane's name in
/// `CONTROL_PLANE_LABEL` instead of `NAME_LABEL`, so both labels count.
fn belongs(machine: &ObjectMeta, plane: &CritControlPlane) -> Result<bool, Failure> {
    let (name, labels) = (plane.name_any(), machine.labels.clone().unwrap_or_default());
    let is_labelled =
        labels.get(NAME_LABEL) == Some(&label_value(&name)) || labels.get(CONTROL_PLANE_LABEL) == Some(&name);
    match machine.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)) {
        None => Ok(is_labelled),
        // After a restore, the reference may hold the plane's old UID. Adoption corrects the UID.
        Some(owner)
            if contract::owner_name::<CritControlPlane>(machine) == Some(&name) && owner.name == name =>
        {
            Ok(true)
        }
        Some(other) if is_labelled => {
            let cause = format!("it has this plane's labels, but {} {} controls it", other.kind, other.name);
            Err(Failure::new(format!("adopt Machine {}", machine.name.as_deref().unwrap_or_default()), cause))
        }
        Some(_) => Ok(false),
    }
}

/// The error to report if the Machine belongs to a different plane. New hosts next to that plane's hosts
/// would form a second cluster behind the same endpoint.
fn conflict_with_other_plane(machine: &MachineDetail) -> Option<Failure> {
    let labelled = machine.labels().get(NAME_LABEL).map(String::as_str);
    let other_plane = contract::owner_name::<CritControlPlane>(&machine.metadata).or(labelled)?;
    let cause = format!("the cluster has Machine {}, of the control plane {other_plane}", machine.name_any());
    Some(Failure::new("start the control plane", cause))
}

fn share_a_host(one: &MachineDetail, other: &MachineDetail) -> bool {
    let (ours, theirs) = (&one.spec, &other.spec);
    one.metadata.name != other.metadata.name
        && (!ours.infrastructure_ref.name.is_empty() && ours.infrastructure_ref == theirs.infrastructure_ref
            || !ours.bootstrap.config_ref.name.is_empty()
                && ours.bootstrap.config_ref == theirs.bootstrap.config_ref
            || !ours.provider_id.is_empty() && ours.provider_id == theirs.provider_id)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each Machine is given as its name and its provider ID.
    fn classify(recorded: &[&str], machines: &[(&str, &str)]) -> Claims {
        let annotations = json!({"keelson/ledger": json!({"members": recorded}).to_string()});
        let spec = json!({"replicas": 3, "version": "", "critConfigSpec": {"config": ""}});
        let plane = json!({"metadata": {"name": "p", "annotations": annotations}, "spec": spec});
        let machines = machines.iter().map(|(name, server)| {
            let metadata = json!({"name": name, "labels": {NAME_LABEL: "p"}});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"providerID": server}})).unwrap()
        });
        Claims::classify(&serde_json::from_value(plane).unwrap(), "c", &machines.collect())
    }

    #[test]
    fn of_machines_on_one_server_the_recorded_one_is_the_original() {
        let claims = classify(&["c"], &[("a", "1"), ("b", "1"), ("c", "1"), ("d", ""), ("e", "")]);
        assert_eq!(claims.own.iter().map(|it| it.name_any()).collect::<Vec<_>>(), ["c", "d", "e"]);
        assert_eq!(claims.copies, [("a".into(), "c".into()), ("b".into(), "c".into())]);
        assert_eq!(claims.conflict, None);
    }

    #[test]
    fn equal_claims_to_one_server_are_a_conflict() {
        for recorded in [&[][..], &["a", "b"]] {
            let conflict = classify(recorded, &[("a", "1"), ("b", "1")]).conflict.unwrap().to_string();
            assert!(conflict.contains("Machine a") && conflict.contains("Machine b"), "{conflict}");
        }
    }
}

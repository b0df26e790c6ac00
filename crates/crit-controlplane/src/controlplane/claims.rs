//! Which of a cluster's control-plane Machines are a plane's own.

use std::collections::BTreeSet;

use keelson_capi_types::contract::{self, CONTROL_PLANE_LABEL};
use keelson_core::{Claim, Failure};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::labels::{NAME_LABEL, label_value};
use super::{Machines, annotations};
use crate::api::CritControlPlane;
use crate::views::MachineDetail;

#[derive(Default)]
pub struct Claims {
    pub own: Machines,
    /// The names of each copied Machine and of its original. Counting a copy would count one host twice,
    /// and deleting it would have Cluster API destroy the original's server.
    pub copies: Vec<(String, String)>,
    /// The names of all that were judged, whoever they belong to.
    pub seen: BTreeSet<String>,
    /// Why no Machine may be created or deleted until the user has acted.
    pub dispute: Option<Failure>,
}

impl Claims {
    pub fn judge(plane: &CritControlPlane, cluster: &str, candidates: &Machines) -> Self {
        let mut claims =
            Self { seen: candidates.iter().map(|it| it.name_any()).collect(), ..Self::default() };
        let mut claimed = Vec::new();
        for machine in candidates {
            match belongs(&machine.metadata, plane) {
                Ok(true) => claimed.push(machine),
                Ok(false) => {}
                Err(failure) => claims.dispute = Some(failure),
            }
        }
        if claimed.is_empty() && claims.dispute.is_none() {
            let mut in_cluster = candidates.iter().filter(|machine| machine.spec.cluster_name == cluster);
            claims.dispute = in_cluster.find_map(|machine| of_another_plane(machine));
        }

        let recorded = annotations::recorded_machines(plane);
        let claim = |machine: &MachineDetail| {
            if recorded.contains(&machine.name_any()) { Claim::Record } else { Claim::Spec }
        };
        let rival = |machine: &MachineDetail| {
            let others = claimed.iter().filter(|other| share_a_host(machine, other));
            claim(machine).other_claimant(others.map(|other| (claim(other), &other.metadata)))
        };
        for &machine in &claimed {
            if let Some(key) = rival(machine) {
                let original = claimed.iter().find(|it| share_a_host(machine, it) && rival(it).is_none());
                if let Some(original) = original {
                    claims.copies.push((machine.name_any(), original.name_any()));
                    continue;
                }
                let step = format!("count Machine {}", machine.name_any());
                let cause = format!("Machine {} names the same server, and either may be the copy", key.name);
                claims.dispute = Some(Failure::new(step, cause));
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

/// Whether the Machine is the plane's, or is to be. The Go controller had the name in the other label.
fn belongs(machine: &ObjectMeta, plane: &CritControlPlane) -> Result<bool, Failure> {
    let (name, labels) = (plane.name_any(), machine.labels.clone().unwrap_or_default());
    let is_labelled =
        labels.get(NAME_LABEL) == Some(&label_value(&name)) || labels.get(CONTROL_PLANE_LABEL) == Some(&name);
    match machine.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)) {
        None => Ok(is_labelled),
        // The UID may be that of an earlier life, before a restore. Adoption repairs it.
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

/// Hosts that start beside another plane's would found a second cluster behind the same endpoint.
fn of_another_plane(machine: &MachineDetail) -> Option<Failure> {
    let labelled = machine.labels().get(NAME_LABEL).map(String::as_str);
    let rival = contract::owner_name::<CritControlPlane>(&machine.metadata).or(labelled)?;
    let cause = format!("the cluster has Machine {}, of the control plane {rival}", machine.name_any());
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

    /// Each Machine is a name and a server.
    fn judge(recorded: &[&str], machines: &[(&str, &str)]) -> Claims {
        let annotations = json!({"keelson/ledger": json!({"members": recorded}).to_string()});
        let spec = json!({"replicas": 3, "version": "", "critConfigSpec": {"config": ""}});
        let plane = json!({"metadata": {"name": "p", "annotations": annotations}, "spec": spec});
        let machines = machines.iter().map(|(name, server)| {
            let metadata = json!({"name": name, "labels": {NAME_LABEL: "p"}});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"providerID": server}})).unwrap()
        });
        Claims::judge(&serde_json::from_value(plane).unwrap(), "c", &machines.collect())
    }

    #[test]
    fn of_machines_on_one_server_the_recorded_one_is_the_original() {
        let claims = judge(&["c"], &[("a", "1"), ("b", "1"), ("c", "1"), ("d", ""), ("e", "")]);
        assert_eq!(claims.own.iter().map(|it| it.name_any()).collect::<Vec<_>>(), ["c", "d", "e"]);
        assert_eq!(claims.copies, [("a".into(), "c".into()), ("b".into(), "c".into())]);
        assert_eq!(claims.dispute, None);
    }

    #[test]
    fn equal_claims_to_one_server_are_a_dispute() {
        for recorded in [&[][..], &["a", "b"]] {
            let dispute = judge(recorded, &[("a", "1"), ("b", "1")]).dispute.unwrap().to_string();
            assert!(dispute.contains("Machine a") && dispute.contains("Machine b"), "{dispute}");
        }
    }
}

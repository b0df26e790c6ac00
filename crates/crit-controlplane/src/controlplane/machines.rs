//! Finds, adopts and assesses a plane's Machines.
//!
//! Machines are always read from the API server, because a stale cache would cause extra Machines to be
//! created. A list can make the API server scan a whole namespace. So a pass reads the known Machines by
//! name, and lists only before it changes something.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::{self, CLUSTER_NAME_LABEL, CONTROL_PLANE_LABEL};
use keelson_conditions::Condition;
use keelson_core::{Defer, Error, Index, Key, Result};
use kube::ResourceExt;

use super::claims::{Claims, is_controlled};
use super::planner::{Member, SpecMatch, State};
use super::{Desired, Pass, PlaneReconciler, Workload, age, annotations, digest, in_place, labels, takeover};
use crate::api::{CritConfig, CritControlPlane, EtcdTopology};
use crate::views::{MachineDetail, Machines};

const DELETE_FIRST_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";

/// Indexes the Machines that [`labels::selector`] matches by cluster name.
const BY_CLUSTER: Index<MachineDetail> = Index {
    name: "control-plane labels",
    term: |meta, _| {
        let labels = meta.labels.as_ref().filter(|labels| labels.contains_key(CONTROL_PLANE_LABEL))?;
        labels.get(CLUSTER_NAME_LABEL).cloned()
    },
};

/// Lists the Machines to check that `own` is complete. If the plane has more, adds them to the ledger and
/// ends the pass as stale, so that the next pass counts them.
pub async fn ensure_no_unknown_machines(pass: &mut Pass, cluster: &Cluster, own: &Machines) -> Result<()> {
    // An empty result already came from a list. See `own_machines`.
    if own.is_empty() {
        return Ok(());
    }
    let cluster = cluster.name_any();
    let is_known = |machine: &MachineDetail| own.iter().any(|it| it.metadata.uid == machine.metadata.uid);
    let mut all = pass.fetch_labelled::<MachineDetail>(&labels::selector(&cluster)).await?;
    all.retain(|listed| !is_known(listed));
    all.extend(own.iter().cloned());
    let claims = Claims::classify(pass.object(), &cluster, &all);
    if let Some(conflict) = claims.conflict {
        return Err(conflict.into());
    }
    let unknown: Vec<_> = claims.own.iter().filter(|it| !is_known(it)).map(|it| it.name_any()).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let mut ledger = annotations::ledger(pass.object())?;
    ledger.members.extend(unknown);
    annotations::store(pass, &ledger).await?;
    Err(Error::Stale)
}

impl PlaneReconciler {
    /// The Machines that may belong to the plane: those with its cluster's labels, and those in the ledger,
    /// even if they have lost their labels.
    pub(super) async fn candidates(&self, pass: &Pass, cluster: &str) -> Result<Machines> {
        let listed = pass.fetch_labelled::<MachineDetail>(&labels::selector(cluster)).await?;
        self.with_named(pass, listed, annotations::recorded_machines(pass.object())).await
    }

    /// The [candidates](Self::candidates) that are in the ledger or the cache. This avoids a list.
    async fn known_candidates(&self, pass: &Pass, cluster: &str) -> Result<Machines> {
        let mut names = annotations::recorded_machines(pass.object());
        let cached = pass.list_indexed(&self.machines, BY_CLUSTER, cluster, |_, _| true)?;
        names.extend(cached.iter().map(|machine| machine.name_any()));
        self.with_named(pass, Vec::new(), names).await
    }

    async fn with_named(
        &self,
        pass: &Pass,
        mut found: Machines,
        names: BTreeSet<String>,
    ) -> Result<Machines> {
        for name in names {
            if !found.iter().any(|machine| machine.name_any() == name) {
                found.extend(pass.fetch(&pass.key().sibling(name)).await?);
            }
        }
        for machine in &found {
            pass.get(&self.machines, &Key::of(&machine.metadata))?;
        }
        Ok(found)
    }

    /// Returns the plane's Machines, after adopting them and giving them the labels of the current contract.
    /// The result may be incomplete, so call [`ensure_no_unknown_machines`] before acting on it.
    pub(super) async fn own_machines(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Claims> {
        let cluster = cluster.name_any();
        let mut claims =
            Claims::classify(pass.object(), &cluster, &self.known_candidates(pass, &cluster).await?);
        if claims.own.is_empty() {
            // Certificates are generated only if there is no Machine, so confirm that with a list.
            claims = Claims::classify(pass.object(), &cluster, &self.candidates(pass, &cluster).await?);
        }
        if let Some(conflict) = claims.conflict {
            return Err(conflict.into());
        }
        claims.own = self.adopt(pass, &cluster, claims.own).await?;
        Ok(claims)
    }

    pub(super) async fn adopt(&self, pass: &mut Pass, cluster: &str, machines: Machines) -> Result<Machines> {
        let plane = Arc::clone(pass.object());
        let mut own = Vec::new();
        for machine in machines {
            let mut adopted = MachineDetail::clone(&machine);
            if !is_controlled(&machine.metadata, &plane) {
                // If the cached plane no longer exists, the garbage collector would delete the adopted
                // Machine.
                pass.ensure_current().await?;
                contract::add_owner(&mut adopted.metadata, &*plane, true);
            }
            labels::apply(&mut adopted.metadata, &plane, cluster);
            age::record(&mut adopted);
            own.push(self.store(pass, machine, adopted, "adopt").await?);
        }
        Ok(own)
    }

    /// Saves an edited Machine and returns the stored result. `verb` describes the edit in logs and plans.
    async fn store(
        &self,
        pass: &mut Pass,
        machine: Arc<MachineDetail>,
        edited: MachineDetail,
        verb: &str,
    ) -> Result<Arc<MachineDetail>> {
        if edited == *machine {
            return Ok(machine);
        }
        if edited.spec == machine.spec {
            let what = format!("{verb} Machine {}", machine.name_any());
            pass.edit_metadata(&self.machines, &machine.metadata, &what, |meta| *meta = edited.metadata)
                .await?;
        } else {
            let why = "bring it in line with the machine template";
            // The planner's step does not depend on these fields, so `plan` goes on to it.
            pass.update(&self.machines, &*machine, why, |machine| *machine = edited).await.defer()?;
        }
        pass.fetch(&Key::of(&machine.metadata)).await?.ok_or(Error::Stale)
    }

    /// Assesses each Machine for the planner. Also applies the changes that need no rollout.
    pub(super) async fn assess_machines(
        &self,
        pass: &mut Pass,
        desired: &Desired,
        machines: &Machines,
        workload: &Workload,
    ) -> Result<Vec<Member>> {
        let plane = Arc::clone(pass.object());
        let mut members = Vec::new();
        for machine in machines {
            let mut edited = MachineDetail::clone(machine);
            if !edited.annotations().contains_key(digest::ANNOTATION)
                && self.matches_spec(pass, desired, machine).await?
            {
                digest::stamp(&mut edited.metadata, &desired.digest);
            }
            let member = member(&edited, &plane, desired, workload);
            if member.state != State::Terminating {
                self.update_parts(pass, machine).await?;
                in_place::apply(&mut edited, &plane.spec);
                let stored = self.store(pass, Arc::clone(machine), edited, "annotate").await?;
                self.report_up_to_date(pass, &stored, member.spec_match).await?;
            }
            members.push(member);
        }
        Ok(members)
    }

    async fn matches_spec(&self, pass: &Pass, desired: &Desired, machine: &MachineDetail) -> Result<bool> {
        let Some(name) = machine.spec.bootstrap.config_ref.name_of::<CritConfig>() else { return Ok(false) };
        let config = pass.get_or_fetch(&self.configs, &pass.key().sibling(name)).await?;
        Ok(config.is_some_and(|config| {
            takeover::matches_spec(desired, &pass.object().spec.crit_config_spec, machine, &config.spec)
        }))
    }

    async fn report_up_to_date(
        &self,
        pass: &mut Pass,
        machine: &MachineDetail,
        spec_match: SpecMatch,
    ) -> Result<()> {
        const UP_TO_DATE: &str = "UpToDate";
        let condition = match spec_match {
            SpecMatch::Current => Condition::yes(UP_TO_DATE, UP_TO_DATE),
            _ => Condition::no(
                UP_TO_DATE,
                "NotUpToDate",
                "it differs from the spec, or its certificates expire soon",
            ),
        };
        let what = format!("say whether Machine {} is up to date", machine.name_any());
        let stored =
            pass.edit_status(&self.machines, (&machine.metadata, &machine.status), &what, |status| {
                status.conditions.set(condition);
                status.conditions.stamp(
                    &machine.status.conditions,
                    machine.metadata.generation,
                    Timestamp::now(),
                );
            });
        match stored.await {
            // Cluster API changed the conditions at the same time. Its write requeues the plane.
            Err(Error::Stale) => Ok(()),
            stored => stored,
        }
    }
}

pub fn state(machine: &MachineDetail, workload: &Workload) -> State {
    match machine.node_name() {
        _ if machine.metadata.deletion_timestamp.is_some() => State::Terminating,
        None => State::Joining,
        Some(node) if workload.is_healthy(node) => State::Healthy,
        Some(_) => State::Unhealthy,
    }
}

/// Whether expiring certificates may start a rollout. They may only if the planner could carry it out without
/// further permission. They must never cause a single-member plane to be recreated.
fn may_roll_automatically(plane: &CritControlPlane, desired: &Desired) -> bool {
    let recorded = annotations::ledger(plane).ok().and_then(|ledger| ledger.size);
    let has_peers = recorded.map_or(plane.spec.replicas > 1, |size| size > 1);
    plane.spec.etcd_topology == Some(EtcdTopology::External)
        || has_peers && (desired.etcd.is_local || annotations::allows_rollout(plane))
}

fn member(
    machine: &MachineDetail,
    plane: &CritControlPlane,
    desired: &Desired,
    workload: &Workload,
) -> Member {
    let created = age::created(machine).unwrap_or(Timestamp::MAX);
    let has_expired =
        plane.spec.rollout_after().is_some_and(|after| created < after && after <= Timestamp::now())
            || age::has_expiring_certificates(machine, Timestamp::now())
                && may_roll_automatically(plane, desired);
    let is_false =
        |type_| machine.status.conditions.get(type_).is_some_and(|condition| condition.status == "False");
    Member {
        name: machine.name_any(),
        created,
        domain: machine.spec.failure_domain.clone(),
        spec_match: match machine.annotations().get(digest::ANNOTATION) {
            None => SpecMatch::Inherited,
            Some(digest) if *digest == desired.digest && !has_expired => SpecMatch::Current,
            Some(_) => SpecMatch::Outdated,
        },
        state: state(machine, workload),
        needs_remediation: is_false("HealthCheckSucceeded") && is_false("OwnerRemediated"),
        delete_first: machine.annotations().contains_key(DELETE_FIRST_ANNOTATION),
    }
}

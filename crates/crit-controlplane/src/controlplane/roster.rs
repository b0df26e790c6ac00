//! A plane's Machines: which they are, and how each stands.
//!
//! They are always read from the API server: a cache that lags would have more created. A list may cost
//! that server a whole namespace, so a pass reads the known ones by name, and lists only before it acts.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::{self, CLUSTER_NAME_LABEL, CONTROL_PLANE_LABEL};
use keelson_conditions::Condition;
use keelson_core::{Error, Index, Key, Result};
use kube::ResourceExt;

use super::claims::{Claims, is_controlled};
use super::planner::{Currency, Member, State};
use super::{Pass, PlaneReconciler, Wanted, Workload, age, annotations, digest, in_place, labels, takeover};
use crate::api::{CritConfig, CritControlPlane, EtcdTopology};
use crate::views::{MachineDetail, Machines};

const DELETE_FIRST_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";

/// Files what [`labels::selector`] selects.
const BY_CLUSTER: Index<MachineDetail> = Index {
    name: "control-plane labels",
    term: |meta, _| {
        let labels = meta.labels.as_ref().filter(|labels| labels.contains_key(CONTROL_PLANE_LABEL))?;
        labels.get(CLUSTER_NAME_LABEL).cloned()
    },
};

/// Ends the pass as stale if the plane has more Machines than these, and records them for the next.
pub async fn ensure_complete(pass: &mut Pass, cluster: &Cluster, own: &Machines) -> Result<()> {
    // "None" has come from a list already.
    if own.is_empty() {
        return Ok(());
    }
    let cluster = cluster.name_any();
    let is_known = |machine: &MachineDetail| own.iter().any(|it| it.metadata.uid == machine.metadata.uid);
    let mut all = pass.fetch_labelled::<MachineDetail>(&labels::selector(&cluster)).await?;
    all.retain(|listed| !is_known(listed));
    all.extend(own.iter().cloned());
    let claims = Claims::judge(pass.object(), &cluster, &all);
    if let Some(dispute) = claims.dispute {
        return Err(dispute.into());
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
    /// The Machines that may be the plane's, among them those it knows that have lost their labels.
    pub(super) async fn candidates(&self, pass: &Pass, cluster: &str) -> Result<Machines> {
        let listed = pass.fetch_labelled::<MachineDetail>(&labels::selector(cluster)).await?;
        self.with_named(pass, listed, annotations::recorded_machines(pass.object())).await
    }

    /// Those of the [candidates](Self::candidates) that the ledger or the cache knows of.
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

    /// The plane's Machines, each controlled by it and labelled as today's contract has it. Before
    /// anything is done or recorded on their word, [`ensure_complete`] must agree.
    pub(super) async fn own_machines(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Claims> {
        let cluster = cluster.name_any();
        let mut claims =
            Claims::judge(pass.object(), &cluster, &self.known_candidates(pass, &cluster).await?);
        if claims.own.is_empty() {
            // With no Machine, certificates are generated, so only a list may say that there is none.
            claims = Claims::judge(pass.object(), &cluster, &self.candidates(pass, &cluster).await?);
        }
        if let Some(dispute) = claims.dispute {
            return Err(dispute.into());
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
                // The garbage collector would delete a Machine that was given to a plane which has gone.
                pass.ensure_current().await?;
                contract::add_owner(&mut adopted.metadata, &*plane, true);
            }
            labels::apply(&mut adopted.metadata, &plane, cluster);
            age::record(&mut adopted);
            own.push(self.store(pass, machine, adopted, "adopt").await?);
        }
        Ok(own)
    }

    /// Stores an edit of a Machine, and returns it as it then is. `verb` goes before its name.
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
            pass.update(&self.machines, &*machine, "bring it in line with the machine template", |machine| {
                *machine = edited;
            })
            .await?;
        }
        pass.fetch(&Key::of(&machine.metadata)).await?.ok_or(Error::Stale)
    }

    /// Says how each Machine stands, and brings what can change in place up to date.
    pub(super) async fn judge(
        &self,
        pass: &mut Pass,
        wanted: &Wanted,
        machines: &Machines,
        workload: &Workload,
    ) -> Result<Vec<Member>> {
        let plane = Arc::clone(pass.object());
        let mut members = Vec::new();
        for machine in machines {
            let mut edited = MachineDetail::clone(machine);
            if !edited.annotations().contains_key(digest::ANNOTATION)
                && self.agrees(pass, wanted, machine).await?
            {
                digest::stamp(&mut edited.metadata, &wanted.digest);
            }
            let member = member(&edited, &plane, wanted, workload);
            if member.state != State::Terminating {
                in_place::apply(&mut edited, &plane.spec);
                let stored = self.store(pass, Arc::clone(machine), edited, "annotate").await?;
                self.report_currency(pass, &stored, member.currency).await?;
            }
            members.push(member);
        }
        Ok(members)
    }

    async fn agrees(&self, pass: &Pass, wanted: &Wanted, machine: &MachineDetail) -> Result<bool> {
        let Some(name) = machine.spec.bootstrap.config_ref.name_of::<CritConfig>() else { return Ok(false) };
        let config = pass.get_or_fetch(&self.configs, &pass.key().sibling(name)).await?;
        Ok(config.is_some_and(|config| {
            takeover::agrees(wanted, &pass.object().spec.crit_config_spec, machine, &config.spec)
        }))
    }

    async fn report_currency(
        &self,
        pass: &mut Pass,
        machine: &MachineDetail,
        currency: Currency,
    ) -> Result<()> {
        const UP_TO_DATE: &str = "UpToDate";
        let condition = match currency {
            Currency::Current => Condition::yes(UP_TO_DATE, UP_TO_DATE),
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
            // Core writes this list too, and its write wakes the plane for another try.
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

/// Whether the planner would go ahead with a rollout. It must never come to recreating a plane of one.
fn may_roll_unasked(plane: &CritControlPlane, wanted: &Wanted) -> bool {
    let recorded = annotations::ledger(plane).ok().and_then(|ledger| ledger.size);
    let has_peers = recorded.map_or(plane.spec.replicas > 1, |size| size > 1);
    plane.spec.etcd_topology == Some(EtcdTopology::External)
        || has_peers && (wanted.etcd.is_local || annotations::allows_rollout(plane))
}

fn member(machine: &MachineDetail, plane: &CritControlPlane, wanted: &Wanted, workload: &Workload) -> Member {
    let created = age::created(machine).unwrap_or(Timestamp::MAX);
    let has_expired =
        plane.spec.rollout_after().is_some_and(|after| created < after && after <= Timestamp::now())
            || age::has_expiring_certificates(machine, Timestamp::now()) && may_roll_unasked(plane, wanted);
    let is_false =
        |type_| machine.status.conditions.get(type_).is_some_and(|condition| condition.status == "False");
    Member {
        name: machine.name_any(),
        created,
        domain: machine.spec.failure_domain.clone(),
        currency: match machine.annotations().get(digest::ANNOTATION) {
            None => Currency::Inherited,
            Some(digest) if *digest == wanted.digest && !has_expired => Currency::Current,
            Some(_) => Currency::Outdated,
        },
        state: state(machine, workload),
        is_flagged: is_false("HealthCheckSucceeded") && is_false("OwnerRemediated"),
        is_marked: machine.annotations().contains_key(DELETE_FIRST_ANNOTATION),
    }
}

//! Computes a plane's status, with the fields of both the v1beta1 and the v1beta2 contract.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};
use kube::ResourceExt;

use super::planner::{Ledger, Liveness, Member, Snapshot, SpecMatch, State, Step};
use super::version::Version;
use super::{Machines, Pass, Workload, age, annotations, labels, machines};
use crate::api::{CritControlPlane, CritControlPlaneStatus, EtcdTopology, PlaneInitialization, VersionCount};
use crate::certificates;
use crate::views::MachineDetail;

const AVAILABLE: &str = "Available";
const CERTIFICATES_AVAILABLE: &str = "CertificatesAvailable";
/// While this condition is false, its message says what the controller is doing or waiting for.
const CONVERGED: &str = "Converged";
const DELETING: &str = "Deleting";
/// This condition is removed when it is not true.
const DUPLICATE_MACHINES: &str = "DuplicateMachines";
/// The reason that is reported when the Cluster's `controlPlaneRef` does not name the plane.
const NOT_REFERENCED: &str = "NotReferenced";
const REACHABLE: &str = "WorkloadClusterReachable";

fn count<T>(items: impl Iterator<Item = T>) -> Option<i32> {
    items.count().try_into().ok()
}

/// A condition that is true with `reason` if there are no `offenders`. Otherwise it is false and lists them.
fn unless_any<'a>(
    type_: &str,
    (reason, otherwise): (&str, &str),
    complaint: &str,
    offenders: impl Iterator<Item = &'a str>,
) -> Condition {
    match offenders.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => Condition::yes(type_, reason),
        names => Condition::no(type_, otherwise, format!("{complaint}: {names}")),
    }
}

fn name(machine: &Arc<MachineDetail>) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

/// Sets the status fields that depend only on the Machines and the workload cluster, and not on the spec.
pub fn describe(
    pass: &mut Pass,
    cluster: &Cluster,
    machines: &Machines,
    workload: &Workload,
    liveness: Liveness,
) {
    let plane = Arc::clone(pass.object());
    let having = |type_| machines.iter().filter(move |machine| machine.status.conditions.is_true(type_));
    let certificates = host_certificates(machines, Timestamp::now());
    if !certificates.is_true() {
        pass.emit_warning("CertificatesExpiring", certificates.message.clone());
    }

    let status = pass.status_mut();
    status.selector = Some(labels::selector(&cluster.name_any()));
    status.replicas = count(machines.iter());
    status.ready_replicas = count(having(READY));
    status.available_replicas = count(having(AVAILABLE));
    status.unavailable_replicas = count(machines.iter().skip(having(READY).count()));
    status.ready = Some(having(READY).next().is_some());
    // A restore loses the status. The annotation says that the cluster has run, even if it is down right now.
    let was_initialised = status.initialized.unwrap_or(annotations::has_run(&plane) && !machines.is_empty());
    if *status.initialized.insert(was_initialised || workload.has_crit_config) {
        status.initialization = Some(PlaneInitialization { control_plane_initialized: Some(true) });
        describe_versions(status, machines);
    }
    status.conditions.set(certificates);
    status.conditions.set(match &workload.client {
        Ok(_) => Condition::yes(REACHABLE, "Reachable"),
        Err(why) => Condition::no(REACHABLE, "Unreachable", why),
    });
    if liveness != Liveness::Unconfirmed || status.conditions.get(AVAILABLE).is_none() {
        describe_health(status, &plane, machines, workload);
    }
}

fn describe_health(
    status: &mut CritControlPlaneStatus,
    plane: &CritControlPlane,
    machines: &Machines,
    workload: &Workload,
) {
    let is_ready =
        |machine: &&Arc<MachineDetail>| machine.node_name().is_some_and(|node| workload.is_ready(node));
    let is_healthy = |machine: &&Arc<MachineDetail>| machines::state(machine, workload) == State::Healthy;
    let needed = match plane.spec.etcd_topology {
        Some(EtcdTopology::External) => 1,
        _ => annotations::ledger(plane).ok().and_then(|ledger| ledger.size).unwrap_or(machines.len()) / 2 + 1,
    };
    let available = availability(status, workload, machines.iter().filter(is_healthy).count(), needed);
    let unready = machines.iter().filter(|machine| !is_ready(machine) || !is_healthy(machine)).map(name);
    status.conditions.set(available.mirrored_as(READY));
    status.conditions.set(available);
    status.conditions.set(unless_any(
        "MachinesReady",
        ("Ready", "NotReady"),
        "the Node or a control-plane Pod is not ready",
        unready,
    ));
}

/// Reports that the Cluster does not refer to the plane. With `None`, removes an earlier such report.
pub fn describe_not_referenced(status: &mut CritControlPlaneStatus, not_referenced: Option<&str>) {
    for type_ in [AVAILABLE, READY, CONVERGED] {
        if let Some(message) = not_referenced {
            status.conditions.set(Condition::no(type_, NOT_REFERENCED, message));
        } else if status.conditions.get(type_).is_some_and(|shown| shown.reason == NOT_REFERENCED) {
            status.conditions.remove(type_);
        }
    }
}

pub fn describe_copies(status: &mut CritControlPlaneStatus, copies: &[(String, String)]) {
    if copies.is_empty() {
        return status.conditions.remove(DUPLICATE_MACHINES);
    }
    let pairs: Vec<_> = copies.iter().map(|(copy, original)| format!("{copy} of {original}")).collect();
    let message = format!(
        "these Machines are copies, and are left alone: {}; Cluster API would destroy the original's server \
         with a copy, so annotate the copy with cluster.x-k8s.io/paused, delete it, and remove its finalizer",
        pairs.join(", ")
    );
    status.conditions.set(Condition::yes(DUPLICATE_MACHINES, "Copied").with_message(message));
}

/// Whether the last pass got no answer from the workload cluster.
pub fn is_unreachable(status: &CritControlPlaneStatus) -> bool {
    status.conditions.get(REACHABLE).is_some_and(|condition| !condition.is_true())
}

pub fn unreachable_since(status: &CritControlPlaneStatus) -> Option<Timestamp> {
    let condition = status.conditions.get(REACHABLE).filter(|condition| !condition.is_true())?;
    condition.last_transition_time.as_ref().map(|time| time.0)
}

fn host_certificates(machines: &Machines, now: Timestamp) -> Condition {
    let expiry = "these Machines' certificates expire within 60 days; unless a rollout is replacing them \
                  already, ask for one with spec.rollout.after";
    let old = machines.iter().filter(|machine| age::has_expiring_certificates(machine, now)).map(name);
    unless_any("HostCertificatesValid", ("Valid", "ExpiringSoon"), expiry, old)
}

fn availability(
    status: &CritControlPlaneStatus,
    workload: &Workload,
    healthy: usize,
    needed: usize,
) -> Condition {
    let unavailable = |message| Condition::no(AVAILABLE, "NotAvailable", message);
    match &workload.client {
        _ if status.initialized != Some(true) => unavailable("the control plane has not come up yet".into()),
        Err(why) => unavailable(format!("the workload cluster cannot be reached: {why}")),
        Ok(_) if healthy < needed => {
            unavailable(format!("{needed} healthy Machines are needed, and there are {healthy}"))
        }
        Ok(_) => Condition::yes(AVAILABLE, AVAILABLE),
    }
}

/// Without `status.version`, Cluster API assumes that the plane is still provisioning, and creates no
/// workers.
fn describe_versions(status: &mut CritControlPlaneStatus, machines: &Machines) {
    let mut counts = BTreeMap::<Version, i32>::new();
    for version in machines.iter().filter_map(|machine| Version::parse(&machine.spec.version)) {
        *counts.entry(version).or_default() += 1;
    }
    status.versions = counts
        .into_iter()
        .map(|(version, replicas)| VersionCount { version: version.to_string(), replicas })
        .collect();
    if let Some(lowest) = status.versions.first() {
        status.version = Some(lowest.version.clone());
    }
}

pub fn describe_up_to_date(status: &mut CritControlPlaneStatus, members: &[Member]) {
    let is_current = |member: &&Member| member.spec_match == SpecMatch::Current;
    status.up_to_date_replicas = count(members.iter().filter(is_current));
    status.updated_replicas = status.up_to_date_replicas;
    let outdated = members.iter().filter(|member| !is_current(member)).map(|member| &*member.name);
    status.conditions.set(unless_any(
        "MachinesUpToDate",
        ("UpToDate", "NotUpToDate"),
        "these differ from the spec, or their certificates expire soon",
        outdated,
    ));
}

pub fn mark_certificates_available(status: &mut CritControlPlaneStatus) {
    status.conditions.set(Condition::yes(CERTIFICATES_AVAILABLE, AVAILABLE));
}

pub fn wait(status: &mut CritControlPlaneStatus, reason: &str, message: &str) -> Outcome {
    status.conditions.set(Condition::no(CONVERGED, reason, message));
    Outcome::waiting(message)
}

pub fn describe_step(pass: &mut Pass, snapshot: &Snapshot, ledger: &Ledger, step: &Step) {
    let (reason, message) = match step {
        Step::Idle => (CONVERGED, ""),
        Step::Create { purpose, .. } | Step::Delete { purpose, .. } => purpose.describe(),
        Step::Wait(wait) => (wait.reason, &*wait.message),
    };
    let is_rolling = snapshot.members.iter().any(|member| snapshot.is_outdated(member));
    let is_unhealthy =
        reason == "UnknownNode" || snapshot.members.iter().any(|member| member.state == State::Unhealthy);
    if is_rolling
        && is_unhealthy
        && snapshot.liveness != Liveness::Unconfirmed
        && matches!(step, Step::Wait(_))
    {
        pass.emit_warning("ControlPlaneUnhealthy", format!("The rollout is held up: {message}"));
    }
    let conditions = &mut pass.status_mut().conditions;
    conditions.set(if *step == Step::Idle {
        Condition::yes(CONVERGED, reason)
    } else {
        Condition::no(CONVERGED, reason, message)
    });

    let activity = |type_: &str, is_under_way| {
        if is_under_way { Condition::yes(type_, type_).with_message(message) } else { idle(type_) }
    };
    conditions.set(activity("RollingOut", is_rolling));
    conditions.set(activity("Remediating", snapshot.members.iter().any(|member| member.needs_remediation)));
    let size =
        ledger.size.filter(|_| snapshot.topology == EtcdTopology::Colocated).unwrap_or(snapshot.replicas);
    let count = snapshot.members.len();
    for (type_, is_under_way, is_refused) in [
        ("ScalingUp", count < size, snapshot.replicas > size),
        ("ScalingDown", count > size, snapshot.replicas < size),
    ] {
        let refusal = format!("e2d cannot change its size, which stays {size}; set spec.replicas back");
        conditions.set(if is_refused {
            Condition::no(type_, "SizeIsFixed", refusal)
        } else if is_under_way && reason == "InvalidReplicas" {
            Condition::no(type_, reason, message)
        } else {
            activity(type_, is_under_way)
        });
    }
}

fn idle(activity: &str) -> Condition {
    Condition::no(activity, &format!("Not{activity}"), "")
}

pub fn summarise(pass: &mut Pass, result: Result<&Outcome, &Failure>) {
    let (is_deleting, generation) = (pass.is_deleting(), pass.object().metadata.generation);
    let status = pass.status_mut();
    status.observed_generation = generation;
    let message = match result {
        Ok(Outcome::Done) => String::new(),
        Ok(Outcome::Waiting { reason, .. }) => reason.clone(),
        Err(failure) => failure.to_string(),
    };
    if is_deleting {
        (status.ready, status.ready_replicas, status.available_replicas) = (Some(false), Some(0), Some(0));
        status.unavailable_replicas = status.replicas;
        for type_ in [AVAILABLE, READY, CONVERGED] {
            status.conditions.set(Condition::no(type_, DELETING, &message));
        }
        for activity in ["RollingOut", "Remediating", "ScalingUp", "ScalingDown"] {
            status.conditions.set(idle(activity));
        }
        status.conditions.set(Condition::yes(DELETING, DELETING).with_message(message));
        return;
    }
    status.conditions.set(idle(DELETING));
    if let Err(failure) = result {
        if failure.reason() == Some(certificates::UNAVAILABLE) {
            status.conditions.set(Condition::no(CERTIFICATES_AVAILABLE, "NotAvailable", &message));
        }
        status.conditions.set(Condition::no(CONVERGED, "Blocked", message));
    }
}

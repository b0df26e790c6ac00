//! Plans steps for hosts that run etcd under e2d.
//!
//! A member cannot leave e2d gracefully. A deleted host stays a voter until its peers evict it, minutes
//! later. The cluster size is also fixed, and a new host can join only while at most one member is missing.
//! So the planner adds a Machine before it removes one, and waits for the settle time after each removal.

use k8s_openapi::jiff::Timestamp;

use super::ledger::Recreation;
use super::{ALLOW_ROLLOUT, Ledger, Liveness, Member, OrWait, Purpose, Snapshot, Step, choice, delete, wait};

const SIZES: [usize; 3] = [1, 3, 5];
const ALLOW_RECREATE: &str = "to delete every Machine and start again from e2d's snapshot, annotate with \
    crit.controlplane.cluster.x-k8s.io/allow-recreate=true; without snapshots, all of the cluster's data is lost";

pub fn decide(snapshot: &Snapshot, ledger: &mut Ledger) -> OrWait<Step> {
    let broken_since = ledger.broken_since.take();
    let size = size(snapshot, ledger)?;
    let count = snapshot.members.len();
    ledger.has_had_no_surplus |= count <= size;
    match ledger.recreation {
        Some(Recreation::Clearing) => return delete_all(snapshot, Purpose::Recreation),
        Some(Recreation::Founding) => return start_etcd(snapshot, ledger, size, Purpose::Recreation),
        None if !snapshot.was_initialised => return start_etcd(snapshot, ledger, size, Purpose::FirstStart),
        None => {}
    }
    if snapshot.healthy() < (size - 1).max(1) {
        ledger.is_eviction_stalled = ledger.departed_at.is_some();
        return too_few_healthy(snapshot, ledger, size, broken_since);
    }
    if std::mem::take(&mut ledger.is_eviction_stalled) {
        ledger.departed_at = Some(snapshot.now);
    }
    if settle_time_has_passed(snapshot, ledger).is_ok() {
        ledger.departed_at = None;
    }
    snapshot.none_terminating()?;
    if count < size {
        // No settle time is needed. e2d makes the new host wait until the old member is evicted.
        return Ok(snapshot.create(1, Purpose::Replacement));
    }
    if count > size + 1 || size == 1 && count > 1 {
        let message = format!(
            "{count} Machines do not fit an e2d cluster of {size}; delete the Machines that are not etcd members"
        );
        return wait("TooManyMachines", message);
    }
    if size == 1 {
        return single_member(snapshot, ledger);
    }
    if let Some(flagged) = snapshot.flagged() {
        can_delete(snapshot, ledger, size, flagged)?;
        if size > 3 {
            // Three of five members are a quorum. The Nodes of the other two then look healthy, even if e2d
            // refuses to let their members rejoin.
            nodes_imply_etcd_members(snapshot)?;
        }
        return snapshot.remediate(ledger, flagged);
    }
    if let Some(surplus) = choice::next_to_delete(snapshot).filter(|_| count > size) {
        snapshot.surplus_is_ours(ledger)?;
        if surplus.is_healthy() || !snapshot.is_outdated(surplus) {
            can_roll(snapshot, ledger)?;
        }
        can_delete(snapshot, ledger, size, surplus)?;
        return Ok(delete([surplus], snapshot.surplus_purpose(surplus)));
    }
    if snapshot.has_outdated() {
        can_roll(snapshot, ledger)?;
        return Ok(snapshot.create(1, Purpose::Rollout));
    }
    snapshot.none_inherited()?;
    snapshot.all_healthy().map(|()| Step::Idle)
}

/// The size that the e2d cluster started with. Later changes of `replicas` are ignored.
fn size(snapshot: &Snapshot, ledger: &mut Ledger) -> OrWait<usize> {
    let has_started = snapshot.was_initialised || !snapshot.members.is_empty();
    let size = ledger.size.filter(|_| has_started).unwrap_or(snapshot.replicas);
    if !SIZES.contains(&size) {
        let message = format!(
            "e2d runs 1, 3 or 5 members, not {size}; if etcd runs elsewhere, set etcdTopology to External"
        );
        return wait("InvalidReplicas", message);
    }
    if let Some(declared) = snapshot.etcd.declared_size.filter(|declared| *declared != size) {
        let message = format!(
            "critConfigSpec gives e2d a required cluster size of {declared}, but the size is {size}; correct that file or command"
        );
        return wait("EtcdSizeMismatch", message);
    }
    ledger.size = Some(size);
    Ok(size)
}

/// Starts a new etcd cluster. All hosts must come up together with the same spec, so one outdated Machine
/// means deleting them all and starting over.
fn start_etcd(snapshot: &Snapshot, ledger: &mut Ledger, size: usize, purpose: Purpose) -> OrWait<Step> {
    snapshot.none_inherited()?;
    if snapshot.has_outdated() {
        return delete_all(snapshot, Purpose::FreshStart);
    }
    // A terminating host could become an initial member, and its vote would then be lost.
    snapshot.none_terminating()?;
    snapshot.start(ledger, size, purpose)
}

/// Deletes every Machine. There must be at least one.
fn delete_all(snapshot: &Snapshot, purpose: Purpose) -> OrWait<Step> {
    if snapshot.not_terminating().next().is_none() {
        snapshot.none_terminating()?;
    }
    Ok(delete(snapshot.not_terminating(), purpose))
}

fn recreate(snapshot: &Snapshot, ledger: &mut Ledger, size: usize) -> OrWait<Step> {
    ledger.broken_since = None;
    if snapshot.members.is_empty() {
        ledger.recreation = Some(Recreation::Founding);
        return Ok(snapshot.create(size, Purpose::Recreation));
    }
    ledger.recreation = Some(Recreation::Clearing);
    delete_all(snapshot, Purpose::Recreation)
}

/// Handles a cluster with too few healthy members for a new host to join. Creating Machines is unsafe here,
/// because enough new hosts would form a second, empty cluster.
fn too_few_healthy(
    snapshot: &Snapshot,
    ledger: &mut Ledger,
    size: usize,
    broken_since: Option<Timestamp>,
) -> OrWait<Step> {
    snapshot.health_is_known()?;
    let healthy = snapshot.healthy();
    let finding = format!(
        "{healthy} of {size} Machines are known to be healthy, too few to replace one, so none is created or deleted"
    );
    if healthy > 0 || snapshot.liveness == Liveness::Alive {
        return wait(
            "TooFewHealthy",
            format!(
                "{finding}; the cluster is alive, so repair the Machines or the connection to the cluster"
            ),
        );
    }
    if !snapshot.allowed.recreate {
        return wait("TooFewHealthy", format!("{finding}; repair them or, {ALLOW_RECREATE}"));
    }
    if snapshot.not_terminating().next().is_some() {
        let broken_since = *ledger.broken_since.insert(broken_since.unwrap_or(snapshot.now));
        let message = "the cluster is down; unless it recovers within the settle time, every Machine is deleted, \
                       and without e2d's snapshots all of its data is lost";
        let start = broken_since.max(snapshot.observed_since);
        snapshot.timer(Some(start), snapshot.timing.settle, "AboutToRecreate", message)?;
    }
    recreate(snapshot, ledger, size)
}

/// Handles a cluster of size one. A second host would start a separate etcd, so the only way to replace the
/// Machine is to recreate the cluster from a snapshot.
fn single_member(snapshot: &Snapshot, ledger: &mut Ledger) -> OrWait<Step> {
    if snapshot.has_outdated() && snapshot.allowed.recreate {
        return recreate(snapshot, ledger, 1);
    }
    if snapshot.has_outdated() {
        return wait(
            "SingleMember",
            format!("replacing the only e2d member would lose its data; {ALLOW_RECREATE}"),
        );
    }
    if let Some(flagged) = snapshot.flagged() {
        let message = format!(
            "Machine {} is the only e2d member and still serves, so a health check cannot have it replaced",
            flagged.name
        );
        return wait("SingleMember", message);
    }
    snapshot.none_inherited().map(|()| Step::Idle)
}

fn settle_time_has_passed(snapshot: &Snapshot, ledger: &Ledger) -> OrWait {
    let message = "waiting for e2d to evict the member of the last deleted Machine";
    // e2d evicts only while it has quorum, and that is known only for time that the controller observed.
    let start = ledger.departed_at.map(|departed| departed.max(snapshot.observed_since));
    snapshot.timer(start, snapshot.timing.settle, "WaitingForEviction", message)
}

/// Checks that a healthy Node implies that its etcd member has joined, or that the user accepts the risk.
fn nodes_imply_etcd_members(snapshot: &Snapshot) -> OrWait {
    if !snapshot.etcd.is_local && !snapshot.allowed.rollout {
        let message = format!(
            "the first of etcd.endpoints is not loopback, so a Node would not prove that its etcd member has \
             joined; make it https://127.0.0.1:2379 or, {ALLOW_ROLLOUT}"
        );
        return wait("RolloutNotAllowed", message);
    }
    Ok(())
}

fn can_roll(snapshot: &Snapshot, ledger: &Ledger) -> OrWait {
    nodes_imply_etcd_members(snapshot)?;
    snapshot.all_accounted_for()?;
    settle_time_has_passed(snapshot, ledger)
}

/// Checks that the other Machines keep a quorum without `member`, and are enough for a new host to join.
/// Every Machine counts as a voter, because a host can be an etcd member without having a Node.
fn can_delete(snapshot: &Snapshot, ledger: &Ledger, size: usize, member: &Member) -> OrWait {
    let (others, needed) = (snapshot.healthy_besides(member), (size - 1).max(snapshot.members.len() / 2 + 1));
    if others < needed {
        let message = format!(
            "Machine {} can be deleted only while {needed} others are healthy, and {others} are",
            member.name
        );
        return wait("TooFewHealthy", message);
    }
    settle_time_has_passed(snapshot, ledger)
}

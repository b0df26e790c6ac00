//! The steps for hosts that run etcd under e2d.
//!
//! e2d has no orderly leave: a deleted host stays a voter until its peers evict it, minutes later. Its
//! size is fixed, and with fewer than that less one no new host can join. So a Machine is added before
//! one is removed, and after each departure nothing is risked until the settle time has passed.

use k8s_openapi::jiff::Timestamp;

use super::ledger::Recreation;
use super::{ALLOW_ROLLOUT, Gate, Ledger, Liveness, Member, Purpose, Snapshot, Step, choice, delete, wait};

const SIZES: [usize; 3] = [1, 3, 5];
const ALLOW_RECREATE: &str = "to delete every Machine and start again from e2d's snapshot, annotate with \
    crit.controlplane.cluster.x-k8s.io/allow-recreate=true; without snapshots, all of the cluster's data is lost";

pub fn decide(snapshot: &Snapshot, ledger: &mut Ledger) -> Gate<Step> {
    let broken_since = ledger.broken_since.take();
    let size = size(snapshot, ledger)?;
    let count = snapshot.members.len();
    ledger.has_been_in_step |= count <= size;
    match ledger.recreation {
        Some(Recreation::Clearing) => return clear(snapshot, Purpose::Recreation),
        Some(Recreation::Founding) => return found(snapshot, ledger, size, Purpose::Recreation),
        None if !snapshot.was_initialised => return found(snapshot, ledger, size, Purpose::FirstStart),
        None => {}
    }
    if snapshot.healthy() < (size - 1).max(1) {
        ledger.is_eviction_stalled = ledger.departed_at.is_some();
        return beyond_repair(snapshot, ledger, size, broken_since);
    }
    if std::mem::take(&mut ledger.is_eviction_stalled) {
        ledger.departed_at = Some(snapshot.now);
    }
    if has_settled(snapshot, ledger).is_ok() {
        ledger.departed_at = None;
    }
    snapshot.none_terminating()?;
    if count < size {
        // The new host waits by itself until its predecessor is evicted.
        return Ok(snapshot.create(1, Purpose::Replacement));
    }
    if count > size + 1 || size == 1 && count > 1 {
        let message =
            format!("{count} Machines do not fit an e2d cluster of {size}; delete those that are no members");
        return wait("TooManyMachines", message);
    }
    if size == 1 {
        return single(snapshot, ledger);
    }
    if let Some(flagged) = snapshot.flagged() {
        can_spare(snapshot, ledger, size, flagged)?;
        if size > 3 {
            // Three of five keep a quorum, and so keep healthy the Nodes of two that e2d will not let back in.
            nodes_prove_members(snapshot)?;
        }
        return snapshot.remediate(ledger, flagged);
    }
    if let Some(surplus) = choice::next_to_go(snapshot).filter(|_| count > size) {
        snapshot.surplus_is_ours(ledger)?;
        if surplus.is_healthy() || !snapshot.is_outdated(surplus) {
            can_roll(snapshot, ledger)?;
        }
        can_spare(snapshot, ledger, size, surplus)?;
        return Ok(delete([surplus], snapshot.surplus_purpose(surplus)));
    }
    if snapshot.has_outdated() {
        can_roll(snapshot, ledger)?;
        return Ok(snapshot.create(1, Purpose::Rollout));
    }
    snapshot.none_inherited()?;
    snapshot.all_healthy().map(|()| Step::Rest)
}

/// The size that the cluster started with, whatever `replicas` has become since.
fn size(snapshot: &Snapshot, ledger: &mut Ledger) -> Gate<usize> {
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

/// All hosts must come up together and alike, so one outdated Machine means starting over.
fn found(snapshot: &Snapshot, ledger: &mut Ledger, size: usize, purpose: Purpose) -> Gate<Step> {
    snapshot.none_inherited()?;
    if snapshot.has_outdated() {
        return clear(snapshot, Purpose::FreshStart);
    }
    // A host that is about to stop would count as a founder, and take its vote with it.
    snapshot.none_terminating()?;
    snapshot.start(ledger, size, purpose)
}

/// Deletes every Machine. Call it only while there is one.
fn clear(snapshot: &Snapshot, purpose: Purpose) -> Gate<Step> {
    if snapshot.standing().next().is_none() {
        snapshot.none_terminating()?;
    }
    Ok(delete(snapshot.standing(), purpose))
}

fn recreate(snapshot: &Snapshot, ledger: &mut Ledger, size: usize) -> Gate<Step> {
    ledger.broken_since = None;
    if snapshot.members.is_empty() {
        ledger.recreation = Some(Recreation::Founding);
        return Ok(snapshot.create(size, Purpose::Recreation));
    }
    ledger.recreation = Some(Recreation::Clearing);
    clear(snapshot, Purpose::Recreation)
}

/// No new host could join, and enough of them would found a second cluster.
fn beyond_repair(
    snapshot: &Snapshot,
    ledger: &mut Ledger,
    size: usize,
    broken_since: Option<Timestamp>,
) -> Gate<Step> {
    snapshot.health_is_known()?;
    let healthy = snapshot.healthy();
    let finding = format!(
        "{healthy} of {size} Machines are known to be healthy, too few to replace one, so none is created or deleted"
    );
    if healthy > 0 || snapshot.liveness == Liveness::Alive {
        return wait(
            "TooFewHealthy",
            format!("{finding}; the cluster is alive, so repair them or the way to it"),
        );
    }
    if !snapshot.allowed.recreate {
        return wait("TooFewHealthy", format!("{finding}; repair them or, {ALLOW_RECREATE}"));
    }
    if snapshot.standing().next().is_some() {
        let broken_since = *ledger.broken_since.insert(broken_since.unwrap_or(snapshot.now));
        let message = "the cluster is down; unless it recovers within the settle time, every Machine is deleted, \
                       and without e2d's snapshots all of its data is lost";
        let start = broken_since.max(snapshot.watched_since);
        snapshot.timer(Some(start), snapshot.timing.settle, "AboutToRecreate", message)?;
    }
    recreate(snapshot, ledger, size)
}

/// A second host would start an etcd of its own, so the only way on is through a snapshot.
fn single(snapshot: &Snapshot, ledger: &mut Ledger) -> Gate<Step> {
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
    snapshot.none_inherited().map(|()| Step::Rest)
}

fn has_settled(snapshot: &Snapshot, ledger: &Ledger) -> Gate {
    let message = "waiting for e2d to evict the member of the last deleted Machine";
    // Only time in the controller's sight is known to have passed under quorum.
    let start = ledger.departed_at.map(|departed| departed.max(snapshot.watched_since));
    snapshot.timer(start, snapshot.timing.settle, "WaitingForEviction", message)
}

fn nodes_prove_members(snapshot: &Snapshot) -> Gate {
    if !snapshot.etcd.is_local && !snapshot.allowed.rollout {
        let message = format!(
            "the first of etcd.endpoints is not loopback, so a Node would not prove that its etcd member has \
             joined; make it https://127.0.0.1:2379 or, {ALLOW_ROLLOUT}"
        );
        return wait("RolloutNotAllowed", message);
    }
    Ok(())
}

fn can_roll(snapshot: &Snapshot, ledger: &Ledger) -> Gate {
    nodes_prove_members(snapshot)?;
    snapshot.all_accounted_for()?;
    has_settled(snapshot, ledger)
}

/// Whether the others keep a quorum without it, and are enough for a new host to join. Every Machine
/// is counted as a voter, since even one that never got a Node may be one.
fn can_spare(snapshot: &Snapshot, ledger: &Ledger, size: usize, member: &Member) -> Gate {
    let (others, needed) = (snapshot.healthy_besides(member), (size - 1).max(snapshot.members.len() / 2 + 1));
    if others < needed {
        let message = format!(
            "Machine {} can be deleted only while {needed} others are healthy, and {others} are",
            member.name
        );
        return wait("TooFewHealthy", message);
    }
    has_settled(snapshot, ledger)
}

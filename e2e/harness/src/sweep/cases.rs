//! Chooses the requests at which each fault is injected.

use std::fmt::{self, Display};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::actors::{Actor, Meddling};
use super::fault::{ApiServerFault, Fault};
use super::life_cycle::{LifeCycle, Stage};
use crate::fault_proxy::{Side, Write};
use crate::read_faults::{ReadFault, ReadPoint};

const AT_EVERY_WRITE: [Fault; 9] = [
    Fault::KilledBefore,
    Fault::KilledAfter,
    Fault::KilledThenDeleted,
    Fault::ReplyLost,
    Fault::Stale,
    Fault::StaleAndReplyLost,
    Fault::Refused(503),
    Fault::Refused(429),
    Fault::Refused(409),
];
/// These faults take longer, so they are injected only at [decisive](is_decisive) writes.
const AT_DECISIVE_WRITES: [Fault; 5] = [
    Fault::LeaderKilled,
    Fault::LeaderFrozen,
    Fault::LeaderCutOff,
    Fault::CloudUnreachable,
    Fault::CredentialsRotated,
];
/// Requests that are much alike take turns: each gets every third fault.
const TURNS: usize = 3;
const WRITE_FAULTS_IN_A_STORM: usize = 10;
const READ_FAULTS_IN_A_STORM: usize = 15;

#[derive(Clone, Debug)]
pub enum Case {
    At(Write, Fault),
    AtRead(ReadPoint),
    AtRest(ApiServerFault),
    Storm { seed: u64, writes: Vec<(Write, Fault)>, reads: Vec<ReadPoint> },
}

impl Case {
    /// The cases with one fault each, for a life cycle with these writes and reads.
    pub fn singles<C: LifeCycle>(writes: &[(Stage, Write)], reads: &[ReadPoint]) -> Vec<Self> {
        let at_writes = write_faults::<C>(writes).into_iter().filter(|(write, _)| C::covers(&write.what));
        let at_reads = reads.iter().filter(|point| C::covers(&point.what) && has_turn(point));
        let at_writes = at_writes.map(|(write, fault)| Self::At(write, fault));
        at_writes.chain(at_reads.cloned().map(Self::AtRead)).collect()
    }

    /// Many faults in one run. They are chosen by their names, so a seed gives the same storm even if the
    /// undisturbed run has a poll more or less.
    pub fn storm<C: LifeCycle>(seed: u64, writes: &[(Stage, Write)], reads: &[ReadPoint]) -> Self {
        let mut candidates = write_faults::<C>(writes);
        candidates.sort_by_cached_key(|(write, fault)| rank(seed, format!("{write},{fault}")));
        // A rollback lets the stage end in peace. A VM that is removed while another is being cloned may or
        // may not have been seen, so nobody can tell whether it should be cloned again.
        let is_unfit = |fault: Fault| {
            fault.needs_standby()
                || matches!(fault, Fault::By(Actor::RolledBack | Actor::Machines(Meddling::Removed)))
        };
        candidates.retain(|(_, fault)| !is_unfit(*fault));
        let (early_ends, mut writes): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|(_, fault)| fault.forces_deletion());
        writes.truncate(WRITE_FAULTS_IN_A_STORM);
        // Most storms go through the whole life cycle.
        writes.extend(early_ends.into_iter().next().filter(|_| seed.is_multiple_of(3)));

        let mut reads = reads.to_vec();
        reads.sort_by_cached_key(|point| rank(seed, point.to_string()));
        reads.truncate(READ_FAULTS_IN_A_STORM);
        Self::Storm { seed, writes, reads }
    }

    pub fn write_faults(&self) -> Vec<(Write, Fault)> {
        match self {
            Self::At(write, fault) => vec![(write.clone(), *fault)],
            Self::Storm { writes, .. } => writes.clone(),
            Self::AtRead(_) | Self::AtRest(_) => Vec::new(),
        }
    }

    pub fn read_faults(&self) -> Vec<ReadPoint> {
        match self {
            Self::AtRead(point) => vec![point.clone()],
            Self::Storm { reads, .. } => reads.clone(),
            Self::At(..) | Self::AtRest(_) => Vec::new(),
        }
    }
}

/// A place in a random order, which depends only on the seed and the name.
pub fn rank(seed: u64, name: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, name))
}

/// Whether a write changes the cloud, or creates or deletes a Machine.
pub fn is_decisive(write: &Write) -> bool {
    write.side == Side::Cloud || ["create:machines", "delete:machines"].contains(&&*write.what)
}

fn write_faults<C: LifeCycle>(writes: &[(Stage, Write)]) -> Vec<(Write, Fault)> {
    let position_of = |what: &str| writes.iter().position(|(_, write)| write.what == what);
    let last_position_of = |what: &str| writes.iter().rposition(|(_, write)| write.what == what);
    let with_machine = C::MACHINE_WRITES
        .and_then(|[create, destroy]| Some(position_of(create)?..last_position_of(destroy)?));
    let mut faults = Vec::new();
    for (index, (stage, write)) in writes.iter().enumerate() {
        let is_event = write.what == "create:events";
        // The controller never reads events, and a deletion can neither start twice nor be rolled back.
        let is_pointless = |fault: &Fault| match fault {
            Fault::KilledThenDeleted | Fault::By(Actor::RolledBack) => is_event || *stage == Stage::Delete,
            Fault::By(Actor::Machines(_)) => {
                is_event || !with_machine.as_ref().is_some_and(|it| it.contains(&index))
            }
            Fault::Stale | Fault::StaleAndReplyLost | Fault::By(_) => is_event,
            _ => false,
        };
        let only_reports = is_event || write.what.ends_with("/status");
        let takes_turns =
            |fault: Fault| !is_decisive(write) && (only_reports || matches!(fault, Fault::Refused(_)));
        let possible = AT_EVERY_WRITE
            .into_iter()
            .chain(AT_DECISIVE_WRITES.into_iter().filter(|_| is_decisive(write)))
            .chain(C::ACTORS.iter().copied().map(Fault::By))
            .filter(|fault| !is_pointless(fault));
        let due =
            possible.enumerate().filter(|(turn, fault)| !takes_turns(*fault) || is_turn(write.nth, *turn));
        faults.extend(due.map(|(_, fault)| (write.clone(), fault)));
    }
    faults
}

/// A wrong answer is tried at every read. The three ways to fail take turns.
fn has_turn(point: &ReadPoint) -> bool {
    matches!(point.fault, ReadFault::Emptied | ReadFault::Outdated)
        || is_turn(point.nth, point.fault as usize)
}

/// The first request with each operation gets every fault.
fn is_turn(nth_request: usize, nth_fault: usize) -> bool {
    nth_request == 1 || (nth_request + nth_fault).is_multiple_of(TURNS)
}

/// A case's name, which needs no quoting in a shell.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(write, fault) => write!(f, "{write},{fault}"),
            Self::AtRead(point) => write!(f, "{point}"),
            Self::AtRest(fault) => write!(f, "{fault:?}"),
            Self::Storm { seed, .. } => write!(f, "storm,{seed}"),
        }
    }
}

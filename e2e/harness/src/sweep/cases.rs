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
/// These show whether the objects hold all that a new process needs, so every change of an object gets them.
const AT_EVERY_CHANGE: [Fault; 3] =
    [Fault::KilledAfter, Fault::By(Actor::Restored), Fault::By(Actor::RolledBack)];
/// The other faults take turns: each hits every third request. Three seeds in a row try every combination.
const TURNS: u64 = 3;
const WRITE_FAULTS_IN_A_STORM: usize = 10;
const READ_FAULTS_IN_A_STORM: usize = 15;

/// A fault at a write of the undisturbed run.
#[derive(Clone, Debug)]
pub struct Aim {
    pub stage: Stage,
    pub write: Write,
    pub fault: Fault,
}

#[derive(Clone, Debug)]
pub enum Case {
    At(Aim),
    AtRead(ReadPoint),
    AtRest(ApiServerFault),
    Storm { seed: u64, writes: Vec<Aim>, reads: Vec<ReadPoint> },
}

impl Case {
    /// The cases with one fault each, for a life cycle with these writes and reads.
    pub fn singles<C: LifeCycle>(writes: &[(Stage, Write)], reads: &[ReadPoint]) -> Vec<Self> {
        let at_writes = write_faults::<C>(writes).into_iter().filter(|aim| C::covers(&aim.write.what));
        let at_reads = reads.iter().filter(|point| C::covers(&point.what));
        at_writes.map(Self::At).chain(at_reads.cloned().map(Self::AtRead)).collect()
    }

    /// Whether a sweep with this seed runs the case.
    pub fn is_due(&self, seed: u64) -> bool {
        match self {
            Self::At(aim) => is_due_at_write(seed, &aim.write, aim.fault),
            Self::AtRead(point) => is_due_at_read(seed, point),
            Self::AtRest(_) | Self::Storm { .. } => true,
        }
    }

    /// Many faults in one run. They are chosen by their names, so a seed gives the same storm even if the
    /// undisturbed run has a poll more or less.
    pub fn storm<C: LifeCycle>(seed: u64, writes: &[(Stage, Write)], reads: &[ReadPoint]) -> Self {
        let mut candidates = write_faults::<C>(writes);
        candidates.sort_by_cached_key(|aim| rank(seed, aim.to_string()));
        // A rollback lets the stage end in peace. A VM that is removed while another is being cloned may or
        // may not have been seen, so nobody can tell whether it should be cloned again.
        let is_unfit = |fault: Fault| {
            fault.needs_standby()
                || matches!(fault, Fault::By(Actor::RolledBack | Actor::Machines(Meddling::Removed)))
        };
        candidates.retain(|aim| !is_unfit(aim.fault));
        let (early_ends, mut writes): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|aim| aim.fault.forces_deletion());
        writes.truncate(WRITE_FAULTS_IN_A_STORM);
        // Most storms go through the whole life cycle.
        writes.extend(early_ends.into_iter().next().filter(|_| seed.is_multiple_of(3)));

        let mut reads = reads.to_vec();
        reads.sort_by_cached_key(|point| rank(seed, point.to_string()));
        reads.truncate(READ_FAULTS_IN_A_STORM);
        Self::Storm { seed, writes, reads }
    }

    pub fn write_faults(&self) -> Vec<Aim> {
        match self {
            Self::At(aim) => vec![aim.clone()],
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
fn is_decisive(write: &Write) -> bool {
    write.side == Side::Cloud || ["create:machines", "delete:machines"].contains(&&*write.what)
}

fn write_faults<C: LifeCycle>(writes: &[(Stage, Write)]) -> Vec<Aim> {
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
        let possible = AT_EVERY_WRITE
            .into_iter()
            .chain(AT_DECISIVE_WRITES.into_iter().filter(|_| is_decisive(write)))
            .chain(C::ACTORS.iter().copied().map(Fault::By))
            .filter(|fault| !is_pointless(fault));
        faults.extend(possible.map(|fault| Aim { stage: *stage, write: write.clone(), fault }));
    }
    faults
}

fn is_due_at_write(seed: u64, write: &Write, fault: Fault) -> bool {
    let only_reports = write.what == "create:events" || write.what.ends_with("/status");
    is_decisive(write)
        || !only_reports && AT_EVERY_CHANGE.contains(&fault)
        || is_turn(seed, write.nth, rank(0, (&write.what, fault.to_string())))
}

/// A wrong answer is tried at every read, and so is one of the three ways to fail.
fn is_due_at_read(seed: u64, point: &ReadPoint) -> bool {
    let first_turn = rank(0, (&point.stage, &point.what)) % TURNS + point.fault as u64;
    matches!(point.fault, ReadFault::Emptied | ReadFault::Outdated) || is_turn(seed, point.nth, first_turn)
}

fn is_turn(seed: u64, nth_request: usize, first_turn: u64) -> bool {
    (seed % TURNS + nth_request as u64 + first_turn % TURNS).is_multiple_of(TURNS)
}

impl Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.write, self.fault)
    }
}

/// A case's name, which needs no quoting in a shell.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(aim) => write!(f, "{aim}"),
            Self::AtRead(point) => write!(f, "{point}"),
            Self::AtRest(fault) => write!(f, "{fault:?}"),
            Self::Storm { seed, .. } => write!(f, "storm,{seed}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seed_fails_a_read_in_one_way_and_three_seeds_in_every_way() {
        for nth in 1..5 {
            let due = [7, 8, 9].map(|seed| {
                [ReadFault::Failed, ReadFault::Forbidden, ReadFault::Cut].map(|fault| {
                    let point = ReadPoint { stage: "Create".into(), what: "GetDevice".into(), fault, nth };
                    usize::from(is_due_at_read(seed, &point))
                })
            });
            assert_eq!(due.map(|ways| ways.iter().sum::<usize>()), [1; 3]);
            assert_eq!([0, 1, 2].map(|way| due.iter().map(|ways| ways[way]).sum::<usize>()), [1; 3]);
        }
    }
}

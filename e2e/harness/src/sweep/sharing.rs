//! Decides which cases share a run. Most of a run's time goes into the life cycle, and not into its faults.
//!
//! The state is compared at the end of each stage, so each stage starts from the undisturbed state. Within a
//! stage, cases meet only if neither can hide what the other does.

use super::cases::{Case, rank};
use super::fault::Fault;
use super::life_cycle::Stage;
use crate::read_faults::ReadFault;

const MOST_CASES_IN_A_STAGE: usize = 3;

/// How much a case disturbs the others in its run. The cases that are hardest to place come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    WholeRun,
    /// It skips to the deletion, so the rest of its stage is never compared.
    RestOfRun,
    /// Fewer facts are compared after it.
    Restore,
    WholeStage,
    /// Its resyncs would hide a requeue that another case has lost.
    StaleWatches,
    /// A client may trust an answer that a second one confirms.
    WrongAnswer,
    /// The reads of the new process would take the faults that are meant for a pass.
    Kill,
    FailedWrite,
    FailedRead,
}

/// What decides whether a case can share a run.
struct Footprint<'a> {
    reach: Reach,
    /// It is `None` while the controller starts.
    stage: Option<Stage>,
    operation: &'a str,
}

impl<'a> Footprint<'a> {
    fn of(case: &'a Case) -> Self {
        match case {
            Case::At(aim) => {
                Self { reach: reach_of(aim.fault), stage: Some(aim.stage), operation: &aim.write.what }
            }
            Case::AtRead(point) => {
                let is_wrong = matches!(point.fault, ReadFault::Emptied | ReadFault::Outdated);
                let reach = if is_wrong { Reach::WrongAnswer } else { Reach::FailedRead };
                Self { reach, stage: Stage::of(point), operation: &point.what }
            }
            Case::AtRest(_) | Case::Storm { .. } => {
                Self { reach: Reach::WholeRun, stage: None, operation: "" }
            }
        }
    }

    fn goes_with(&self, other: &Self) -> bool {
        use Reach::{FailedRead, FailedWrite, Kill, RestOfRun, Restore, StaleWatches, WholeRun, WrongAnswer};

        let (greater, lesser) = (self.reach.min(other.reach), self.reach.max(other.reach));
        if greater == WholeRun || (greater == StaleWatches) != (lesser == StaleWatches) {
            return false;
        }
        if self.stage == other.stage {
            // A retry shifts the count of its operation, so a second fault would miss its request.
            return self.operation != other.operation
                && matches!(
                    (greater, lesser),
                    (StaleWatches, _)
                        | (WrongAnswer | FailedWrite | FailedRead, FailedRead)
                        | (Kill | FailedWrite, Kill | FailedWrite)
                );
        }
        let (earlier, later) = if self.stage < other.stage { (self, other) } else { (other, self) };
        match earlier.reach {
            RestOfRun => false,
            Restore => later.reach == RestOfRun || later.stage == Some(Stage::Delete),
            _ => true,
        }
    }
}

fn reach_of(fault: Fault) -> Reach {
    match fault {
        _ if fault.needs_standby() => Reach::WholeRun,
        _ if fault.forces_deletion() => Reach::RestOfRun,
        _ if fault.is_restore() => Reach::Restore,
        _ if fault.needs_resyncs() => Reach::StaleWatches,
        Fault::KilledBefore | Fault::KilledAfter => Reach::Kill,
        Fault::ReplyLost | Fault::Refused(_) => Reach::FailedWrite,
        _ => Reach::WholeStage,
    }
}

/// Spreads the cases evenly over few runs.
pub fn share_runs(mut cases: Vec<&Case>) -> Vec<Vec<&Case>> {
    // Neighbouring requests would mostly belong to one pass, which the first fault ends.
    cases.sort_by_cached_key(|case| (Footprint::of(case).reach, rank(0, case.to_string())));
    let mut runs: Vec<Vec<&Case>> = Vec::new();
    for case in cases {
        let own = Footprint::of(case);
        let has_room = |run: &&mut Vec<&Case>| {
            let others = run.iter().map(|other| Footprint::of(other));
            others.clone().all(|other| own.goes_with(&other))
                && others.filter(|other| other.stage == own.stage).count() < MOST_CASES_IN_A_STAGE
        };
        match runs.iter_mut().filter(has_room).min_by_key(|run| run.len()) {
            Some(run) => run.push(case),
            None => runs.push(vec![case]),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault_proxy::{Side, Write};
    use crate::read_faults::ReadPoint;
    use crate::sweep::Actor;
    use crate::sweep::cases::Aim;

    fn at(stage: Stage, what: &str, fault: Fault) -> Case {
        Case::At(Aim { stage, write: Write { side: Side::Cloud, what: what.into(), nth: 1 }, fault })
    }

    fn read(what: &str, fault: ReadFault) -> Case {
        Case::AtRead(ReadPoint { stage: "Create".into(), what: what.into(), fault, nth: 1 })
    }

    #[test]
    fn cases_share_a_run_only_if_neither_can_hide_the_other() {
        use Stage::{Change, Create, Delete};
        let (restored, lost) = (Fault::By(Actor::Restored), Fault::ReplyLost);
        for (one, other, runs) in [
            (at(Create, "a", lost), at(Create, "b", Fault::KilledAfter), 1),
            (at(Create, "a", lost), at(Create, "a", Fault::KilledAfter), 2),
            (at(Create, "a", lost), at(Change, "a", Fault::KilledThenDeleted), 1),
            (at(Change, "a", lost), at(Change, "b", Fault::KilledThenDeleted), 2),
            (at(Delete, "a", lost), at(Change, "b", Fault::KilledThenDeleted), 2),
            (at(Create, "a", restored), at(Change, "b", lost), 2),
            (at(Create, "a", restored), at(Delete, "b", lost), 1),
            (at(Create, "a", lost), at(Delete, "b", Fault::Stale), 2),
            (at(Create, "a", restored), at(Delete, "b", Fault::Stale), 2),
            (at(Create, "a", lost), at(Delete, "b", Fault::LeaderKilled), 2),
            (at(Create, "a", Fault::KilledAfter), read("b", ReadFault::Cut), 2),
            (read("a", ReadFault::Emptied), read("b", ReadFault::Cut), 1),
            (read("a", ReadFault::Emptied), read("b", ReadFault::Emptied), 2),
        ] {
            assert_eq!(share_runs(vec![&one, &other]).len(), runs, "{one} and {other}");
        }
    }
}

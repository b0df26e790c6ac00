//! Finds the steps that follow the next one, by asking the planner about a plane in which all goes well.
//!
//! Timers run out, deleted Machines go, and hosts become healthy. Nobody gives a permission, so a wait for
//! one ends the replay.

use super::{Ledger, Liveness, Member, Purpose, Snapshot, SpecMatch, State, Step, Wait, decide};

/// Replacing one Machine takes about five decisions.
const MAX_DECISIONS: usize = 1000;

/// What a later pass does to one Machine.
#[derive(Debug, PartialEq, Eq)]
pub enum Later {
    Create { name: String, domain: String, purpose: Purpose },
    Delete { name: String, purpose: Purpose },
}

#[derive(Debug)]
pub struct Replay {
    pub steps: Vec<Later>,
    /// The plane converges at the end of a rollout, which is when kube-proxy is upgraded.
    pub completes_rollout: bool,
}

/// `next` is the planner's decision for `snapshot`, and `ledger` is as that decision left it. `name` gives the
/// name of the Machine with a serial number.
pub fn replay(snapshot: &Snapshot, ledger: &Ledger, next: &Step, name: impl Fn(u64) -> String) -> Replay {
    let mut plane = Imagined { snapshot: snapshot.clone(), ledger: ledger.clone(), name };
    let (mut step, mut replay) = (next.clone(), Replay { steps: Vec::new(), completes_rollout: false });
    for decision in 0..MAX_DECISIONS {
        let done = match step {
            Step::Idle => {
                replay.completes_rollout = decision > 0 && plane.ledger.is_rolling;
                break;
            }
            Step::Wait(wait) if plane.outlast(&wait) => Vec::new(),
            Step::Wait(_) => break,
            Step::Create { domains, purpose } => {
                domains.into_iter().map(|domain| plane.create(domain, purpose)).collect()
            }
            Step::Delete { names, purpose } => {
                names.into_iter().map(|name| plane.delete(name, purpose)).collect()
            }
        };
        // The pass itself lists the next step.
        if decision > 0 {
            replay.steps.extend(done);
        }
        step = decide(&plane.snapshot, &mut plane.ledger);
    }
    replay
}

struct Imagined<Namer> {
    snapshot: Snapshot,
    ledger: Ledger,
    name: Namer,
}

impl<Namer: Fn(u64) -> String> Imagined<Namer> {
    fn create(&mut self, domain: String, purpose: Purpose) -> Later {
        let mut name = (self.name)(self.ledger.serial);
        // An interrupted pass may have made a Machine without counting it.
        for _ in 0..self.snapshot.members.len() {
            if self.snapshot.members.iter().any(|member| member.name == name) {
                self.ledger.serial = self.ledger.serial.saturating_add(1);
                name = (self.name)(self.ledger.serial);
            }
        }
        self.ledger.serial = self.ledger.serial.saturating_add(1);
        self.snapshot.members.push(Member {
            name: name.clone(),
            created: self.snapshot.now,
            domain: domain.clone(),
            spec_match: SpecMatch::Current,
            state: State::Joining,
            needs_remediation: false,
            delete_first: false,
        });
        Later::Create { name, domain, purpose }
    }

    fn delete(&mut self, name: String, purpose: Purpose) -> Later {
        for member in self.snapshot.members.iter_mut().filter(|member| member.name == name) {
            member.state = State::Terminating;
        }
        Later::Delete { name, purpose }
    }

    /// Lets the first thing happen that could end the wait. Returns false if nothing is left to happen.
    fn outlast(&mut self, wait: &Wait) -> bool {
        let snapshot = &mut self.snapshot;
        if let Some(remaining) = wait.remaining {
            return snapshot.now.checked_add(remaining).map(|later| snapshot.now = later).is_ok();
        }
        let count = snapshot.members.len();
        snapshot.members.retain(|member| member.state != State::Terminating);
        if snapshot.members.len() < count {
            return true;
        }
        let is_up = snapshot.healthy() == count && snapshot.was_initialised;
        if count == 0 || is_up {
            return false;
        }
        for member in &mut snapshot.members {
            member.state = State::Healthy;
        }
        (snapshot.was_initialised, snapshot.liveness) = (true, Liveness::Alive);
        true
    }
}

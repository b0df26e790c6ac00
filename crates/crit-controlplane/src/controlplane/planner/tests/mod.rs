//! Tests of single decisions, and simulations of whole histories against a model of e2d.

mod colocated;
mod e2d;
mod external;
mod faults;
mod ledger;
mod placement;
mod properties;
mod replay;
mod world;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    Allowed, EtcdSetup, EtcdTopology, Ledger, Liveness, Member, Purpose, Snapshot, SpecMatch, State, Step,
    Timing, decide,
};

const TIMING: Timing = Timing { settle: Duration::from_secs(6 * 60), backoff: Duration::from_secs(60) };

fn minute(minute: u32) -> Timestamp {
    Timestamp::from_second(i64::from(minute) * 60).unwrap()
}

/// A plane that has run, and its ledger, kept from one decision to the next.
struct Plane {
    snapshot: Snapshot,
    ledger: Ledger,
}

impl Plane {
    fn new(topology: EtcdTopology, replicas: usize) -> Self {
        let snapshot = Snapshot {
            topology,
            replicas,
            was_initialised: true,
            members: Vec::new(),
            domains: Vec::new(),
            etcd: EtcdSetup { is_local: true, declared_size: None },
            allowed: Allowed::default(),
            liveness: Liveness::Down,
            unknown_node: None,
            now: minute(100),
            observed_since: minute(0),
            timing: TIMING,
        };
        Self { snapshot, ledger: Ledger::default() }
    }

    fn never_run(mut self) -> Self {
        self.snapshot.was_initialised = false;
        self
    }

    /// Marks the plane as one that this controller has already seen without surplus Machines.
    fn without_initial_surplus(mut self) -> Self {
        self.ledger.has_had_no_surplus = true;
        self
    }

    fn after(&mut self, minutes: u64) -> &mut Self {
        self.snapshot.now += Duration::from_secs(minutes * 60);
        self
    }

    /// Runs the planner and describes its decision. `machines` lists the Machines oldest first, as in `a old,
    /// b joining @east`.
    fn decide_for(&mut self, machines: &str) -> String {
        self.snapshot.members = machines.split_terminator(',').zip(0..).map(member).collect();
        match decide(&self.snapshot, &mut self.ledger) {
            Step::Idle => "idle".into(),
            Step::Wait(wait) => wait.reason.into(),
            Step::Create { domains, purpose } => format!("create {} for {purpose:?}", domains.len()),
            Step::Delete { names, purpose } => format!("delete {} for {purpose:?}", names.join(" ")),
        }
    }
}

/// Parses one Machine. It is healthy and up to date unless a word in its description says otherwise.
fn member((description, created): (&str, u32)) -> Member {
    let mut words = description.split_whitespace();
    let mut member = Member {
        name: words.next().unwrap().into(),
        created: minute(created),
        domain: String::new(),
        spec_match: SpecMatch::Current,
        state: State::Healthy,
        needs_remediation: false,
        delete_first: false,
    };
    for word in words {
        match word {
            "old" => member.spec_match = SpecMatch::Outdated,
            "inherited" => member.spec_match = SpecMatch::Inherited,
            "joining" => member.state = State::Joining,
            "sick" => member.state = State::Unhealthy,
            "leaving" => member.state = State::Terminating,
            "flagged" => member.needs_remediation = true,
            "marked" => member.delete_first = true,
            domain => member.domain = domain.strip_prefix('@').unwrap().into(),
        }
    }
    member
}

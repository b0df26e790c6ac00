//! Simulations with seeded random faults. [`World`] checks that each step is safe. These tests check that the
//! plane converges in the end.

use std::collections::BTreeMap;

use super::e2d::Power;
use super::world::World;
use super::{EtcdTopology, Step};

const SCHEDULES: u64 = 250;
const FAULTY_MINUTES: u32 = 120;
/// Time enough to replace every Machine at the longest back-off.
const CONVERGENCE_MINUTES: u32 = 400;

impl World {
    fn run(&mut self, minutes: u32, until: impl Fn(&Self) -> bool) -> bool {
        (0..minutes).any(|_| {
            self.check_health();
            self.advance();
            until(self)
        })
    }

    fn has_outdated(&self) -> bool {
        self.machines.values().any(|machine| machine.revision != self.revision)
    }

    fn has_flagged(&self) -> bool {
        self.machines.values().any(|machine| machine.needs_remediation)
    }

    fn is_converged(&self) -> bool {
        let is_complete = self.machines.len() == self.desired() && self.healthy().count() == self.desired();
        self.step == Step::Idle && is_complete && !self.has_outdated() && !self.has_flagged()
    }

    /// Whether the planner's rules let the plane converge without help from the user.
    fn can_converge(&self) -> bool {
        let (healthy, count) = (self.healthy().count(), self.machines.len());
        let has_no_node = self.hosts.all.values().any(|host| !host.has_node);
        let may_roll = self.plane.etcd.is_local || self.plane.allowed.rollout;
        match self.size {
            None => healthy > 0 || count <= self.desired() || has_no_node && count == self.desired() + 1,
            Some(_) if count == 0 => !self.plane.was_initialised || self.plane.allowed.recreate,
            Some(1) if healthy == 0 || self.has_outdated() => self.plane.allowed.recreate && !has_no_node,
            Some(1) => !self.has_flagged(),
            Some(size) => {
                let members = self.healthy().filter(|id| self.hosts.is_running(*id)).count();
                let must_trust_nodes = self.has_outdated() || size == 5 && self.has_flagged();
                members + 1 >= size && members > count / 2 && (may_roll || !must_trust_nodes)
            }
        }
    }

    /// What a user does about a plane that stays blocked.
    fn intervene(&mut self) {
        self.plane.allowed.rollout = true;
        self.plane.allowed.recreate = true;
        // No recreation starts while a Machine is healthy, so the user deletes the last healthy ones.
        let is_beyond_repair = self.size.is_some_and(|size| self.healthy().count() + 1 < size)
            && matches!(&self.step, Step::Wait(wait) if wait.reason == "TooFewHealthy");
        let to_delete =
            self.machines.iter().filter(|(_, machine)| machine.needs_remediation || is_beyond_repair);
        for id in to_delete.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.terminate(id);
        }
    }

    fn run_with_faults(&mut self) {
        let rarity = self.rng.u32(3..16);
        for _ in 0..FAULTY_MINUTES {
            self.let_hosts_recover();
            if self.rng.u32(..rarity) == 0 {
                self.inject_random_fault();
            }
            self.check_health();
            self.advance();
        }
    }

    fn stop_faults_and_converge(&mut self) {
        // Let pending boots and evictions finish first, so that `can_converge` sees a stable state.
        self.is_faulty = false;
        self.controller_back_at = self.now + 21;
        self.run(20, |_| false);
        let can_converge = self.can_converge();
        if self.hosts.all.values().any(|host| host.power == Power::NeverBoots) {
            self.hosts.note("a host that never boots");
        }
        if self.run(if can_converge { CONVERGENCE_MINUTES } else { 40 }, Self::is_converged) {
            self.hosts.note("converged unaided");
        } else {
            self.ensure(!can_converge, "it converges when the rules allow");
            let is_rescued = (0..3).any(|_| {
                self.intervene();
                self.run(CONVERGENCE_MINUTES / 2, Self::is_converged)
            });
            self.ensure(is_rescued, "it converges with the user's help");
        }
        // The last departure is forgotten only after the settle time.
        let has_changed = self.run(10, |world| !world.is_converged());
        self.ensure(!has_changed, "it stays converged");
        let ledger = self.ledger.clone();
        let has_changed = self.run(10, |world| !world.is_converged() || world.ledger != ledger);
        self.ensure(!has_changed, "nothing changes once converged");
    }
}

/// Prints the seed if a check fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

fn explore(topology: EtcdTopology, replicas: usize, expected: &[&[&str]]) {
    let mut reached = BTreeMap::<_, u64>::new();
    for seed in (0..SCHEDULES).map(Seed) {
        let mut world = World::new(seed.0, topology, replicas);
        world.run_with_faults();
        world.stop_faults_and_converge();
        for event in world.hosts.events {
            *reached.entry(event).or_default() += 1;
        }
    }
    let count = |event: &str| reached.get(event).copied().unwrap_or_default();
    for event in expected.concat() {
        assert!(count(event) > 0, "no schedule reached {event:?}: {reached:#?}");
    }
    assert!(count("converged unaided") > SCHEDULES / 8, "{reached:#?}");
}

const ALWAYS: &[&str] =
    &["StartingAfresh", "Remediating", "TooFewHealthy", "a restart before acting", "a host that never boots"];
const RECREATION: &[&str] = &["AboutToRecreate", "Recreating"];
const SEVERAL: &[&str] = &["RollingOut", "Replacing", "BackingOff", "a restart between two creates"];
const MEMBERSHIP: &[&str] = &[
    "WaitingForEviction",
    "RolloutNotAllowed",
    "an eviction",
    "an outage that holds up an eviction",
    "a join refused for an unreachable member",
    "a Node without a member",
    "a running voter deleted",
    "a restart between two deletes",
];

#[test]
fn one_member_stays_safe_and_converges() {
    explore(EtcdTopology::Colocated, 1, &[ALWAYS, RECREATION, &["SingleMember"]]);
}

#[test]
fn three_members_stay_safe_and_converge() {
    explore(EtcdTopology::Colocated, 3, &[ALWAYS, RECREATION, SEVERAL, MEMBERSHIP]);
}

#[test]
fn five_members_stay_safe_and_converge() {
    let stranded = &["a join refused for too few peers"];
    explore(EtcdTopology::Colocated, 5, &[ALWAYS, RECREATION, SEVERAL, MEMBERSHIP, stranded]);
}

#[test]
fn a_plane_with_external_etcd_stays_available_scales_and_converges() {
    explore(EtcdTopology::External, 2, &[ALWAYS, SEVERAL, &["ScalingUp", "ScalingDown"]]);
}

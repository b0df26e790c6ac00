//! A simulation of Machines on modelled hosts, with a controller that calls the planner as the real one does.
//!
//! Each create and delete is checked against the true state of the hosts, which the planner cannot see.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::e2d::{Hosts, Power};
use super::{EtcdTopology, Ledger, Member, Plane, Purpose, Snapshot, SpecMatch, State, Step, decide, minute};

#[derive(Debug)]
pub struct Machine {
    pub created: u32,
    pub revision: u32,
    pub needs_remediation: bool,
    pub healthy_at: u32,
    /// If the Machine is terminating, the minute at which its host stops.
    pub gone_at: Option<u32>,
    domain: String,
}

pub struct World {
    pub rng: Rng,
    pub now: u32,
    /// e2d's cluster size, or `None` if etcd is external.
    pub size: Option<usize>,
    /// The spec and the annotations. The Machines are filled in for each pass.
    pub plane: Snapshot,
    pub revision: u32,
    pub machines: BTreeMap<usize, Machine>,
    pub hosts: Hosts,
    pub ledger: Ledger,
    pub step: Step,
    /// While this is true, passes get interrupted and some hosts never boot.
    pub is_faulty: bool,
    pub controller_back_at: u32,
    pub reachable_at: u32,
    next_id: usize,
    /// Machines with a lower ID were discarded by a recreation.
    given_up_below: usize,
    /// The controller has seen the newest cluster run, and the user has not allowed its recreation.
    holds_data: bool,
    history: Vec<(u32, Step)>,
}

impl World {
    pub fn new(seed: u64, topology: EtcdTopology, replicas: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut plane = Plane::new(topology, replicas).never_run().snapshot;
        plane.domains = ["east", "north", "west"].map(String::from).into();
        plane.etcd.is_local = rng.bool();
        plane.allowed.rollout = !plane.etcd.is_local && rng.u8(..4) > 0;
        let size = (topology == EtcdTopology::Colocated).then_some(replicas);
        Self {
            rng,
            now: 0,
            size,
            hosts: Hosts::new(size, plane.etcd.is_local),
            plane,
            revision: 0,
            machines: BTreeMap::new(),
            ledger: Ledger::default(),
            step: Step::Idle,
            is_faulty: true,
            controller_back_at: 0,
            reachable_at: 0,
            next_id: 0,
            given_up_below: 0,
            holds_data: false,
            history: Vec::new(),
        }
    }

    pub fn desired(&self) -> usize {
        self.size.unwrap_or(self.plane.replicas)
    }

    fn is_not_terminating(&self, id: usize) -> bool {
        self.machines.get(&id).is_some_and(|machine| machine.gone_at.is_none())
    }

    pub fn healthy(&self) -> impl Iterator<Item = usize> {
        self.machines.keys().copied().filter(|id| self.is_not_terminating(*id) && self.hosts.is_healthy(*id))
    }

    #[track_caller]
    pub fn ensure(&self, holds: bool, claim: &str) {
        let Self { now, machines, hosts, ledger, step, history, .. } = self;
        assert!(holds, "{claim}\nminute {now}: {step:?}\n{machines:?}\n{hosts:?}\n{ledger:?}\n{history:?}");
    }

    pub fn terminate(&mut self, id: usize) {
        let gone_at = self.now + self.rng.u32(1..8);
        self.machines.get_mut(&id).unwrap().gone_at.get_or_insert(gone_at);
    }

    pub fn advance(&mut self) {
        self.now += 1;
        self.machines.retain(|_, machine| machine.gone_at.is_none_or(|time| time > self.now));
        self.hosts.all.retain(|id, _| self.machines.contains_key(id));
        let founded = self.hosts.clusters.len();
        self.hosts.advance(self.now);
        if self.hosts.clusters.len() > founded {
            self.ensure(!self.holds_data, "no cluster is founded in place of one that holds data");
        }
        self.plane.was_initialised |= self.hosts.all.values().any(|host| host.has_node);

        let awaits_eviction = self.voters().any(|id| !self.machines.contains_key(&id));
        let is_watching = self.now >= self.controller_back_at;
        if awaits_eviction && self.holds_data && !self.hosts.is_serving() {
            self.hosts.note("an outage that holds up an eviction");
        }
        if is_watching {
            self.plane.observed_since = minute(self.controller_back_at);
            self.pass();
        }
    }

    fn voters(&self) -> impl Iterator<Item = usize> {
        self.hosts.clusters.last().into_iter().flat_map(|cluster| cluster.voters.keys().copied())
    }

    fn member(&self, id: usize, machine: &Machine) -> Member {
        Member {
            name: id.to_string(),
            created: minute(machine.created),
            domain: machine.domain.clone(),
            spec_match: if machine.revision == self.revision {
                SpecMatch::Current
            } else {
                SpecMatch::Outdated
            },
            state: match () {
                () if machine.gone_at.is_some() => State::Terminating,
                () if !self.hosts.all[&id].has_node => State::Joining,
                () if self.now >= self.reachable_at && self.hosts.is_healthy(id) => State::Healthy,
                () => State::Unhealthy,
            },
            needs_remediation: machine.needs_remediation,
            delete_first: false,
        }
    }

    fn restarts(&mut self, event: &'static str) -> bool {
        let restarts = self.is_faulty && self.rng.u8(..8) == 0;
        if restarts {
            self.hosts.note(event);
            self.controller_back_at = self.now + self.rng.u32(1..4);
        }
        restarts
    }

    fn pass(&mut self) {
        self.plane.now = minute(self.now);
        self.plane.members = self.machines.iter().map(|(id, machine)| self.member(*id, machine)).collect();
        let is_kept = |id: &usize| *id >= self.given_up_below && self.is_not_terminating(*id);
        let has_run = self.hosts.all.iter().any(|(id, host)| is_kept(id) && host.has_node);
        self.holds_data |= has_run;

        let mut ledger = self.ledger.clone();
        self.step = decide(&self.plane, &mut ledger);
        self.store(&ledger);
        match self.step.clone() {
            Step::Idle => {}
            Step::Wait(wait) => self.hosts.note(wait.reason),
            _ if self.restarts("a restart before acting") => {}
            Step::Create { domains, purpose } => self.create(domains, purpose, ledger),
            Step::Delete { names, purpose } => self.delete(&names, purpose),
        }
    }

    fn store(&mut self, ledger: &Ledger) {
        if *ledger == self.ledger {
            return;
        }
        if ledger.begins_recreation_since(&self.ledger) {
            self.ensure(self.plane.allowed.recreate, "each recreation has a permission of its own");
            (self.plane.allowed.recreate, self.holds_data) = (false, false);
            self.given_up_below = self.next_id;
        }
        self.ledger = serde_json::from_str(&serde_json::to_string(ledger).unwrap()).unwrap();
    }

    fn create(&mut self, domains: Vec<String>, purpose: Purpose, mut ledger: Ledger) {
        self.history.push((self.now, self.step.clone()));
        self.hosts.note(purpose.describe().0);
        for (index, domain) in domains.into_iter().enumerate() {
            ledger.members.insert(self.next_id.to_string());
            self.store(&ledger);
            if index > 0 && self.restarts("a restart between two creates") {
                return;
            }
            let limit = self.desired() + usize::from(self.plane.was_initialised && self.size != Some(1));
            self.ensure(self.machines.len() < limit, "at most one Machine is added to the size");
            let never_boots = self.is_faulty && self.rng.u8(..16) == 0;
            let power =
                if never_boots { Power::NeverBoots } else { Power::BootsAt(self.now + self.rng.u32(1..4)) };
            self.hosts.add(self.next_id, power);
            let (created, revision) = (self.now, self.revision);
            let machine = Machine {
                created,
                revision,
                needs_remediation: false,
                healthy_at: created,
                gone_at: None,
                domain,
            };
            self.machines.insert(self.next_id, machine);
            self.next_id += 1;
        }
    }

    fn delete(&mut self, names: &[String], purpose: Purpose) {
        self.history.push((self.now, self.step.clone()));
        self.hosts.note(purpose.describe().0);
        for (index, name) in names.iter().enumerate() {
            if index > 0 && self.restarts("a restart between two deletes") {
                return;
            }
            let id = name.parse().unwrap();
            match self.size {
                Some(size) if self.holds_data => self.check_voter_is_spare(id, size),
                None if self.hosts.all[&id].has_node => {
                    self.ensure(self.healthy().any(|other| other != id), "another API server is left");
                }
                _ => {}
            }
            if purpose == Purpose::Rollout {
                self.ensure(self.machines.len() > self.desired(), "a rollout adds before it removes");
            }
            self.terminate(id);
        }
    }

    fn check_voter_is_spare(&mut self, id: usize, size: usize) {
        if !self.hosts.is_running(id) {
            return;
        }
        let stays =
            |other: &usize| *other != id && self.is_not_terminating(*other) && self.hosts.is_running(*other);
        let staying = self.voters().filter(stays).count();
        let (keeps_quorum, admits_a_join) = (staying > self.voters().count() / 2, staying + 1 >= size);
        if let Some(limit) = self.known_limitation(size).filter(|_| !(keeps_quorum && admits_a_join)) {
            return self.hosts.note(limit);
        }
        self.ensure(keeps_quorum, "a deletion leaves a quorum");
        self.ensure(admits_a_join, "a deletion leaves enough peers for a join");
        self.hosts.note("a running voter deleted");
    }

    /// The documented limitation: a state in which the Nodes look healthy although etcd is not.
    fn known_limitation(&self, size: usize) -> Option<&'static str> {
        // With a loopback endpoint, a host that is no member is never healthy.
        let has_healthy_outsider = self.healthy().any(|id| !self.hosts.is_running(id));
        let has_failed = |id: usize| self.machines.contains_key(&id) && !self.hosts.is_running(id);
        let is_kept_out = self.voters().count() < size || self.voters().any(has_failed);
        (size == 5 && self.plane.allowed.rollout && has_healthy_outsider && is_kept_out)
            .then_some("misled by Nodes that the user vouched for")
    }
}

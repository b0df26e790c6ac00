//! A model of hosts that run e2d and crit, advanced one minute at a time. It is independent of the planner.

use std::collections::BTreeMap;

const EVICTION_MINUTES: u32 = 5;
/// cloud-init runs `crit up` once, and it gives up after this long.
const CRIT_UP_MINUTES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    BootsAt(u32),
    NeverBoots,
    Up,
    Down,
}

#[derive(Debug)]
pub struct Host {
    pub power: Power,
    /// The host's control-plane Pods are failing. This does not affect etcd.
    pub is_sick: bool,
    pub has_node: bool,
    booted_at: u32,
    runs_etcd: bool,
}

#[derive(Debug)]
pub struct Cluster {
    /// For each voter, how many consecutive minutes it has been unreachable while the cluster had quorum.
    pub voters: BTreeMap<usize, u32>,
}

#[derive(Debug)]
pub struct Hosts {
    /// e2d's required cluster size. `None` means that etcd runs elsewhere and always works.
    size: Option<usize>,
    /// A host's first etcd endpoint is its own member.
    is_loopback: bool,
    pub all: BTreeMap<usize, Host>,
    /// Every etcd cluster that was ever formed, oldest first.
    pub clusters: Vec<Cluster>,
    /// The notable events that have happened at least once.
    pub events: Vec<&'static str>,
}

impl Hosts {
    pub fn new(size: Option<usize>, is_loopback: bool) -> Self {
        Self { size, is_loopback, all: BTreeMap::new(), clusters: Vec::new(), events: Vec::new() }
    }

    pub fn add(&mut self, id: usize, power: Power) {
        self.all.insert(id, Host { power, is_sick: false, has_node: false, booted_at: 0, runs_etcd: false });
    }

    pub fn note(&mut self, event: &'static str) {
        if !self.events.contains(&event) {
            self.events.push(event);
        }
    }

    pub fn is_running(&self, id: usize) -> bool {
        self.all.get(&id).is_some_and(|host| host.power == Power::Up && host.runs_etcd)
    }

    fn running(&self, cluster: &Cluster) -> usize {
        cluster.voters.keys().filter(|id| self.is_running(**id)).count()
    }

    /// The newest cluster that has a quorum.
    fn quorate(&self) -> Option<usize> {
        self.clusters.iter().rposition(|cluster| self.running(cluster) > cluster.voters.len() / 2)
    }

    pub fn is_serving(&self) -> bool {
        self.size.is_none() || self.quorate().is_some()
    }

    fn reaches_etcd(&self, id: usize) -> bool {
        self.is_serving() && (self.size.is_none() || !self.is_loopback || self.is_running(id))
    }

    pub fn is_healthy(&self, id: usize) -> bool {
        let host = &self.all[&id];
        host.has_node && host.power == Power::Up && !host.is_sick && self.reaches_etcd(id)
    }

    pub fn advance(&mut self, now: u32) {
        for host in self.all.values_mut() {
            match host.power {
                Power::BootsAt(time) if time <= now => (host.power, host.booted_at) = (Power::Up, now),
                Power::Down => host.runs_etcd = false,
                _ => {}
            }
        }
        if let Some(size) = self.size {
            self.evict(size);
            self.start_members(size, now);
        }
        let registers = |(id, host): &(&usize, &Host)| {
            let is_trying = host.power == Power::Up && now <= host.booted_at + CRIT_UP_MINUTES;
            !host.has_node && is_trying && now > host.booted_at && self.reaches_etcd(**id)
        };
        for id in self.all.iter().filter(registers).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.all.get_mut(&id).unwrap().has_node = true;
            if self.size.is_some() && !self.is_running(id) {
                self.note("a Node without a member");
            }
        }
    }

    fn evict(&mut self, size: usize) {
        let Some(cluster) = self.clusters.last() else { return };
        let can_evict = self.running(cluster) > size.max(cluster.voters.len()) / 2;
        let silence = |(id, minutes): (&usize, &u32)| {
            (*id, if can_evict && !self.is_running(*id) { minutes + 1 } else { 0 })
        };
        let voters: BTreeMap<_, _> =
            cluster.voters.iter().map(silence).filter(|(_, minutes)| *minutes <= EVICTION_MINUTES).collect();
        if voters.len() < cluster.voters.len() {
            self.note("an eviction");
        }
        *self.clusters.last_mut().unwrap() = Cluster { voters };
    }

    fn start_members(&mut self, size: usize, now: u32) {
        let idle = self.all.iter().filter(|(_, host)| host.power == Power::Up && !host.runs_etcd);
        let is_voter = |id: &usize| self.clusters.last().is_some_and(|last| last.voters.contains_key(id));
        let (returning, waiting): (Vec<_>, Vec<_>) = idle.map(|(id, _)| *id).partition(is_voter);
        if self.clusters.last().is_some_and(|cluster| cluster.voters.len() >= size) {
            self.run(&returning);
        }
        match self.quorate().filter(|_| size > 1) {
            Some(index) => waiting.into_iter().for_each(|id| self.join(index, id, size, now)),
            None => {
                for founders in waiting.chunks_exact(size) {
                    self.clusters.push(Cluster { voters: founders.iter().map(|id| (*id, 0)).collect() });
                    self.run(founders);
                }
            }
        }
    }

    fn join(&mut self, index: usize, id: usize, size: usize, now: u32) {
        let cluster = &self.clusters[index];
        if self.running(cluster) < cluster.voters.len() {
            self.note("a join refused for an unreachable member");
        } else if cluster.voters.len() + 1 < size {
            self.note("a join refused for too few peers");
        } else {
            self.clusters[index].voters.insert(id, 0);
            self.run(&[id]);
            if now > self.all[&id].booted_at + CRIT_UP_MINUTES && !self.all[&id].has_node {
                self.note("a member without a Node");
            }
        }
    }

    fn run(&mut self, ids: &[usize]) {
        for id in ids {
            self.all.get_mut(id).unwrap().runs_etcd = true;
        }
    }
}

/// Hosts that booted together and have run for ten minutes.
fn booted(size: usize, is_loopback: bool) -> Hosts {
    let mut hosts = Hosts::new(Some(size), is_loopback);
    (0..size).for_each(|id| hosts.add(id, Power::BootsAt(0)));
    (0..10).for_each(|now| hosts.advance(now));
    hosts
}

#[test]
fn new_hosts_form_a_second_cluster_next_to_a_broken_cluster_or_a_single_member() {
    for size in [1, 3, 5] {
        let mut hosts = booted(size, true);
        hosts.all.retain(|id, _| *id == 0);
        (10..10 + size).for_each(|id| hosts.add(id, Power::BootsAt(10)));
        hosts.advance(10);
        assert_eq!(hosts.clusters.len(), 2);
    }
}

#[test]
fn a_node_proves_membership_only_with_a_loopback_endpoint() {
    for is_loopback in [true, false] {
        let mut hosts = booted(3, is_loopback);
        hosts.all.remove(&0);
        hosts.add(3, Power::BootsAt(10));
        (10..15).for_each(|now| hosts.advance(now));
        assert_eq!((hosts.is_running(3), hosts.is_healthy(3)), (false, !is_loopback));
        hosts.advance(15);
        assert!(hosts.is_running(3) && hosts.is_healthy(3));
    }
}

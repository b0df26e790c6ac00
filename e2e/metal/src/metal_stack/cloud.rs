//! The simulator's state, and the changes that happen as time passes.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::catalog;
use super::history::{HistoryEntry, Transition};
use super::model::{BOOT_EVENTS, Boot, Firewall, Ip, Machine, Network, RESTART_EVENT, Settings};

/// The prefix of the tag with which the server ties an IP to a machine.
pub(super) const MACHINE_TAG: &str = "machine.metal-stack.io/id=";

pub(super) struct Cloud {
    pub settings: Settings,
    pub machines: Vec<Machine>,
    pub networks: Vec<Network>,
    pub ips: Vec<Ip>,
    pub images: Vec<String>,
    pub history: Vec<HistoryEntry>,
    /// The last host number that was issued in each prefix. It only increases, so that no address is reused
    /// within a test.
    last_host: HashMap<String, u32>,
}

impl Cloud {
    pub fn new(settings: Settings) -> Self {
        let sizes = catalog::SIZES.into_iter().flat_map(|size| std::iter::repeat_n(size, settings.machines));
        let machines = sizes.map(|size| Machine {
            id: new_id(),
            size,
            log: vec![(BOOT_EVENTS[0], Timestamp::now())],
            firewall: None,
            freed: None,
            is_in_crash_loop: false,
        });
        Self {
            machines: machines.collect(),
            networks: catalog::networks(),
            ips: Vec::new(),
            images: catalog::IMAGES.map(String::from).to_vec(),
            history: Vec::new(),
            last_host: HashMap::new(),
            settings,
        }
    }

    pub fn advance(&mut self) {
        for machine in &mut self.machines {
            let Some(firewall) = &mut machine.firewall else { continue };
            let furthest = match firewall.boot {
                Boot::Stuck => 1,
                Boot::CrashLoop => 2,
                Boot::Normal => 3,
            };
            let age = firewall.allocated.elapsed();
            let reached =
                (1..=furthest).take_while(|stage| age >= self.settings.boot_time * *stage / 3).count();
            while firewall.stage < reached {
                firewall.stage += 1;
                machine.log.push((firewall.last_event(), Timestamp::now()));
                if firewall.has_phoned_home() {
                    machine.is_in_crash_loop = false;
                    self.history.push(history_entry(Transition::PhonedHome, firewall));
                }
            }
            let is_in_kernel = machine.log.last().is_some_and(|(event, _)| *event == BOOT_EVENTS[2]);
            if firewall.boot == Boot::CrashLoop && is_in_kernel {
                machine.is_in_crash_loop = true;
                machine.log.push((RESTART_EVENT, Timestamp::now()));
            }
        }
        self.ips.retain_mut(|ip| {
            if ip.released_at.take_if(|since| since.elapsed() >= self.settings.release_time).is_none() {
                return true;
            }
            ip.tags.retain(|tag| !tag.starts_with(MACHINE_TAG));
            ip.is_static
        });
    }

    pub fn firewalls(&self) -> impl Iterator<Item = &Firewall> {
        self.machines.iter().filter_map(|machine| machine.firewall.as_ref())
    }

    /// The indexes in `machines` of the machines that could be allocated now.
    pub fn spare_machines(&self, partition: &str, size: &str) -> Vec<usize> {
        let is_spare = |machine: &Machine| {
            let is_reclaimed =
                machine.freed.is_none_or(|since| since.elapsed() >= self.settings.reclaim_time);
            partition == catalog::PARTITION
                && machine.size == size
                && machine.firewall.is_none()
                && is_reclaimed
        };
        (0..self.machines.len()).filter(|index| is_spare(&self.machines[*index])).collect()
    }

    pub fn network(&self, id: &str) -> Option<&Network> {
        self.networks.iter().find(|network| network.id == id)
    }

    /// Allocates an ephemeral IP without tags.
    pub fn acquire_ip(&mut self, network: &str, prefix: &str, project: &str) -> Option<&mut Ip> {
        let (base, host_bits) = parse_prefix(prefix)?;
        let host = self.last_host.entry(prefix.to_owned()).or_default();
        *host = host.checked_add(1).filter(|next| next.ilog2() < host_bits)?;
        let address: IpAddr = match base {
            IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits() + *host).into(),
            IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits() + u128::from(*host)).into(),
        };
        self.ips.push(Ip {
            address: address.to_string(),
            network: network.to_owned(),
            project: project.to_owned(),
            is_static: false,
            name: String::new(),
            description: String::new(),
            tags: Vec::new(),
            released_at: None,
        });
        self.ips.last_mut()
    }
}

pub(super) fn history_entry(transition: Transition, firewall: &Firewall) -> HistoryEntry {
    HistoryEntry {
        transition,
        machine: firewall.id.clone(),
        name: firewall.name.clone(),
        tags: firewall.tags.clone(),
    }
}

/// The address of a valid prefix, and the number of its host bits.
pub(super) fn parse_prefix(prefix: &str) -> Option<(IpAddr, u32)> {
    let prefix: IpNet = prefix.parse().ok()?;
    Some((prefix.addr(), (prefix.max_prefix_len() - prefix.prefix_len()).into()))
}

pub(super) fn new_id() -> String {
    Uuid::from_u128(fastrand::u128(..)).to_string()
}

//! Lets a test read and change the simulator's state directly. These calls are not logged as requests.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Simulator;
use super::api::{Reply, firewalls, networks};
use super::history::History;
use super::model::{BOOT_EVENTS, Firewall, Ip, Network, RESTART_EVENT, Settings};

impl Simulator {
    /// Changes the settings from now on.
    pub fn set(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.shared.cloud().settings);
    }

    /// The firewalls with a tag, oldest first. This includes firewalls that searches do not show yet.
    pub fn firewalls(&self, tag: &str) -> Vec<Firewall> {
        let mut all: Vec<_> = self.shared.cloud().firewalls().cloned().collect();
        all.retain(|firewall| firewall.tags.iter().any(|its| its == tag));
        all.sort_by_key(|firewall| firewall.allocated);
        all
    }

    /// What has happened to the firewalls with a tag.
    pub fn history(&self, tag: &str) -> History {
        let mut entries = self.shared.cloud().history.clone();
        entries.retain(|entry| entry.tags.iter().any(|its| its == tag));
        History(entries)
    }

    /// Every network.
    pub fn networks(&self) -> Vec<Network> {
        self.shared.cloud().networks.clone()
    }

    /// Every allocated IP.
    pub fn ips(&self) -> Vec<Ip> {
        self.shared.cloud().ips.clone()
    }

    /// The IP with this address, if it is allocated.
    pub fn ip(&self, address: &str) -> Option<Ip> {
        self.shared.cloud().ips.iter().find(|ip| ip.address == address).cloned()
    }

    /// Publishes an image, which is for firewalls if its ID starts with `firewall`.
    pub fn add_image(&self, id: &str) {
        self.shared.cloud().images.push(id.to_owned());
    }

    /// Takes an image out of the catalogue.
    pub fn remove_image(&self, id: &str) {
        self.shared.cloud().images.retain(|image| image != id);
    }

    /// Allocates a firewall as the API would for this request body.
    pub fn add_firewall(&self, order: &Value) -> Result<Firewall> {
        let id = id_in(firewalls::allocate(&mut self.shared.cloud(), order))?;
        self.edit_firewall(&id, |firewall| firewall.clone())
    }

    /// Allocates a private network as the API would for this request body.
    pub fn add_network(&self, order: &Value) -> Result<Network> {
        let id = id_in(networks::allocate(&mut self.shared.cloud(), order))?;
        self.edit_network(&id, |network| network.clone())
    }

    /// Allocates an ephemeral IP, and returns its address. [`Self::edit_ip`] can make it static.
    pub fn add_ip(&self, project: &str, network: &str, tags: &[&str]) -> Result<String> {
        let prefix = self.edit_network(network, |network| network.prefixes.last().cloned())?;
        let mut cloud = self.shared.cloud();
        let ip = prefix.and_then(|prefix| cloud.acquire_ip(network, &prefix, project));
        let ip = ip.with_context(|| format!("{network} has no IP left"))?;
        ip.tags = tags.iter().map(ToString::to_string).collect();
        Ok(ip.address.clone())
    }

    /// Changes the firewall on a machine.
    pub fn edit_firewall<T>(&self, id: &str, edit: impl FnOnce(&mut Firewall) -> T) -> Result<T> {
        let mut cloud = self.shared.cloud();
        let machine = cloud.machines.iter_mut().find(|machine| machine.id == id);
        let firewall = machine.and_then(|machine| machine.firewall.as_mut());
        firewall.map(edit).with_context(|| format!("machine {id} is not a firewall"))
    }

    /// Changes a network.
    pub fn edit_network<T>(&self, id: &str, edit: impl FnOnce(&mut Network) -> T) -> Result<T> {
        let mut cloud = self.shared.cloud();
        let network = cloud.networks.iter_mut().find(|network| network.id == id);
        network.map(edit).with_context(|| format!("there is no network {id}"))
    }

    /// Changes an IP.
    pub fn edit_ip<T>(&self, address: &str, edit: impl FnOnce(&mut Ip) -> T) -> Result<T> {
        let mut cloud = self.shared.cloud();
        let ip = cloud.ips.iter_mut().find(|ip| ip.address == address);
        ip.map(edit).with_context(|| format!("there is no IP {address}"))
    }

    /// Restarts every spare machine unexpectedly. Each then has `crash_loop` set while it waits in the pool.
    pub fn restart_spare_machines(&self) {
        for machine in self.shared.cloud().machines.iter_mut().filter(|machine| machine.firewall.is_none()) {
            machine.is_in_crash_loop = true;
            machine.log.extend([RESTART_EVENT, BOOT_EVENTS[0]].map(|event| (event, Timestamp::now())));
        }
    }

    /// Frees a machine, as an operator would.
    pub fn free_machine(&self, id: &str) -> Result<()> {
        id_in(firewalls::free(&mut self.shared.cloud(), id)).map(drop)
    }

    /// Frees a private network, as an operator would.
    pub fn free_network(&self, id: &str) -> Result<()> {
        id_in(networks::free(&mut self.shared.cloud(), id)).map(drop)
    }
}

fn id_in(reply: Result<Reply, Reply>) -> Result<String> {
    let reply = reply.map_err(|refusal| anyhow!("the simulator refuses: {}", refusal.body))?;
    Ok(reply.body["id"].as_str().unwrap_or_default().to_owned())
}

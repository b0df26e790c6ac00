//! What others have made in metal-stack and on the seed before the controller looks.

use anyhow::Result;
use serde_json::{Value, json};

use super::kinds::FIREWALL_DEPLOYMENT;
use super::{
    CLUSTER_LABEL, Gardener, KUBECONFIG_PATH, NEIGHBOUR_UID, UID, cluster_tag, egress_tag, service_tag,
};
use crate::harness::{Handle, merge};
use crate::metal_stack::catalog::{IMAGE, INTERNET, PARTITION, PROJECT, SIZE};
use crate::metal_stack::{Boot, Firewall, Network};

impl Gardener {
    /// A private network in the project, with the label of the shoot with this UID, or of none.
    pub fn add_network(&self, uid: Option<&str>) -> Result<Network> {
        let labels: Value = uid.into_iter().map(|uid| (CLUSTER_LABEL, uid)).collect();
        self.metal.add_network(&json!({"projectid": PROJECT, "partitionid": PARTITION, "labels": labels}))
    }

    /// The shoot's node network, as a controller allocates it.
    pub fn add_node_network(&self) -> Result<Network> {
        let network = self.add_network(Some(UID))?;
        self.metal.edit_network(&network.id, |network| network.description = UID.into())?;
        Ok(network)
    }

    /// A firewall that boots, as the default shoot would have it. `changes` apply to the request for it.
    pub fn add_firewall(&self, uid: &str, network: &Network, changes: Value) -> Result<Firewall> {
        let name = format!("{}-firewall-{:05x}", self.namespace, fastrand::u32(..1 << 20));
        let mut order = json!({
            "name": name,
            "hostname": name,
            "projectid": PROJECT,
            "partitionid": PARTITION,
            "sizeid": SIZE,
            "imageid": IMAGE,
            "networks": [{"networkid": network.id}, {"networkid": INTERNET}],
            "tags": [cluster_tag(uid)],
            // Replies echo it, so that a logged one is caught as a leak.
            "user_data": KUBECONFIG_PATH,
        });
        merge(&mut order, changes);
        let firewall = self.metal.add_firewall(&order)?;
        self.boot(&firewall)?;
        Ok(firewall)
    }

    /// Lets a firewall that is stuck or in a crash loop boot to the end.
    pub fn boot(&self, firewall: &Firewall) -> Result<()> {
        self.metal.edit_firewall(&firewall.id, |firewall| firewall.boot = Boot::Normal)
    }

    /// A static IP of the project, with a name and a description. Returns its address.
    pub fn add_static_ip(&self, network: &str, tags: &[&str]) -> Result<String> {
        let address = self.metal.add_ip(PROJECT, network, tags)?;
        self.metal.edit_ip(&address, |ip| {
            (ip.is_static, ip.name, ip.description) = (true, "reserved".into(), "known to partners".into());
        })?;
        Ok(address)
    }

    /// The FirewallDeployment that upstream's Worker controller makes.
    pub async fn add_firewall_deployment(&self) -> Result<Handle> {
        let firewall = json!({"size": SIZE, "image": IMAGE, "networks": [INTERNET], "partition": PARTITION, "project": PROJECT});
        let manifest = json!({
            "apiVersion": FIREWALL_DEPLOYMENT.api_version,
            "kind": FIREWALL_DEPLOYMENT.kind,
            "metadata": {"name": "shoot-firewall"},
            "spec": {"autoUpdate": {"machineImage": true}, "template": {"spec": firewall}},
        });
        self.api.create(manifest).await
    }

    pub(super) fn add_neighbour(&self) -> Result<()> {
        let network = self.add_network(Some(NEIGHBOUR_UID))?;
        let firewall = self.add_firewall(NEIGHBOUR_UID, &network, json!({}))?;
        self.add_static_ip(INTERNET, &[&egress_tag(NEIGHBOUR_UID)])?;
        self.metal.add_ip(PROJECT, INTERNET, &[&service_tag(NEIGHBOUR_UID, "web")])?;
        self.metal.add_ip(PROJECT, INTERNET, &[])?;
        let ips = self.metal.ips().into_iter().map(|ip| ip.address);
        let networks = self.metal.networks().into_iter().map(|network| network.id);
        ips.chain(networks).chain([firewall.id]).for_each(|id| self.metal.protect(&id));
        Ok(())
    }
}

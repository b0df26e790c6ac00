//! Resolves a network to what a NIC needs to join it.

use percent_encoding::percent_decode_str;

use super::finder::NETWORK;
use super::tree::Entry;
use super::{Datacenter, only};
use crate::vcenter::properties::{object_spec, property_spec, traversal};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result, Session};

const PORT_GROUP: &str = "DistributedVirtualPortgroup";
const NSX_IDS: &[&str] = &["config.segmentId", "config.logicalSwitchUuid"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Standard { name: String },
    Distributed { switch_uuid: String, port_group_key: String },
    Opaque { id: String, kind: String },
}

impl Network {
    /// The network that a NIC is on. Returns `None` for a kind of backing that a clone never gets.
    pub(in crate::vcenter) fn of_nic(nic: &Element) -> Option<Self> {
        let backing = nic.at("backing")?;
        Some(if let Some(port) = backing.at("port") {
            Self::Distributed {
                switch_uuid: port.get("switchUuid")?,
                port_group_key: port.get("portgroupKey")?,
            }
        } else if let Some(id) = backing.get("opaqueNetworkId") {
            Self::Opaque { id, kind: backing.get("opaqueNetworkType")? }
        } else {
            Self::Standard { name: backing.get("deviceName")? }
        })
    }

    /// vCenter escapes a slash or a per cent sign in the names of its inventory, but not everywhere else.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Standard { name }, Self::Standard { name: other }) => {
                percent_decode_str(name).eq(percent_decode_str(other))
            }
            _ => self == other,
        }
    }
}

impl Session {
    /// `name` may also be an NSX segment ID or a logical switch UUID.
    pub async fn network(&self, datacenter: &Datacenter, name: &str) -> Result<Network> {
        let lookup = async { self.backing(&self.find_network(datacenter, name).await?, name).await };
        self.cache.get(&[&datacenter.cache_key(), name], lookup).await
    }

    /// Like [`network`](Self::network), but returns the object instead of what a NIC needs.
    pub async fn network_object(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        let lookup = async {
            let network = self.find_network(datacenter, name).await?;
            self.backing(&network, name).await.map(|_| network)
        };
        self.cache.get(&["network", &datacenter.cache_key(), name], lookup).await
    }

    pub(super) async fn find_network(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        match self.find(datacenter, &NETWORK, &datacenter.networks, name).await {
            Err(Error::NotFound { .. }) => {}
            found => return found,
        }
        // An NSX segment can have a port group in each of several datacenters.
        let mut groups = self.nsx_port_groups(&datacenter.networks, name).await?;
        if groups.is_empty() {
            groups = self.nsx_port_groups(&self.root().await?, name).await?;
        }
        Ok(only(&NETWORK, name, self.prefer_zone(datacenter, groups).await?)?.moref)
    }

    /// The port groups below `folder` that have this segment ID or logical switch UUID.
    async fn nsx_port_groups(&self, folder: &Entry, id: &str) -> Result<Vec<Entry>> {
        let traversals = [
            traversal("children", "Folder", "childEntity", &["children", "networks"]),
            traversal("networks", "Datacenter", "networkFolder", &["children"]),
        ];
        let groups = match self
            .retrieve(vec![property_spec(PORT_GROUP, NSX_IDS), object_spec(&folder.moref, traversals)])
            .await
        {
            // These properties came with vSphere 7.
            Err(error) if error.is_fault("InvalidProperty") => Vec::new(),
            groups => groups?,
        };
        let has_id = |group: &Element| NSX_IDS.iter().any(|path| group.text_at(path) == Some(id));
        let matches = groups.into_iter().filter(|group| group.properties.as_ref().is_ok_and(has_id));
        Ok(matches.map(|group| Entry { moref: group.moref, path: format!("{}/...", folder.path) }).collect())
    }

    async fn backing(&self, network: &MoRef, name: &str) -> Result<Network> {
        Ok(match network.kind.as_str() {
            PORT_GROUP => {
                let group = self.properties(network, &["key", "config.distributedVirtualSwitch"]).await?;
                let switch = group.ref_at("config.distributedVirtualSwitch").ok_or_else(|| {
                    Error::Invalid(format!(
                        "the account may not read the switch of the port group {}",
                        network.id
                    ))
                })?;
                let switch_uuid = self.properties(&switch, &["uuid"]).await?.require("uuid")?;
                Network::Distributed { switch_uuid, port_group_key: group.require("key")? }
            }
            "OpaqueNetwork" => {
                let network = self.properties(network, &["summary"]).await?;
                let id = network.require("summary/opaqueNetworkId")?;
                Network::Opaque { id, kind: network.require("summary/opaqueNetworkType")? }
            }
            "Network" => {
                Network::Standard { name: self.properties(network, &["name"]).await?.require("name")? }
            }
            _ => return Err(Error::Invalid(format!("{name:?} is a switch; name one of its port groups"))),
        })
    }
}

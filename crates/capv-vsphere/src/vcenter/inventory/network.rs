//! Resolves a network to what a NIC needs to join it.

use super::Datacenter;
use super::tree::{Found, Kind, only};
use crate::vcenter::properties::{start_at, step, wanted};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result, Session};

const PORT_GROUP: &str = "DistributedVirtualPortgroup";
const NETWORK: Kind = Kind { noun: "network", types: &["Network", "OpaqueNetwork", PORT_GROUP] };
const NSX_IDS: &[&str] = &["config.segmentId", "config.logicalSwitchUuid"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Standard { name: String },
    Distributed { switch_uuid: String, port_group_key: String },
    Opaque { id: String, kind: String },
}

impl Session {
    /// `name` may also be an NSX segment id or a logical switch UUID.
    pub async fn network(&self, datacenter: &Datacenter, name: &str) -> Result<Network> {
        let lookup = async {
            let network = match self.search(&datacenter.networks, &NETWORK, name).await {
                Err(Error::NotFound { .. }) => self.nsx_port_group(datacenter, name).await?,
                found => found?,
            };
            self.backing(&network).await
        };
        self.memo.get(&[&datacenter.moref.id, name], lookup).await
    }

    async fn nsx_port_group(&self, datacenter: &Datacenter, id: &str) -> Result<MoRef> {
        let children = step("children", "Folder", "childEntity", &["children"]);
        let search = vec![wanted(PORT_GROUP, NSX_IDS), start_at(&datacenter.networks.moref, [children])];
        let groups = match self.retrieve(search).await {
            // These properties came with vSphere 7.
            Err(error) if error.is_fault("InvalidProperty") => Vec::new(),
            groups => groups?,
        };
        let has_id = |group: &Element| NSX_IDS.iter().any(|path| group.text_at(path) == Some(id));
        let matches = (groups.into_iter())
            .filter(|group| group.properties.as_ref().is_ok_and(has_id))
            .map(|group| Found { moref: group.moref, path: datacenter.networks.path.clone() });
        Ok(only(&NETWORK, id, matches.collect())?.moref)
    }

    async fn backing(&self, network: &MoRef) -> Result<Network> {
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
            _ => Network::Standard { name: self.properties(network, &["name"]).await?.require("name")? },
        })
    }
}

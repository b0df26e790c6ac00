//! Resolves a network to what a NIC needs to join it.

use super::tree::{Found, Kind, Tree, glob, only};
use super::{Datacenter, is_plain_path};
use crate::vcenter::properties::{start_at, step, wanted};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result, Session};

const PORT_GROUP: &str = "DistributedVirtualPortgroup";
const NETWORK: Kind = Kind { noun: "network", types: &["Network", "OpaqueNetwork", PORT_GROUP] };
const SWITCH: Kind =
    Kind { noun: "switch", types: &["DistributedVirtualSwitch", "VmwareDistributedVirtualSwitch"] };
const NSX_IDS: &[&str] = &["config.segmentId", "config.logicalSwitchUuid"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Standard { name: String },
    Distributed { switch_uuid: String, port_group_key: String },
    Opaque { id: String, kind: String },
}

impl Session {
    /// `name` may also lead through a switch, or be an NSX segment id or a logical switch UUID.
    pub async fn network(&self, datacenter: &Datacenter, name: &str) -> Result<Network> {
        let lookup = async {
            let network = match self.named_network(datacenter, name).await {
                Err(Error::NotFound { .. }) => self.nsx_port_group(datacenter, name).await?,
                found => found?,
            };
            self.backing(&network).await
        };
        self.memo.get(&[&datacenter.moref.id, name], lookup).await
    }

    /// It always lists, since two switches can each have a port group of one name, and so of one path.
    async fn named_network(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        let tree = self.tree(&self.network_folder(datacenter, name).await?).await?;
        match self.search_listing(&tree, &NETWORK, name).await {
            Err(missing @ Error::NotFound { .. }) => match self.port_groups_on_switch(&tree, name).await? {
                groups if !groups.is_empty() => Ok(only(&NETWORK, name, groups)?.moref),
                // A path can also lead through a compute cluster.
                _ if is_plain_path(name) => self
                    .at_path(name)
                    .await?
                    .filter(|found| NETWORK.types.contains(&&*found.kind))
                    .ok_or(missing),
                _ => Err(missing),
            },
            found => found,
        }
    }

    /// The datacenter's, unless `name` is a path into another's.
    async fn network_folder(&self, datacenter: &Datacenter, name: &str) -> Result<Found> {
        let other = name.split_once("/network/").map(|(start, _)| format!("{start}/network"));
        let found = match other.filter(|path| is_plain_path(path) && *path != datacenter.networks.path) {
            Some(path) => self.at_path(&path).await?.map(|moref| Found { moref, path }),
            None => None,
        };
        Ok(found.unwrap_or_else(|| datacenter.networks.clone()))
    }

    /// Those that `path` names, if all but its last part names a switch.
    async fn port_groups_on_switch(&self, tree: &Tree, path: &str) -> Result<Vec<Found>> {
        let Some((switch, name)) = path.trim_end_matches('/').rsplit_once('/') else { return Ok(Vec::new()) };
        let switch = match tree.find(&SWITCH, switch) {
            Err(Error::NotFound { .. }) => return Ok(Vec::new()),
            switch => switch?,
        };
        let properties = self.properties(&switch.moref, &["portgroup"]).await?;
        let groups = properties.items("portgroup").iter().filter_map(Element::as_ref_to);
        let named = groups.filter_map(|moref| {
            let own = tree.nodes.get(&moref).map(|node| &node.name).filter(|own| glob(name, own))?;
            Some(Found { path: format!("{}/{own}", switch.path), moref })
        });
        Ok(named.collect())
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

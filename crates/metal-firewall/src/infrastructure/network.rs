//! Finds, allocates and frees the node network.

use ipnet::IpNet;
use keelson_core::cloud::{self, CloudAttempt};
use keelson_core::{
    Change, CreatePermit, Creator, DestroyPermit, Destroyer, Ensured, Failure, Locator, Observation,
    Ownership, Result,
};
use kube::ResourceExt;

use super::cidr;
use super::failure::{comma_list, with_code};
use super::inventory::{self, Allocated, Inventory};
use super::shoot::Shoot;
use crate::api::Infrastructure;
use crate::gardener::{Pass, code};
use crate::metal::{self, Network, NewNetwork, if_found};

const FIND: &str = "find the node network";
/// The target of an intent to allocate the node network. The target of a firewall's intent is the firewall's
/// name.
pub const TARGET: &str = "network";

/// Locates the network that was allocated for a shoot's nodes, and any duplicate of it.
pub struct NodeNetwork<'a> {
    shoot: &'a Shoot<'a>,
    /// The node CIDR, if it is known.
    cidr: Option<IpNet>,
    recorded: Vec<String>,
    is_deleting: bool,
    /// The networks from the last search that have the shoot's label or CIDR, but were not allocated for its
    /// nodes.
    pub others: Vec<Network>,
}

impl<'a> NodeNetwork<'a> {
    pub fn new(pass: &Pass, shoot: &'a Shoot<'a>) -> Self {
        let inventory = Inventory::of(pass.object());
        let known = inventory.nodes().or_else(|| cidr::parse(pass.status().nodes_cidr.as_deref()?));
        let given = shoot.cluster.node_cidr().and_then(cidr::parse);
        let is_deleting = pass.is_deleting();
        let cidr = if is_deleting { known.or(given) } else { given.or(known) };
        Self { shoot, cidr, recorded: inventory.resources.networks, is_deleting, others: Vec::new() }
    }

    fn holds_nodes(&self, network: &Network) -> bool {
        self.cidr.is_some_and(|cidr| cidr::is_among(cidr, &network.prefixes))
    }

    /// This controller and the Go controller both set the description of a node network to the shoot's UID.
    fn was_allocated_for_nodes(&self, network: &Network) -> bool {
        self.recorded.contains(&network.id) || network.description == self.shoot.owner.uid && !network.shared
    }

    /// The label alone does not prove ownership. Users also put it on networks that a shoot only attaches to.
    fn is_ours(&self, network: &Network) -> bool {
        let owner = &self.shoot.owner;
        let is_adoptable = self.cidr.is_none() && !self.is_deleting && network.partition == owner.partition;
        owner.has_labelled(network)
            && (self.was_allocated_for_nodes(network)
                || self.holds_nodes(network) && network.description == owner.uid
                || !network.shared && (self.holds_nodes(network) || is_adoptable))
    }
}

impl Locator<Infrastructure> for NodeNetwork<'_> {
    type Resource = Network;

    const ALWAYS_SEARCHES: bool = true;

    fn id(network: &Network) -> String {
        network.id.clone()
    }

    fn recorded_ids(&self, _: &Pass) -> Result<Vec<String>> {
        Ok(self.recorded.clone())
    }

    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<Network>> {
        Ok(if_found(self.shoot.metal.network(id).await).attempt(format!("read network {id}"))?)
    }

    async fn search(&mut self, _: &mut Pass) -> Result<Vec<Network>> {
        let Shoot { metal, owner, .. } = self.shoot;
        let mut found = metal.networks_labelled(&owner.project, owner.label()).await.attempt(FIND)?;
        if let Some(cidr) = self.cidr.filter(|_| !found.iter().any(|network| self.holds_nodes(network))) {
            found.extend(metal.networks_with_prefix(&owner.project, &cidr.to_string()).await.attempt(FIND)?);
        }
        found.sort_by(|a, b| a.id.cmp(&b.id));
        let (ours, others) = found.into_iter().partition(|network| self.is_ours(network));
        self.others = others;
        Ok(ours)
    }

    async fn check_ownership(&mut self, _: &mut Pass, network: &Network) -> Result<Ownership> {
        if self.is_ours(network) {
            return Ok(Ownership::Ours);
        }
        let cause = format!("network {} does not have this shoot's project and label", network.id);
        Ok(Ownership::Foreign(Failure::new(FIND, cause)))
    }

    fn record(&self, ours: &[Network], object: &mut Infrastructure) {
        // If several networks could be adopted, record none of them until the user has chosen.
        let is_certain = |network: &&Network| {
            ours.len() == 1 || self.holds_nodes(network) || self.was_allocated_for_nodes(network)
        };
        Inventory::edit(object, |inventory| {
            inventory.resources.networks = ours.iter().filter(is_certain).map(Self::id).collect();
            if !ours.is_empty() || self.others.iter().any(|network| self.holds_nodes(network)) {
                inventory.account_for(Allocated::Network);
            }
        });
    }

    /// A firewall cannot exist without the node network, so this second search covers both.
    fn needs_second_search(&self, pass: &Pass, _: &Observation<Network>) -> bool {
        [Allocated::Network, Allocated::Firewall]
            .into_iter()
            .any(|it| inventory::is_unaccounted(pass.object(), it))
    }

    fn record_absence(&self, object: &mut Infrastructure) {
        Inventory::edit(object, |inventory| {
            inventory.account_for(Allocated::Network);
            inventory.account_for(Allocated::Firewall);
        });
    }

    fn covers_intent(&self, target: &str) -> bool {
        target == TARGET
    }
}

impl Creator<Infrastructure> for NodeNetwork<'_> {
    /// The network's name.
    type Request = String;
    type Reply = Network;
    type Error = metal::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<String> {
        Ok(self.shoot.cluster.shoot_name().map_or_else(|| pass.object().name_any(), String::from))
    }

    fn target(&self, _: &String) -> String {
        TARGET.into()
    }

    fn describe(&self, name: &String) -> Change {
        let detail = format!("{name} in partition {}, for the nodes", self.shoot.owner.partition);
        Change::create("network", detail, "the shoot has none").named(name)
    }

    async fn create(&self, permit: CreatePermit<'_>, name: &String) -> Result<Network, metal::Error> {
        let Shoot { metal, owner, .. } = self.shoot;
        let request = NewNetwork {
            name,
            description: &owner.uid,
            project: &owner.project,
            partition: &owner.partition,
            label: owner.label(),
        };
        metal.allocate_network(permit, &request).await
    }

    fn is_refusal(error: &metal::Error) -> bool {
        error.changed_nothing()
    }

    fn record_reply(&self, network: &Network, object: &mut Infrastructure) {
        Inventory::edit(object, |inventory| {
            inventory.resources.networks = vec![network.id.clone()];
            inventory.resources.nodes_cidr = cidr::primary(&network.prefixes).map(|cidr| cidr.to_string());
        });
    }

    fn explain(&self, _: &mut Pass, _: &String, error: &metal::Error) -> Failure {
        cloud::failure("allocate the node network", error)
    }
}

impl Destroyer<Infrastructure> for NodeNetwork<'_> {
    type Accepted = ();

    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        !inventory::has_nothing(pass.object())
    }

    fn describe_destroy(&self, network: &Network) -> Change {
        let detail = format!("{} ({})", network.id, comma_list(&network.prefixes));
        Change::destroy("network", detail, "the shoot is being deleted").with_id(&network.id)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, network: &Network) -> Result<()> {
        let freed = self.shoot.metal.free_network(permit, &network.id).await;
        Ok(freed.attempt(format!("free network {}", network.id))?)
    }
}

/// Finds or allocates the node network. Its CIDR has been stored when this function returns.
pub async fn ensure(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<IpNet> {
    let given = shoot.cluster.node_cidr();
    if let Some(given) = given.filter(|given| cidr::parse(given).is_none()) {
        let cause = format!("the shoot's spec.networking.nodes {given:?} is not a CIDR");
        return Err(with_code(code::CONFIGURATION, FIND, cause).into());
    }
    let mut locator = NodeNetwork::new(pass, shoot);
    let cidr = if let Some(cidr) = locator.cidr {
        let ours = pass.observe(&mut locator).await?.ours;
        // The nodes have addresses from this network, so a new network could not replace it.
        if given.is_none() && !ours.iter().any(|network| locator.holds_nodes(network)) {
            let cause = format!("the node network disappeared: none with this shoot's label holds {cidr}");
            return Err(Failure::new(FIND, cause).into());
        }
        for Network { id, .. } in ours.iter().filter(|network| !locator.holds_nodes(network)) {
            let text = format!("Network {id} was allocated for the nodes too, and is freed with the shoot");
            pass.emit_warning("DuplicateNetwork", text);
        }
        cidr
    } else {
        let network = find_or_allocate(pass, &mut locator).await?;
        cidr::primary(&network.prefixes)
            .ok_or_else(|| Failure::new(FIND, format!("network {} has no prefix", network.id)))?
    };
    pass.save("record the node CIDR", |object| {
        Inventory::edit(object, |inventory| inventory.resources.nodes_cidr = Some(cidr.to_string()));
    })
    .await?;
    if pass.status().nodes_cidr.as_deref().and_then(cidr::parse) != Some(cidr) {
        pass.status_mut().nodes_cidr = Some(cidr.to_string());
        pass.save_status().await?;
    }
    Ok(cidr)
}

async fn find_or_allocate(pass: &mut Pass, locator: &mut NodeNetwork<'_>) -> Result<Network> {
    let cause = match pass.ensure(locator).await? {
        Ensured::Found { resource, duplicates } if duplicates.is_empty() => return Ok(resource),
        Ensured::Created(network) => {
            // The reply's ID is recorded and can be read immediately, so the intent is no longer needed.
            pass.clear_intent().await?;
            return Ok(network);
        }
        Ensured::Found { resource, duplicates } => {
            let ids = comma_list([&resource].into_iter().chain(&duplicates).map(|network| &network.id));
            format!("several networks have this shoot's label: {ids}; free those that are not in use")
        }
        Ensured::Gone => "it was freed before it was used, and the next attempt allocates another".into(),
    };
    Err(Failure::new(FIND, cause).into())
}

/// The ID of the project's network that holds the CIDR, whoever allocated it. Fails unless there is exactly
/// one.
pub async fn id_by_cidr(shoot: &Shoot<'_>, cidr: IpNet) -> Result<String, Failure> {
    let project = &shoot.owner.project;
    let found = shoot.metal.networks_with_prefix(project, &cidr.to_string()).await.attempt(FIND)?;
    let cause = match found.as_slice() {
        [only] => return Ok(only.id.clone()),
        [] => format!("no network of project {project} holds {cidr}"),
        several => {
            format!("several networks hold {cidr}: {}", comma_list(several.iter().map(|network| &network.id)))
        }
    };
    Err(with_code(code::RETRYABLE_CONFIGURATION, FIND, cause))
}

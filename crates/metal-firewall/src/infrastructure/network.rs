//! The node network.

use keelson_core::{Change, Failure, Permit, Result};
use kube::ResourceExt;

use super::allocation::{self, NETWORK};
use super::cidr::Cidr;
use super::failure::{MetalStep, coded, listed};
use super::shoot::Shoot;
use crate::gardener::{Pass, code};
use crate::metal::{Network, NewNetwork};

const FIND: &str = "find the node network";

/// Finds or allocates it. Its CIDR is stored when this returns.
pub async fn ensure(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<Cidr> {
    let cidr = match shoot.cluster.node_cidr() {
        Some(given) => Cidr::parse(given).ok_or_else(|| {
            coded(
                code::CONFIGURATION,
                FIND,
                format!("the shoot's spec.networking.nodes {given:?} is no CIDR"),
            )
        })?,
        None => own(pass, shoot).await?,
    };
    if pass.status().nodes_cidr.as_deref().and_then(Cidr::parse) != Some(cidr) {
        pass.status_mut().nodes_cidr = Some(cidr.to_string());
        pass.store_status().await?;
    }
    Ok(cidr)
}

async fn own(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<Cidr> {
    let mut found = labelled(shoot, Some(&shoot.partition)).await?;
    let recorded = pass.status().nodes_cidr.clone().filter(|cidr| !cidr.is_empty());
    if found.is_empty() && recorded.is_none() {
        found.push(allocate(pass, shoot).await?);
    }
    if !found.is_empty() {
        allocation::seen(pass, &[NETWORK]).await?;
    }
    let cidr = match (recorded, found.as_slice()) {
        // The nodes have their addresses from it, so another network would be no substitute.
        (Some(recorded), _) => Cidr::parse(&recorded)
            .filter(|cidr| found.iter().any(|network| cidr.is_among(&network.prefixes)))
            .ok_or_else(|| {
                format!("the node network disappeared: none with this shoot's label holds {recorded}")
            }),
        (None, [only]) => {
            Cidr::primary(&only.prefixes).ok_or_else(|| format!("network {} has no prefix", only.id))
        }
        (None, several) => {
            let ids = listed(several.iter().map(|network| &network.id));
            Err(format!("several networks have this shoot's label: {ids}; free those that are not in use"))
        }
    };
    Ok(cidr.map_err(|cause| Failure::new(FIND, cause))?)
}

/// The networks with the shoot's label, in one partition or in all.
pub async fn labelled(shoot: &Shoot<'_>, partition: Option<&str>) -> Result<Vec<Network>, Failure> {
    let Shoot { metal, owner, .. } = shoot;
    let mut found = metal.networks_labelled(&owner.project, partition, owner.label()).await.step(FIND)?;
    found.retain(|network| owner.owns_network(network));
    found.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(found)
}

/// The ID of the one network of the project that holds the CIDR, whoever made it.
pub async fn holding(shoot: &Shoot<'_>, cidr: Cidr) -> Result<String, Failure> {
    let project = &shoot.owner.project;
    let found = shoot.metal.networks_with_prefix(project, &cidr.to_string()).await.step(FIND)?;
    let cause = match found.as_slice() {
        [only] => return Ok(only.id.clone()),
        [] => format!("no network of project {project} holds {cidr}"),
        several => {
            format!("several networks hold {cidr}: {}", listed(several.iter().map(|network| &network.id)))
        }
    };
    Err(coded(code::RETRYABLE_CONFIGURATION, FIND, cause))
}

async fn allocate(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<Network> {
    let Shoot { metal, owner, partition, cluster, .. } = shoot;
    let name = &cluster.shoot_name().map_or_else(|| pass.object().name_any(), String::from);
    let request = NewNetwork {
        name,
        description: &owner.uid,
        project: &owner.project,
        partition,
        label: owner.label(),
    };
    let change = Change::create(
        "network",
        format!("{name} in partition {partition}, for the nodes"),
        "the shoot has none",
    );
    let call = async |permit: Permit<'_>| metal.allocate_network(permit, &request).await;
    allocation::allocate(pass, NETWORK, change, "allocate the node network", call).await
}

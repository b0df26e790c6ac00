//! Removes what a shoot has on metal-stack. Every step searches anew, so each can be repeated.

use std::net::IpAddr;

use keelson_core::{Change, Failure, Result};

use super::allocation::{self, NETWORK};
use super::cidr::Cidr;
use super::failure::{self, MetalStep, coded, listed, set_aside};
use super::owner::Release;
use super::shoot::Shoot;
use super::{Mode, egress, firewall, neighbours, network};
use crate::api::documents::FirewallStatus;
use crate::gardener::{Pass, code};
use crate::metal::{Ip, IpFilter, if_found};

pub async fn delete(pass: &mut Pass, shoot: &Shoot<'_>, mode: Mode) -> Result<()> {
    match mode {
        Mode::Managed => free_firewalls(pass, shoot).await?,
        Mode::External => ensure_no_firewall(pass, shoot).await?,
    }
    release_service_ips(pass, shoot).await?;
    egress::untag_all(pass, shoot).await?;
    free_networks(pass, shoot).await?;
    allocation::conclude(pass).await?;
    tell_of_kept_networks(pass, shoot).await?;
    neighbours::delete_webhooks(pass).await
}

async fn free_firewalls(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let found = firewall::search(pass, shoot).await?;
    firewall::ensure_no_other_manager(pass, &found).await?;
    let mut failures = Vec::new();
    for found in &found {
        set_aside(firewall::free(pass, shoot, found, "its shoot is deleted").await, &mut failures)?;
    }
    failure::all(failures)?;
    FirewallStatus::cleared().write_into(&mut pass.status_mut().provider_status);
    pass.status_mut().egress_cidrs = None;
    // One that is still being allocated needs its network.
    if allocation::awaited(pass) == Some(NETWORK) { Ok(()) } else { pass.ensure_settled() }
}

async fn ensure_no_firewall(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let found = firewall::search(pass, shoot).await?;
    if found.is_empty() {
        return Ok(());
    }
    let cause = format!("firewalls remain, and --firewall-mode=external frees none: {}", listed(&found));
    Err(coded(code::DEPENDENCIES, "free the node network", cause).into())
}

async fn release_service_ips(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    // A search matches whole tags only, and these end in the name of a Service.
    let filter = IpFilter { kind: Some(Ip::EPHEMERAL), ..IpFilter::default() };
    let found = shoot.metal.ips(&shoot.owner.project, filter).await.step("find the IPs of Services")?;
    let mut failures = Vec::new();
    for ip in &found {
        if shoot.owner.release_of(ip).is_some() {
            set_aside(release_service_ip(pass, shoot, ip.address).await, &mut failures)?;
        }
    }
    Ok(failure::all(failures)?)
}

async fn release_service_ip(pass: &mut Pass, shoot: &Shoot<'_>, address: IpAddr) -> Result<()> {
    let step = format!("release IP {address}");
    let _turn = shoot.ip_locks.lock(address).await;
    let Some(ip) = egress::reread(shoot, address, &step).await? else { return Ok(()) };
    let released = match shoot.owner.release_of(&ip) {
        None => Ok(()),
        Some(Release::Free) => {
            let change = Change::destroy("IP", address.to_string(), "only this shoot's Services used it");
            pass.change(change, async |permit| shoot.metal.free_ip(permit, address).await).await?
        }
        Some(Release::Keep(tags)) => {
            let change = Change::update(
                "IP",
                format!("{address}: remove this shoot's tags"),
                "the shoot is being deleted, and others use it",
            );
            if_found(
                pass.change(change, async |permit| shoot.metal.set_tags(permit, &ip, &tags).await).await?,
            )
            .map(drop)
        }
    };
    Ok(released.step(step)?)
}

async fn free_networks(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let found = network::labelled(shoot, None).await?;
    if found.is_empty() {
        return Ok(());
    }
    allocation::seen(pass, &[NETWORK]).await?;
    let mut failures = Vec::new();
    for network in &found {
        set_aside(free_network(pass, shoot, &network.id).await, &mut failures)?;
    }
    failure::all(failures)?;
    // A 404 does not prove that it is gone.
    match network::labelled(shoot, None).await?.first().filter(|_| !pass.is_plan()) {
        Some(left) => Err(Failure::new(format!("free network {}", left.id), "it is still there").into()),
        None => Ok(()),
    }
}

async fn free_network(pass: &mut Pass, shoot: &Shoot<'_>, id: &str) -> Result<()> {
    let step = format!("free network {id}");
    let fresh = if_found(shoot.metal.network(id).await).step(&step)?;
    let Some(network) = fresh.filter(|network| shoot.owner.owns_network(network)) else { return Ok(()) };
    let change = Change::destroy(
        "network",
        format!("{id} ({})", listed(&network.prefixes)),
        "the shoot is being deleted",
    );
    Ok(pass.change(change, async |permit| shoot.metal.free_network(permit, id).await).await?.step(step)?)
}

/// A network that the user brought has the node CIDR too, but not the label.
async fn tell_of_kept_networks(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let Shoot { metal, owner, cluster, .. } = shoot;
    let known = pass.status().nodes_cidr.as_deref().and_then(Cidr::parse);
    let Some(cidr) = known.or_else(|| Cidr::parse(cluster.node_cidr()?)) else { return Ok(()) };
    let found =
        metal.networks_with_prefix(&owner.project, &cidr.to_string()).await.step("find the node network")?;
    for network in found.iter().filter(|network| !owner.owns_network(network)) {
        let text = format!("Kept network {} ({cidr}), which does not have this shoot's label", network.id);
        pass.inform("NetworkKept", text);
    }
    Ok(())
}

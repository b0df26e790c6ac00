//! Removes what a shoot has on metal-stack. Every step looks anew, so each can be repeated.

use keelson_core::{Error, Failure, Result};

use super::failure::{coded, listed};
use super::inventory;
use super::network::NodeNetwork;
use super::shoot::Shoot;
use super::{MetalStack, Mode, claim, egress, firewall, neighbours, service_ips};
use crate::api::Cluster;
use crate::api::documents::FirewallStatus;
use crate::gardener::{Pass, code};
use crate::metal::Network;

pub async fn delete(pass: &mut Pass, cluster: Result<&Cluster, Failure>, stack: &MetalStack) -> Result<()> {
    if let Ok(cluster) = cluster
        && let Some(rival) = claim::rival(pass, cluster).await?
    {
        pass.emit_warning(
            "LeftAlone",
            format!("Nothing is freed, since the shoot's resources are those of {rival}"),
        );
        return pass.clear_intent().await;
    }
    match release_all(pass, cluster, stack).await {
        Err(Error::Failed(failure)) if inventory::has_nothing(pass.object()) => {
            pass.emit_warning(
                "NotSearched",
                format!("Nothing was allocated, so the deletion goes on: {failure}"),
            );
            pass.clear_intent().await?;
        }
        released => released?,
    }
    neighbours::delete_webhooks(pass).await
}

async fn release_all(pass: &mut Pass, cluster: Result<&Cluster, Failure>, stack: &MetalStack) -> Result<()> {
    let shoot = &Shoot::for_deletion(pass, cluster?, stack).await?;
    inventory::bind(pass, &shoot.owner).await?;
    let mut kept = release_once(pass, shoot).await?;
    service_ips::await_other_seeds(pass, shoot)?;
    // A search may have missed something, and once the finalizer is gone nobody looks again.
    pass.after_changes(async |pass| {
        kept = release_once(pass, shoot).await?;
        service_ips::await_other_seeds(pass, shoot)
    })
    .await?;
    for Network { id, prefixes, .. } in kept {
        let text = format!("Kept network {id} ({}), which was not allocated for the nodes", listed(prefixes));
        pass.emit_event("NetworkKept", text);
    }
    Ok(())
}

/// Returns the networks that stay.
async fn release_once(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<Vec<Network>> {
    match shoot.stack.mode {
        Mode::Managed => {
            firewall::free_all(pass, shoot).await?;
            FirewallStatus::cleared().write_into(&mut pass.status_mut().provider_status);
            pass.status_mut().egress_cidrs = None;
        }
        Mode::External => ensure_no_firewall(shoot).await?,
    }
    service_ips::release(pass, shoot).await?;
    egress::untag_all(pass, shoot).await?;
    let mut network = NodeNetwork::new(pass, shoot);
    pass.destroy(&mut network).await?;
    Ok(network.others)
}

async fn ensure_no_firewall(shoot: &Shoot<'_>) -> Result<(), Failure> {
    let found = firewall::search(shoot).await?;
    if found.is_empty() {
        return Ok(());
    }
    let cause = format!("firewalls remain, and --firewall-mode=external frees none: {}", listed(&found));
    Err(coded(code::DEPENDENCIES, "free the node network", cause))
}

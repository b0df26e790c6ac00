//! Deletes a shoot's resources on metal-stack. Each part starts with a fresh search, so the deletion is safe
//! to repeat.

use keelson_core::{Error, Failure, Result};

use super::failure::{comma_list, with_code};
use super::inventory;
use super::network::NodeNetwork;
use super::shoot::Shoot;
use super::{MetalStack, Mode, claim, egress, firewall, other_controllers, service_ips};
use crate::api::Cluster;
use crate::api::documents::FirewallStatus;
use crate::gardener::{Pass, code};
use crate::metal::Network;

pub async fn delete(pass: &mut Pass, cluster: Result<&Cluster, Failure>, stack: &MetalStack) -> Result<()> {
    if let Ok(cluster) = cluster
        && let Some(claimant) = claim::other_claimant(pass, cluster).await?
    {
        pass.emit_warning(
            "LeftAlone",
            format!("Nothing is freed, since the shoot's resources belong to Infrastructure {claimant}"),
        );
        return pass.clear_intent().await;
    }
    match release_all(pass, cluster, stack).await {
        Err(Error::Failed(failure)) if inventory::has_nothing(pass.object()) => {
            pass.emit_warning(
                "NotSearched",
                format!("Nothing was allocated, so the deletion continues: {failure}"),
            );
            pass.clear_intent().await?;
        }
        released => released?,
    }
    other_controllers::delete_webhooks(pass).await
}

async fn release_all(pass: &mut Pass, cluster: Result<&Cluster, Failure>, stack: &MetalStack) -> Result<()> {
    let shoot = &Shoot::for_deletion(pass, cluster?, stack).await?;
    inventory::bind_owner(pass, &shoot.owner).await?;
    let mut kept = release_once(pass, shoot).await?;
    service_ips::await_other_seeds(pass, shoot)?;
    // Search once more. A search can miss a resource, and after the finalizer is removed nothing would ever
    // find it.
    pass.after_changes(async |pass| {
        kept = release_once(pass, shoot).await?;
        service_ips::await_other_seeds(pass, shoot)
    })
    .await?;
    for Network { id, prefixes, .. } in kept {
        let text =
            format!("Kept network {id} ({}), which was not allocated for the nodes", comma_list(prefixes));
        pass.emit_event("NetworkKept", text);
    }
    Ok(())
}

/// Searches for the shoot's resources and frees them. Returns the networks that are kept.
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
    let cause = format!("firewalls remain, and --firewall-mode=external frees none: {}", comma_list(&found));
    Err(with_code(code::DEPENDENCIES, "free the node network", cause))
}

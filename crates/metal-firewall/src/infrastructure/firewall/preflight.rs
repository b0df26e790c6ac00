//! Checks that a firewall could be allocated now. A running firewall does not excuse a problem, because its
//! replacement would meet it.

use keelson_cloud::not_found;
use keelson_core::{Failure, PreflightReport};

use super::access;
use super::order::{check_image, check_network, is_unknown_name, no_spare_machine, ssh_key};
use crate::gardener::{Pass, code};
use crate::infrastructure::preflight::unless_denied;
use crate::infrastructure::shoot::{Shoot, require};
use crate::infrastructure::{cidr, network};
use crate::metal::Image;

pub async fn preflight(pass: &Pass, shoot: &Shoot<'_>, report: &mut PreflightReport) -> Result<(), Failure> {
    let config = &shoot.firewall;
    report.passed(ssh_key(pass.object().spec.ssh_public_key.as_deref()));
    report.passed(access::server(shoot.cluster));
    if report.passed(require(&[("firewall.size", &config.size)])).is_some() {
        size(shoot, report).await?;
    }
    if report.passed(require(&[("firewall.image", &config.image)])).is_some() {
        image(shoot, report).await?;
    }
    for id in &config.networks {
        if report.passed(require(&[("ID in an item of firewall.networks", id)])).is_some() {
            attached_network(shoot, id, report).await?;
        }
    }
    let Some(nodes) = shoot.cluster.node_cidr().and_then(cidr::parse) else { return Ok(()) };
    match network::id_by_cidr(shoot, nodes).await {
        Err(failure) if failure.reason() == Some(code::RETRYABLE_CONFIGURATION) => report.problem(failure),
        found => drop(found?),
    }
    Ok(())
}

async fn size(shoot: &Shoot<'_>, report: &mut PreflightReport) -> Result<(), Failure> {
    let Shoot { metal, owner, firewall: config, .. } = shoot;
    let found = metal.size(&config.size).await;
    if found.as_ref().is_err_and(is_unknown_name) {
        let sizes = metal.sizes().await.unwrap_or_default();
        report.problem(not_found("size", &config.size, sizes.iter().map(|size| &size.id)));
        return Ok(());
    }
    unless_denied(found, "its size", report)?;
    let has_spare = metal.has_free_machine(&owner.project, &owner.partition, &config.size).await;
    if unless_denied(has_spare, "the partition's free machines", report)? == Some(false) {
        report.problem(no_spare_machine(shoot));
    }
    Ok(())
}

async fn image(shoot: &Shoot<'_>, report: &mut PreflightReport) -> Result<(), Failure> {
    let name = &shoot.firewall.image;
    let found = shoot.metal.latest_image(name).await;
    if found.as_ref().is_err_and(is_unknown_name) {
        let images =
            shoot.metal.images().await.unwrap_or_default().into_iter().filter(Image::is_for_firewalls);
        report.problem(not_found("image", name, images.map(|image| image.id)));
    } else if let Some(image) = unless_denied(found, "its image", report)? {
        report.passed(check_image(&image));
    }
    Ok(())
}

async fn attached_network(shoot: &Shoot<'_>, id: &str, report: &mut PreflightReport) -> Result<(), Failure> {
    let found = shoot.metal.network(id).await;
    if found.as_ref().is_err_and(is_unknown_name) {
        // Other tenants' private networks must not appear in a plan, and could not be attached anyway.
        let mut networks = shoot.metal.networks().await.unwrap_or_default();
        networks.retain(|it| it.shared || it.project.is_empty() || it.project == shoot.owner.project);
        let suitable = networks.iter().filter(|network| check_network(network).is_ok());
        report.problem(not_found("network", id, suitable.map(|network| &network.id)));
    } else if let Some(network) = unless_denied(found, "its networks", report)? {
        report.passed(check_network(&network));
    }
    Ok(())
}

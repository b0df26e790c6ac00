//! The `doctor` checks against metal-api. They verify each shoot's credentials, and they look for firewalls
//! and networks that no shoot on this seed owns.

use std::collections::HashSet;
use std::sync::Arc;

use keelson_core::cloud::CloudAttempt;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding, Key};

use super::failure::comma_list;
use super::shoot::Shoot;
use super::{MetalStack, go_controller, owner};
use crate::api::{Cluster, Infrastructure};
use crate::gardener::{Actuator, Pass};

pub struct ProjectCheck(pub Arc<MetalStack>);

impl DoctorCheck for ProjectCheck {
    type Object = Infrastructure;

    async fn check(&self, pass: &Pass, run: &DoctorRun) -> Result<(), Failure> {
        if pass.object().spec.provider != MetalStack::TYPE {
            return Ok(());
        }
        if run.is_first_visit("the seed") {
            let remedy = format!("Once plan shows what you expect, {}.", go_controller::REMEDY);
            run.report(go_controller::running(pass).await?.iter().map(|key| {
                let problem = "its own infrastructure controller is on, and this one does nothing meanwhile";
                Finding::go_controller(format!("Deployment {key}"), problem, &remedy)
            }));
        }
        let name = &pass.key().namespace;
        let cluster = pass.fetch::<Cluster>(&Key::new("", name)).await?;
        let cluster =
            cluster.ok_or_else(|| Failure::new(format!("read Cluster {name}"), "it does not exist"))?;
        let shoot = Shoot::read(pass, &cluster, &self.0).await?;
        let Shoot { metal, owner, .. } = &shoot;
        metal.networks_labelled(&owner.project, owner.label()).await.attempt("find the node network")?;
        if run.is_first_visit(&owner.project) {
            run.report(orphans(&shoot, run).await?);
        }
        Ok(())
    }
}

/// Finds the project's orphans. Firewalls of firewall-controller-manager are left out, because that
/// controller tracks them.
async fn orphans(shoot: &Shoot<'_>, run: &DoctorRun) -> Result<Vec<Finding>, Failure> {
    let project = &shoot.owner.project;
    let (firewalls, networks) =
        shoot.metal.firewalls_and_networks(project).await.attempt(format!("search project {project}"))?;
    let here = shoots_on_seed(run).await?;
    let firewalls = (firewalls.iter().filter(|firewall| !owner::is_managed_elsewhere(firewall)))
        .map(|firewall| (format!("firewall {firewall}"), owner::of_firewall(firewall)));
    let networks = (networks.iter()).map(|network| {
        (format!("network {} ({})", network.id, comma_list(&network.prefixes)), owner::of_network(network))
    });
    let orphans = firewalls.chain(networks).filter_map(|(resource, uid)| {
        let marks = format!("it is tagged with the shoot UID {}", uid.filter(|uid| !here.contains(*uid))?);
        Some(Finding::orphan(format!("{resource} in project {project}"), marks))
    });
    Ok(orphans.collect())
}

/// The UIDs of the shoots that have an Infrastructure on this seed.
async fn shoots_on_seed(run: &DoctorRun) -> Result<HashSet<String>, Failure> {
    let infrastructures = run.fetch_in_all_namespaces::<Infrastructure>("").await?;
    let names: HashSet<_> = infrastructures.into_iter().map(|object| object.metadata.namespace).collect();
    let clusters = run.fetch_in_all_namespaces::<Cluster>("").await?;
    let with_infrastructure = clusters.iter().filter(|cluster| names.contains(&cluster.metadata.name));
    Ok(with_infrastructure
        .filter_map(|cluster| Some(cluster.data["spec"]["shoot"]["metadata"]["uid"].as_str()?.trim().into()))
        .collect())
}

//! What `doctor` asks metal-api: whether each shoot's credentials work, and whose its project's resources are.

use std::collections::HashSet;
use std::sync::Arc;

use keelson_core::cloud::CloudAttempt;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding, Key};

use super::failure::listed;
use super::shoot::Shoot;
use super::{MetalStack, owner, predecessor};
use crate::api::{Cluster, Infrastructure};
use crate::gardener::{Actuator, Pass};

pub struct Projects(pub Arc<MetalStack>);

impl DoctorCheck for Projects {
    type Object = Infrastructure;

    async fn check(&self, pass: &Pass, examination: &DoctorRun) -> Result<(), Failure> {
        if pass.object().spec.provider != MetalStack::TYPE {
            return Ok(());
        }
        if examination.is_first_visit("the seed") {
            let remedy = format!("Once plan shows what you expect, {}.", predecessor::REMEDY);
            examination.report(predecessor::running(pass).await?.iter().map(|key| {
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
        if examination.is_first_visit(&owner.project) {
            examination.report(orphans(&shoot, examination).await?);
        }
        Ok(())
    }
}

/// Firewalls of firewall-controller-manager are its own to account for.
async fn orphans(shoot: &Shoot<'_>, examination: &DoctorRun) -> Result<Vec<Finding>, Failure> {
    let project = &shoot.owner.project;
    let (firewalls, networks) =
        shoot.metal.all_of(project).await.attempt(format!("search project {project}"))?;
    let here = shoots_here(examination).await?;
    let firewalls = (firewalls.iter().filter(|firewall| !owner::is_managed_elsewhere(firewall)))
        .map(|firewall| (format!("firewall {firewall}"), owner::of_firewall(firewall)));
    let networks = (networks.iter()).map(|network| {
        (format!("network {} ({})", network.id, listed(&network.prefixes)), owner::of_network(network))
    });
    let orphans = firewalls.chain(networks).filter_map(|(resource, uid)| {
        let marks =
            format!("it is marked as the shoot's with the UID {}", uid.filter(|uid| !here.contains(*uid))?);
        Some(Finding::orphan(format!("{resource} in project {project}"), marks))
    });
    Ok(orphans.collect())
}

/// The UIDs of the shoots that have an Infrastructure on this seed.
async fn shoots_here(examination: &DoctorRun) -> Result<HashSet<String>, Failure> {
    let infrastructures = examination.fetch_in_all_namespaces::<Infrastructure>("").await?;
    let names: HashSet<_> = infrastructures.into_iter().map(|object| object.metadata.namespace).collect();
    let clusters = examination.fetch_in_all_namespaces::<Cluster>("").await?;
    let with_one = clusters.iter().filter(|cluster| names.contains(&cluster.metadata.name));
    Ok(with_one
        .filter_map(|cluster| Some(cluster.data["spec"]["shoot"]["metadata"]["uid"].as_str()?.trim().into()))
        .collect())
}

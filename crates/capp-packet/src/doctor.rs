//! The `doctor` checks against Equinix Metal. They verify that the API key can read each project, and they
//! look for devices and addresses that no object owns.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_capi_types::Machine;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::cloud::CloudAttempt;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding, Key, Pass};
use kube::api::DynamicObject;

use crate::api::{PacketCluster, PacketMachine, VipManager, non_blank, non_blank_field};
use crate::elastic_ip;
use crate::machine::{Identity, ssh_keys};
use crate::metal::{Device, ElasticIp, Metal};

pub struct ProjectCheck {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
    /// The projects from `--project`.
    pub named: Vec<String>,
}

impl DoctorCheck for ProjectCheck {
    type Object = PacketCluster;

    async fn check(&self, pass: &Pass<PacketCluster>, run: &DoctorRun) -> Result<(), Failure> {
        let (cluster, project) = (pass.object(), pass.object().spec.project());
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        if cluster.spec.vip_manager == VipManager::Emlb {
            run.report([Finding::unsupported(
                format!("PacketCluster {}", pass.key()),
                "its vipManager is EMLB, so no control-plane machine could be added or replaced",
                "Do not take over this cluster.",
            )]);
        }
        if run.is_first_visit(format!("namespace {}", pass.key().namespace)) {
            report_invalid_ssh_keys(pass, run).await?;
        }
        self.report_orphans(project, run).await
    }

    async fn check_locations_from_flags(&self, run: &DoctorRun) -> Result<(), Failure> {
        for project in self.named.iter().filter_map(|project| non_blank(project)) {
            self.report_orphans(project, run).await?;
        }
        Ok(())
    }
}

impl ProjectCheck {
    async fn report_orphans(&self, project: &str, run: &DoctorRun) -> Result<(), Failure> {
        if run.is_first_visit(project) {
            self.report_orphaned_devices(project, run).await?;
            self.report_orphaned_addresses(project, run).await?;
        }
        Ok(())
    }

    async fn report_orphaned_devices(&self, project: &str, run: &DoctorRun) -> Result<(), Failure> {
        let devices =
            self.metal.devices(project).await.attempt(format!("list the devices of project {project}"))?;
        let machines = run.fetch_in_all_namespaces::<PacketMachine>("").await?;
        run.report(devices.iter().filter(|device| !device.is_deleted()).filter_map(|device| {
            let tagged = Identity::machine_of(device)?;
            let resource = format!("device {} ({}) in project {project}", device.hostname, device.id);
            (!machines.iter().any(|machine| owns(machine, device, &tagged)))
                .then(|| Finding::orphan(resource, format!("it has the tags of Machine {tagged}")))
        }));
        Ok(())
    }

    async fn report_orphaned_addresses(&self, project: &str, run: &DoctorRun) -> Result<(), Failure> {
        let attempt = format!("list the addresses of project {project}");
        let reservations = self.metal.ip_reservations(project).await.attempt(attempt)?;
        let mut clusters = run.fetch_in_all_namespaces::<PacketCluster>("").await?;
        clusters.retain(|it| it.data["spec"]["projectID"].as_str().map(str::trim) == Some(project));
        run.report(reservations.into_iter().filter_map(|reservation| {
            let ip = ElasticIp::try_from(reservation).ok()?;
            let tagged = elastic_ip::cluster_of(&ip)?;
            let resource = format!("elastic IP {} ({}) in project {project}", ip.address, ip.id);
            (!clusters.iter().any(|cluster| uses(cluster, &ip, tagged)))
                .then(|| Finding::orphan(resource, format!("it has the tag of cluster {tagged}")))
        }));
        Ok(())
    }
}

/// Reports invalid `sshKeys` in machines that have no device yet. The preflight covers the templates.
async fn report_invalid_ssh_keys(pass: &Pass<PacketCluster>, run: &DoctorRun) -> Result<(), Failure> {
    const REMEDY: &str = "Correct its template, and delete its Machine.";
    for machine in pass.fetch_all::<PacketMachine>(&pass.key().namespace, |_, it| it.is_some()).await? {
        if non_blank_field(machine.spec.provider_id.as_ref()).is_none() {
            let subject = format!("PacketMachine {}", Key::of(&machine.metadata));
            let refusal = ssh_keys::parse(machine.spec.ssh_keys.iter().flatten()).err();
            run.report(refusal.map(|refusal| Finding::unsupported(subject, refusal, REMEDY)));
        }
    }
    Ok(())
}

/// A cluster without an endpoint counts as a user of the address with its tag, because it will adopt that
/// address.
fn uses(cluster: &DynamicObject, ip: &ElasticIp, tagged: &str) -> bool {
    let host = cluster.data["spec"]["controlPlaneEndpoint"]["host"].as_str().unwrap_or_default().trim();
    let has_same_name = contract::cluster_name(&cluster.metadata) == Some(tagged);
    // The endpoint of an externally managed cluster may be a DNS name.
    host.parse::<IpAddr>().map_or(has_same_name, |address| address == ip.address)
}

fn owns(machine: &DynamicObject, device: &Device, tagged: &Key) -> bool {
    let provider_id = machine.data["spec"]["providerID"].as_str().unwrap_or_default();
    let owner = contract::owner_name::<Machine>(&machine.metadata);
    provider_id.to_lowercase().contains(device.id.as_str())
        || owner.is_some_and(|owner| Key::of(&machine.metadata).sibling(owner) == *tagged)
}

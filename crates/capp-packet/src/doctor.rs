//! What `doctor` asks Equinix Metal: whether the key opens each project, and whose its devices and
//! addresses are.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_capi_types::Machine;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::cloud::CloudAttempt;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding, Key, Pass};
use kube::api::DynamicObject;

use crate::api::{
    PacketCluster, PacketMachine, PacketMachineSpec, PacketMachineTemplate, VipManager, given, set,
};
use crate::elastic_ip;
use crate::machine::{Identity, ssh_keys};
use crate::metal::{Device, ElasticIp, Metal};

pub struct Projects {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
    /// Those of `--project`.
    pub named: Vec<String>,
}

impl DoctorCheck for Projects {
    type Object = PacketCluster;

    async fn check(&self, pass: &Pass<PacketCluster>, examination: &DoctorRun) -> Result<(), Failure> {
        let (cluster, project) = (pass.object(), pass.object().spec.project());
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        if cluster.spec.vip_manager == VipManager::Emlb {
            examination.report([Finding::unsupported(
                format!("PacketCluster {}", pass.key()),
                "its vipManager is EMLB, so no control-plane machine could be added or replaced",
                "Do not take over this cluster.",
            )]);
        }
        if examination.is_first_visit(format!("namespace {}", pass.key().namespace)) {
            report_key_names(pass, examination).await?;
        }
        self.report_orphans(project, examination).await
    }

    async fn check_locations_from_flags(&self, examination: &DoctorRun) -> Result<(), Failure> {
        for project in self.named.iter().filter_map(|project| given(project)) {
            self.report_orphans(project, examination).await?;
        }
        Ok(())
    }
}

impl Projects {
    async fn report_orphans(&self, project: &str, examination: &DoctorRun) -> Result<(), Failure> {
        if examination.is_first_visit(project) {
            self.report_orphaned_devices(project, examination).await?;
            self.report_orphaned_addresses(project, examination).await?;
        }
        Ok(())
    }

    async fn report_orphaned_devices(&self, project: &str, examination: &DoctorRun) -> Result<(), Failure> {
        let devices =
            self.metal.devices(project).await.attempt(format!("list the devices of project {project}"))?;
        let machines = examination.fetch_in_all_namespaces::<PacketMachine>("").await?;
        examination.report(devices.iter().filter(|device| !device.is_leaving()).filter_map(|device| {
            let tagged = Identity::machine_of(device)?;
            let resource = format!("device {} ({}) in project {project}", device.hostname, device.id);
            (!machines.iter().any(|machine| owns(machine, device, &tagged)))
                .then(|| Finding::orphan(resource, format!("it has the tags of Machine {tagged}")))
        }));
        Ok(())
    }

    async fn report_orphaned_addresses(&self, project: &str, examination: &DoctorRun) -> Result<(), Failure> {
        let step = format!("list the addresses of project {project}");
        let reservations = self.metal.ip_reservations(project).await.attempt(step)?;
        let mut clusters = examination.fetch_in_all_namespaces::<PacketCluster>("").await?;
        clusters.retain(|it| it.data["spec"]["projectID"].as_str().map(str::trim) == Some(project));
        examination.report(reservations.into_iter().filter_map(|reservation| {
            let ip = ElasticIp::try_from(reservation).ok()?;
            let tagged = elastic_ip::cluster_of(&ip)?;
            let resource = format!("elastic IP {} ({}) in project {project}", ip.address, ip.id);
            (!clusters.iter().any(|cluster| uses(cluster, &ip, tagged)))
                .then(|| Finding::orphan(resource, format!("it has the tag of cluster {tagged}")))
        }));
        Ok(())
    }
}

/// The templates, and the machines without a device, whose `sshKeys` would be refused.
async fn report_key_names(pass: &Pass<PacketCluster>, examination: &DoctorRun) -> Result<(), Failure> {
    let namespace = &pass.key().namespace;
    let report = |subject: String, spec: &PacketMachineSpec, remedy: &str| {
        let refusal = ssh_keys::parse(spec.ssh_keys.iter().flatten()).err();
        examination.report(refusal.map(|refusal| Finding::unsupported(subject, refusal, remedy)));
    };
    for template in pass.fetch_all::<PacketMachineTemplate>(namespace, |_, it| it.is_some()).await? {
        let subject = format!("PacketMachineTemplate {}", Key::of(&template.metadata));
        report(
            subject,
            &template.spec.template.spec,
            "Edit the template, or no machine can be made from it.",
        );
    }
    for machine in pass.fetch_all::<PacketMachine>(namespace, |_, it| it.is_some()).await? {
        if set(machine.spec.provider_id.as_ref()).is_none() {
            let subject = format!("PacketMachine {}", Key::of(&machine.metadata));
            report(subject, &machine.spec, "Correct its template, and delete its Machine.");
        }
    }
    Ok(())
}

/// A cluster without an endpoint will take the address that has its tag.
fn uses(cluster: &DynamicObject, ip: &ElasticIp, tagged: &str) -> bool {
    let host = cluster.data["spec"]["controlPlaneEndpoint"]["host"].as_str().unwrap_or_default().trim();
    let is_namesake = contract::cluster_name(&cluster.metadata) == Some(tagged);
    // An externally managed cluster may have a DNS name for it.
    host.parse::<IpAddr>().map_or(is_namesake, |address| address == ip.address)
}

fn owns(machine: &DynamicObject, device: &Device, tagged: &Key) -> bool {
    let provider_id = machine.data["spec"]["providerID"].as_str().unwrap_or_default();
    let owner = contract::owner_name::<Machine>(&machine.metadata);
    provider_id.to_lowercase().contains(device.id.as_str())
        || owner.is_some_and(|owner| Key::of(&machine.metadata).sibling(owner) == *tagged)
}

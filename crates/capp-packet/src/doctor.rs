//! What `doctor` asks Equinix Metal: whether the key opens each project, and whose its devices are.

use std::sync::Arc;

use keelson_capi_types::Machine;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::{Examination, Examiner, Failure, Finding, Key, Pass};
use kube::api::DynamicObject;

use crate::api::{PacketCluster, PacketMachine, VipManager};
use crate::machine::Identity;
use crate::metal::{Device, Metal};
use crate::step::MetalStep;

pub struct Projects {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
}

impl Examiner for Projects {
    type Object = PacketCluster;

    async fn examine(&self, pass: &Pass<PacketCluster>, examination: &Examination) -> Result<(), Failure> {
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
        if !examination.is_first_at(project) {
            return Ok(());
        }
        let devices =
            self.metal.devices(project).await.step(format!("list the devices of project {project}"))?;
        let machines = examination.everywhere::<PacketMachine>("").await?;
        examination.report(devices.iter().filter(|device| !device.is_leaving()).filter_map(|device| {
            let tagged = Identity::machine_of(device)?;
            let resource = format!("device {} ({}) in project {project}", device.hostname, device.id);
            (!machines.iter().any(|machine| owns(machine, device, &tagged)))
                .then(|| Finding::orphan(resource, format!("it has the tags of Machine {tagged}")))
        }));
        Ok(())
    }
}

fn owns(machine: &DynamicObject, device: &Device, tagged: &Key) -> bool {
    let provider_id = machine.data["spec"]["providerID"].as_str().unwrap_or_default();
    let owner = contract::owner_name::<Machine>(&machine.metadata);
    provider_id.to_lowercase().contains(device.id.as_str())
        || owner.is_some_and(|owner| Key::of(&machine.metadata).sibling(owner) == *tagged)
}

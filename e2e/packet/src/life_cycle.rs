//! The sweep's life cycle. It creates a CPEM cluster with a control-plane machine, adds a kube-vip cluster
//! with a worker, and deletes both.

use std::time::Duration;

use anyhow::{Result, bail};
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Meddling, Stage, Tally, delete_all, delete_in_order};
use keelson_harness::{Kind, Object};
use serde_json::json;

use crate::metal::{Device, DeviceSeed, IpSeed, Operation};
use crate::{PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario};

/// How long a new resource is missing from lists. This is well below the settle time.
const LIST_LAG: Duration = Duration::from_millis(300);

pub struct PacketCycle {
    /// The IDs of another tenant's devices and address, which must not be touched.
    theirs: Vec<String>,
}

impl LifeCycle for PacketCycle {
    type Fixture = Packet;

    const NAME: &str = "packet";
    const RECONCILED: &[Kind<'static>] = &[PACKET_CLUSTER, PACKET_MACHINE];
    const OTHERS: &[Kind<'static>] = &[];
    const GENERATED: &[Mask] = &[];
    const ACTORS: &[Actor] = &[
        Actor::Restored,
        Actor::Moved,
        Actor::Copied,
        Actor::NamespaceDeleted,
        Actor::Machines(Meddling::Stopped),
        Actor::Machines(Meddling::Removed),
    ];
    const MACHINE_WRITES: Option<[&str; 2]> = Some(["CreateDevice", "DeleteDevice"]);

    fn scenario() -> Scenario {
        Scenario::default().flag("--create-settle-time", "1s")
    }

    async fn prepare(packet: &Packet, proxy: &FaultProxy) -> Result<Self> {
        let (metal, project) = (&packet.metal, &packet.project);
        let same_name = ["capp:cluster-id:alpha", "capp:machine-uid:leader", "capp:namespace:another-tenant"];
        let theirs = vec![
            metal.add_device(
                project,
                DeviceSeed { hostname: "leader".into(), ..DeviceSeed::tagged(same_name) },
            )?,
            metal.add_device(project, DeviceSeed { hostname: "worker".into(), ..DeviceSeed::default() })?,
            metal.add_ip(project, IpSeed::tagged(["cluster-api-provider-packet:cluster-id:alphabet"]))?.id,
        ];
        metal.lag_lists(LIST_LAG);
        metal.connect(proxy);
        packet.write_key_file(&metal.api_key())?;
        Ok(Self { theirs })
    }

    async fn begin(&self, packet: &Packet, stage: Stage) -> Result<()> {
        let machine = match stage {
            Stage::Create => {
                let cluster = packet.cluster("alpha").create().await?;
                packet.machine(&cluster, "leader").control_plane()
            }
            Stage::Change => {
                let cluster = packet.cluster("beta").spec(json!({"vipManager": "KUBE_VIP"}));
                packet.machine(&cluster.create().await?, "worker")
            }
            Stage::Delete => return delete_all(&packet.api, PACKET_MACHINE).await,
        };
        machine.create().await.map(drop)
    }

    async fn finish(&self, packet: &Packet, stage: Stage) -> Result<()> {
        let (cluster, machine) = match stage {
            Stage::Create => ("alpha", "leader"),
            Stage::Change => ("beta", "worker"),
            Stage::Delete => {
                return delete_in_order(&packet.api, &[PACKET_MACHINE, MACHINE, PACKET_CLUSTER, CLUSTER])
                    .await;
            }
        };
        packet.api.object(PACKET_CLUSTER, cluster).until_true("Ready").await?;
        packet.api.object(PACKET_MACHINE, machine).until_true("Ready").await.map(drop)
    }

    async fn rotate_credentials(&self, packet: &Packet) -> Result<()> {
        packet.write_key_file(&packet.metal.rotate_api_key())
    }

    async fn meddle(&self, packet: &Packet, meddling: Meddling) -> Result<()> {
        for device in packet.devices().iter().filter(|device| !self.theirs.contains(&device.id)) {
            match meddling {
                Meddling::Stopped => packet.metal.set_device_state(&device.id, "inactive")?,
                Meddling::Removed => packet.metal.remove_device(&device.id)?,
                other => bail!("a device cannot be {other:?}"),
            }
        }
        Ok(())
    }

    async fn cloud_state(&self, packet: &Packet) -> Result<Vec<String>> {
        let mut facts = Vec::new();
        let machines = packet.api.list(PACKET_MACHINE).await?;
        for device in packet.devices().iter().filter(|device| !self.theirs.contains(&device.id)) {
            let named_by =
                machines.iter().find(|machine| machine.text("/spec/providerID").ends_with(&device.id));
            let (name, state, sessions) = (&device.hostname, &device.state, &device.bgp_sessions);
            let (tags, owner) = (&device.tags, named_by.map(Object::name));
            facts.push(format!(
                "device {name} is {state}, of {owner:?}, with {tags:?} and BGP sessions {sessions:?}"
            ));
            let Device { plan, operating_system, billing_cycle, place, userdata, .. } = device;
            facts.push(format!(
                "device {name} is a {plan}, {billing_cycle}, in {place:?}, with {operating_system}"
            ));
            facts.push(format!("device {name} has the user data {userdata}"));
        }
        for ip in packet.ips().iter().filter(|ip| !self.theirs.contains(&ip.id)) {
            let holder = ip.assignment.as_ref().and_then(|to| packet.metal.device(&to.device));
            let holder = holder.map(|device| device.hostname);
            facts.push(format!("address {:?} is a {} in {}, on {holder:?}", ip.tags, ip.kind, ip.metro));
        }
        Ok(facts)
    }

    async fn tally(&self, packet: &Packet) -> Result<Tally> {
        let reservations = packet.metal.requests_to(Operation::ReserveIp);
        let addresses = reservations.iter().filter(|request| request.status == Some(201)).count();
        Ok(vec![("devices", packet.metal.devices_created()), ("addresses", addresses)])
    }

    async fn bystanders(&self, packet: &Packet) -> Result<String> {
        let (mut devices, mut ips) = (packet.devices(), packet.ips());
        devices.retain(|device| self.theirs.contains(&device.id));
        ips.retain(|ip| self.theirs.contains(&ip.id));
        Ok(format!("{devices:?} {ips:?}"))
    }
}

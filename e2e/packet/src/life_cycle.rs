//! The sweep's life cycle. It creates a CPEM cluster with a control-plane machine, adds a kube-vip cluster
//! with a worker, and deletes both. For storms, each cluster has several machines.

use std::time::Duration;

use anyhow::{Result, bail};
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{
    Actor, Editable, LifeCycle, Mask, Meddling, Stage, Tally, build_and_forget, delete_all, delete_in_order,
};
use keelson_harness::{Kind, Object};
use serde_json::{Value, json};

use crate::metal::{Device, DeviceSeed, IpSeed, Operation};
use crate::{PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario};

/// How long a new resource is missing from lists. This is well below the settle time.
const LIST_LAG: Duration = Duration::from_millis(300);

pub struct PacketCycle<const MACHINES: usize> {
    /// The IDs of another tenant's devices and address, which must not be touched.
    theirs: Vec<String>,
}

impl<const MACHINES: usize> PacketCycle<MACHINES> {
    /// The names of the cluster and the machines that a stage adds.
    fn added_in(stage: Stage) -> (&'static str, impl Iterator<Item = String>) {
        let (cluster, role) = if stage == Stage::Create { ("alpha", "leader") } else { ("beta", "worker") };
        (cluster, (0..MACHINES).map(move |index| format!("{role}-{index}")))
    }
}

impl<const MACHINES: usize> LifeCycle for PacketCycle<MACHINES> {
    type Fixture = Packet;

    const NAME: &str = "packet";
    const RECONCILED: &[Kind<'static>] = &[PACKET_CLUSTER, PACKET_MACHINE];
    const OTHERS: &[Kind<'static>] = &[];
    /// Of several machines, any may get its addresses first, and any may get the elastic IP.
    const GENERATED: &[Mask] = if MACHINES == 1 {
        &[]
    } else {
        &[
            (r#"(\.address = )"[0-9a-f.:]+""#, "$1<address>"),
            (r"leader-\d (\.status\.addresses)", "a leader $1"),
            (r#"on Some\("leader-\d"\)"#, "on a leader"),
        ]
    };
    const ACTORS: &[Actor] = &[
        Actor::Restored,
        Actor::RolledBack,
        Actor::Moved,
        Actor::Copied,
        Actor::NamespaceDeleted,
        Actor::Machines(Meddling::Stopped),
        Actor::Machines(Meddling::Removed),
    ];
    const MACHINE_WRITES: Option<[&str; 2]> = Some(["CreateDevice", "DeleteDevice"]);

    /// An earlier release left no record of the address. After a restore nothing shows who reserved it, so it
    /// is kept unless the user asks for its release.
    fn is_restorable(object: &Object) -> bool {
        object.text("/spec/controlPlaneEndpoint/host").is_empty()
            || ["keelson/elastic-ip", "keelson/release-elastic-ip"]
                .iter()
                .any(|key| object.annotation(key).is_some())
    }

    fn scenario() -> Scenario {
        Scenario::default().flag("--create-settle-time", "1s")
    }

    async fn prepare(packet: &Packet, proxy: &FaultProxy) -> Result<Self> {
        let (metal, project) = (&packet.metal, &packet.project);
        let same_name =
            ["capp:cluster-id:alpha", "capp:machine-uid:leader-0", "capp:namespace:another-tenant"];
        let theirs = vec![
            metal.add_device(
                project,
                DeviceSeed { hostname: "leader-0".into(), ..DeviceSeed::tagged(same_name) },
            )?,
            metal.add_device(project, DeviceSeed { hostname: "worker-0".into(), ..DeviceSeed::default() })?,
            metal.add_ip(project, IpSeed::tagged(["cluster-api-provider-packet:cluster-id:alphabet"]))?.id,
        ];
        metal.lag_lists(LIST_LAG);
        metal.connect(proxy);
        packet.write_key_file(&metal.api_key())?;
        Ok(Self { theirs })
    }

    async fn leave_as_go_did(&self, packet: &Packet) -> Result<()> {
        build_and_forget(self, packet).await?;
        for ip in packet.ips().iter().filter(|ip| !self.theirs.contains(&ip.id)) {
            packet.metal.set_ip_tags(&ip.id, &["cluster-api-provider-packet:cluster-id:alpha"])?;
        }
        // Otherwise an address that Keelson did not reserve is kept.
        let release = json!({"metadata": {"annotations": {"keelson/release-elastic-ip": "true"}}});
        packet.api.object(PACKET_CLUSTER, "alpha").patch(release).await.map(drop)
    }

    async fn begin(&self, packet: &Packet, stage: Stage) -> Result<()> {
        let vip_manager = match stage {
            Stage::Create => "CPEM",
            Stage::Change => "KUBE_VIP",
            Stage::Delete => return delete_all(&packet.api, PACKET_MACHINE).await,
        };
        let (cluster, machines) = Self::added_in(stage);
        let cluster = packet.cluster(cluster).spec(json!({"vipManager": vip_manager})).create().await?;
        for name in machines {
            let machine = packet.machine(&cluster, &name);
            if stage == Stage::Create { machine.control_plane() } else { machine }.create().await?;
        }
        Ok(())
    }

    async fn finish(&self, packet: &Packet, stage: Stage) -> Result<()> {
        if stage == Stage::Delete {
            return delete_in_order(&packet.api, &[PACKET_MACHINE, MACHINE, PACKET_CLUSTER, CLUSTER]).await;
        }
        let (cluster, machines) = Self::added_in(stage);
        packet.api.object(PACKET_CLUSTER, cluster).until_true("Ready").await?;
        for name in machines {
            packet.api.object(PACKET_MACHINE, &name).until_true("Ready").await?;
        }
        Ok(())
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

impl Editable for PacketCycle<1> {
    const EDITED: &[(Kind<'static>, &str)] = &[(PACKET_CLUSTER, "alpha"), (PACKET_MACHINE, "leader-0")];

    fn samples(&self, _: &Packet) -> Vec<Value> {
        vec![
            json!({"metro": "sv"}),
            json!({"facility": "sv15", "metro": null}),
            json!({"controlPlaneEndpoint.host": "192.0.2.99"}),
            // A new cluster has no address yet.
            json!({"controlPlaneEndpoint.port": 443, "controlPlaneEndpoint.host": ""}),
            // A mistake that names the device of another tenant.
            json!({"providerID": format!("equinixmetal://{}", self.theirs[0])}),
        ]
    }
}

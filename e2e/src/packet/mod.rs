//! The fixture for `capp-packet`: a namespace, a simulated Metal project, and the controller between them.

mod scenario;

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

pub use self::scenario::{Scenario, scenario};
use crate::capi::{self, Cluster, ClusterDraft, Machine, MachineDraft, Player};
use crate::harness::{Installation, Kind, Provider, Scene, eventually};
use crate::lock;
use crate::metal::{Device, Ip, Request, Settings, Simulator};

/// The provider.
pub static PROVIDER: Provider = Provider::new("capp-packet", capi::crds);

const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
/// PacketCluster.
pub const PACKET_CLUSTER: Kind = Kind::new(API_VERSION, "PacketCluster");
/// PacketMachine.
pub const PACKET_MACHINE: Kind = Kind::new(API_VERSION, "PacketMachine");
/// PacketMachineTemplate.
pub const PACKET_MACHINE_TEMPLATE: Kind = Kind::new(API_VERSION, "PacketMachineTemplate");

/// Part of [`BOOTSTRAP_DATA`] that must show nowhere but in a device's userdata. Put it in your own data too.
pub const BOOTSTRAP_MARKER: &str = "join-token-7f3a9c41e5b2d806";
/// A machine's bootstrap data, unless the scenario sets its own.
pub const BOOTSTRAP_DATA: &str =
    "#cloud-config\nruncmd:\n  - kubeadm join --token join-token-7f3a9c41e5b2d806\n";

/// The controller's waits, shortened. Its timeouts stay long, because a busy machine would trip short ones.
const SHORT_WAITS: [(&str, &str); 6] = [
    ("--create-settle-time", "2s"),
    ("--provisioning-poll-interval", "200ms"),
    ("--stopped-poll-interval", "300ms"),
    ("--network-retry-interval", "200ms"),
    ("--error-backoff-min", "100ms"),
    ("--error-backoff-max", "1s"),
];

/// Everything that a scenario works with. The [`Scene`]'s `api` and `controller` are reached through it.
pub struct Packet {
    /// The simulated Equinix Metal.
    pub metal: Simulator,
    /// The UUID of the project that clusters use.
    pub project: String,
    player: Option<Player>,
    secrets: Mutex<Vec<(String, String)>>,
    scene: Scene,
}

impl Packet {
    /// Sets the stage, with the controller not yet started and core not played. Tests use [`scenario`].
    pub async fn new(
        installation: Arc<Installation>,
        namespace: Option<&str>,
        metal: Settings,
    ) -> Result<Self> {
        let scene = Scene::new(installation, namespace).await?;
        let metal = Simulator::start(metal).await?;
        scene.controller.set_env("PACKET_API_KEY", &metal.api_key());
        // Both, so that a scenario which unsets one cannot send the controller to the real service.
        scene.controller.set_env("METAL_API_URL", metal.url()).set_flag("--metal-api-url", metal.url());
        for (flag, value) in SHORT_WAITS {
            scene.controller.set_flag(flag, value);
        }
        let packet =
            Self { project: metal.add_project(), metal, player: None, secrets: Mutex::default(), scene };
        packet.keep_secret("the API key", &packet.metal.api_key());
        packet.keep_secret("the bootstrap data", BOOTSTRAP_MARKER);
        Ok(packet)
    }

    /// From now on, copies what the provider reports to Clusters and Machines, as core does.
    pub fn play_core(&mut self) {
        self.player = Some(Player::start(&self.api, PACKET_CLUSTER, PACKET_MACHINE));
    }

    /// A CPEM cluster in the project, in the metro `da`.
    pub fn cluster(&self, name: &str) -> ClusterDraft {
        let spec = json!({"projectID": self.project, "metro": "da", "vipManager": "CPEM"});
        ClusterDraft::new(&self.api, name, PACKET_CLUSTER, &spec)
    }

    /// Creates a [default](Self::cluster) cluster, and waits until machines may go ahead.
    pub async fn ready_cluster(&self, name: &str) -> Result<Cluster> {
        let cluster = self.cluster(name).create().await?;
        cluster.until_provisioned().await?;
        Ok(cluster)
    }

    /// An on-demand worker with [`BOOTSTRAP_DATA`].
    pub fn machine(&self, cluster: &Cluster, name: &str) -> MachineDraft {
        let spec = json!({"os": "ubuntu_22_04", "machineType": "c3.small.x86", "billingCycle": "hourly"});
        MachineDraft::new(&self.api, cluster, name, PACKET_MACHINE, &spec).bootstrap_data(BOOTSTRAP_DATA)
    }

    /// The project's devices.
    pub fn devices(&self) -> Vec<Device> {
        self.metal.devices(&self.project)
    }

    /// The project's IP reservations.
    pub fn ips(&self) -> Vec<Ip> {
        self.metal.ips(&self.project)
    }

    /// The requests so far that asked Metal for a change.
    pub fn metal_changes(&self) -> Vec<Request> {
        self.metal.requests().into_iter().filter(Request::is_changing).collect()
    }

    /// Waits for the device that has the PacketMachine's name. Two such devices are an error.
    pub async fn device_of(&self, machine: &Machine) -> Result<Device> {
        let name = machine.infra.name();
        let is_its = |device: &Device| device.hostname == name;
        let what = format!("there is a device named {name}");
        let mut devices = self.until_devices(&what, |devices| devices.iter().any(is_its)).await?;
        devices.retain(is_its);
        ensure!(devices.len() == 1, "{name} has several devices: {devices:#?}");
        devices.pop().context(what)
    }

    /// Waits until the project's devices are as described.
    pub async fn until_devices(&self, what: &str, holds: impl Fn(&[Device]) -> bool) -> Result<Vec<Device>> {
        eventually(what, async || Ok(self.devices()), |devices| holds(devices)).await
    }

    /// Adds a value to those that must not leak.
    pub fn keep_secret(&self, name: &str, value: &str) {
        lock(&self.secrets).push((name.to_owned(), value.to_owned()));
    }

    /// Checks what must hold whatever a scenario did, apart from permissions, which it may have withheld.
    pub async fn ensure_good_conduct(&self) -> Result<()> {
        let violations = self.metal.violations();
        ensure!(
            violations.is_empty(),
            "the traffic broke Metal's API description:\n{}",
            violations.join("\n")
        );
        self.player.iter().try_for_each(Player::ensure_no_failure)?;
        if let Some(line) = self.controller.logs()?.lines().find(|line| line.contains("panicked")) {
            bail!("the controller panicked: {line}");
        }
        let mut secrets = lock(&self.secrets).clone();
        secrets.push(("the API key".to_owned(), self.metal.api_key()));
        let secrets: Vec<_> = secrets.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        self.ensure_nothing_leaked(&secrets, &[PACKET_CLUSTER, PACKET_MACHINE, capi::CLUSTER, capi::MACHINE])
            .await
    }
}

impl Deref for Packet {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_bootstrap_data_carries_the_marker() {
        assert!(BOOTSTRAP_DATA.contains(BOOTSTRAP_MARKER));
    }
}

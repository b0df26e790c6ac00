//! The fixture for `capp-packet`: a namespace, a simulated Metal project, and the controller between them.

mod scenario;

use std::fs;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use self::scenario::{Scenario, scenario};
use crate::capi::{self, Cluster, ClusterDraft, Machine, MachineDraft, Player};
pub use crate::capi::{BOOTSTRAP_DATA, BOOTSTRAP_MARKER};
use crate::harness::{Fixture, Installation, Kind, Provider, Scene, eventually};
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

const REQUESTS_SHOWN: usize = 40;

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
    scene: Scene,
}

impl Packet {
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

    /// Replaces the controller's key file in one step, as the kubelet does. Later starts and runs use it.
    pub fn write_key_file(&self, content: &str) -> Result<()> {
        let [draft, file] = ["draft", "key"].map(|name| self.controller.directory().join(name));
        fs::write(&draft, content)?;
        self.controller.unset_env("PACKET_API_KEY").set_flag("--api-key-file", &file.to_string_lossy());
        Ok(fs::rename(draft, file)?)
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
}

impl Fixture for Packet {
    type Settings = Settings;

    fn provider() -> &'static Provider {
        &PROVIDER
    }

    async fn new(installation: Arc<Installation>, namespace: Option<&str>, metal: Settings) -> Result<Self> {
        let scene = Scene::new(installation, namespace).await?;
        let metal = Simulator::start(metal).await?;
        scene.controller.set_env("PACKET_API_KEY", &metal.api_key());
        // Both, so that a scenario which unsets one cannot send the controller to the real service.
        scene.controller.set_env("METAL_API_URL", metal.url()).set_flag("--metal-api-url", metal.url());
        scene.controller.shorten_waits(&SHORT_WAITS);
        let packet = Self { project: metal.add_project(), metal, player: None, scene };
        packet.keep_secret("the API key", &packet.metal.api_key());
        packet.keep_secret("the bootstrap data", BOOTSTRAP_MARKER);
        Ok(packet)
    }

    fn play_core(&mut self) {
        self.player = Some(Player::start(&self.api, PACKET_CLUSTER, PACKET_MACHINE));
    }

    async fn ensure_good_conduct(&self) -> Result<()> {
        let violations = self.metal.violations();
        ensure!(
            violations.is_empty(),
            "the traffic broke Metal's API description:\n{}",
            violations.join("\n")
        );
        self.player.iter().try_for_each(Player::ensure_no_failure)?;
        self.ensure_no_panic()?;
        self.keep_secret("the API key", &self.metal.api_key());
        self.ensure_nothing_leaked(&[PACKET_CLUSTER, PACKET_MACHINE, capi::CLUSTER, capi::MACHINE], &[]).await
    }

    fn far_side_log(&self) -> String {
        let requests = self.metal.requests();
        let lines = requests[requests.len().saturating_sub(REQUESTS_SHOWN)..].iter().map(|request| {
            let status = request.status.map_or("no reply".to_owned(), |status| status.to_string());
            let fault = if request.faulted { " (fault)" } else { "" };
            format!("{} {} -> {status}{fault}", request.method, request.path)
        });
        format!("--- Metal's log ends:\n{}", lines.collect::<Vec<_>>().join("\n"))
    }
}

impl Deref for Packet {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

//! `capp-packet` builds a cluster, is killed at the worst moment, and still ends with one device a machine.

mod table;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use keelson_e2e::capi::{Cluster, Machine};
use keelson_e2e::harness::programs;
use keelson_e2e::metal::{Calls, Operation, Settings};
use keelson_e2e::packet::{BOOTSTRAP_DATA, PROVIDER, Packet};
use serde_json::json;
use tokio::time::sleep;

use crate::screen::{Screen, Tone};

const CLUSTER: &str = "demo";
const MACHINES: [&str; 5] = ["control-plane-0", "control-plane-1", "control-plane-2", "worker-0", "worker-1"];
const CONTROL_PLANE_MACHINES: usize = 3;
/// The machine whose create is cut short.
const VICTIM: usize = 2;
/// Machines get their bootstrap data one after another, as they do from kubeadm's provider.
const BOOTSTRAP_INTERVAL: Duration = Duration::from_millis(900);

struct Demo<'a> {
    screen: &'a Screen,
    packet: Packet,
    cluster: Cluster,
    machines: Vec<Machine>,
}

pub async fn show(screen: &Screen, keep: bool) -> Result<()> {
    screen.say("capp-packet, a real Kubernetes API server, and a simulated Equinix Metal")?;
    let demo = Demo::apply(screen, start(screen).await?).await?;
    let story = async {
        screen.step("Ask what the controller would do, before it has ever run").await?;
        demo.plan(1).await?;
        demo.provision_until_killed().await?;
        demo.recover().await?;
        demo.count_devices().await?;
        if keep { demo.keep_running().await } else { demo.delete().await }
    };
    Box::pin(demo.packet.explain_failure(story, String::new)).await
}

async fn start(screen: &Screen) -> Result<Packet> {
    screen.step("Start Kubernetes and the simulator, and install deploy/capp-packet").await?;
    let metal = Settings {
        queued: Duration::from_secs(1),
        provisioning: Duration::from_millis(2500),
        deprovisioning: Duration::from_millis(1500),
        ..Settings::default()
    };
    let mut packet = Packet::new(PROVIDER.private(|_| {}).await?, Some(CLUSTER), metal).await?;
    packet.play_core();
    packet.controller.unset_flag("--v").set_flag("--provisioning-poll-interval", "500ms");
    screen.note(Tone::Plain, &format!("Kubernetes     {}", packet.installation.plane.url()))?;
    screen.note(Tone::Plain, &format!("Equinix Metal  {}", packet.metal.url()))?;
    Ok(packet)
}

impl<'a> Demo<'a> {
    async fn apply(screen: &'a Screen, packet: Packet) -> Result<Self> {
        screen.step("Apply a cluster of three control-plane machines and two workers").await?;
        let release_address = json!({"metadata": {"annotations": {"keelson/release-elastic-ip": "true"}}});
        let cluster = packet.cluster(CLUSTER).infra(release_address).create().await?;
        let mut machines = Vec::new();
        for (index, name) in MACHINES.into_iter().enumerate() {
            let draft = packet.machine(&cluster, name).without_bootstrap_data();
            machines.push(
                if index < CONTROL_PLANE_MACHINES { draft.control_plane() } else { draft }.create().await?,
            );
        }
        let listed =
            packet.kubectl(&["get", "packetclusters,packetmachines", "--output=name"]).await?.success()?;
        screen.note(Tone::Plain, &listed.stdout)?;
        Ok(Self { screen, packet, cluster, machines })
    }

    async fn plan(&self, expected_code: i32) -> Result<()> {
        self.screen.note(Tone::Faint, "$ capp-packet plan")?;
        let changes = self.packet.metal_changes().len();
        let plan = self.packet.controller.run(&["plan"]).await?;
        ensure!(plan.code == expected_code, "plan should have exited with {expected_code}: {plan:?}");
        ensure!(self.packet.metal_changes().len() == changes, "plan changed something");
        self.screen.note(Tone::Plain, &plan.stdout)
    }

    async fn provision_until_killed(&self) -> Result<()> {
        let victim = &self.machines[VICTIM];
        self.screen.step("Start the controller, and kill it at the worst moment").await?;
        let create = Calls::to(Operation::CreateDevice).containing(victim.name());
        let held = self.packet.metal.inject(create.times(1).hold_reply());
        self.follow(async {
            self.packet.controller.start().await?;
            self.cluster.until_provisioned().await?;
            bootstrap(&self.machines[..=VICTIM]).await?;
            held.wait_for_hits(1).await?;
            self.packet.controller.kill().await
        })
        .await?;
        held.clear();

        let device = self.packet.device_of(victim).await?;
        ensure!(victim.infra.get().await?.text("/spec/providerID").is_empty(), "the kill came too late");
        let news = format!(
            "SIGKILL, just after Metal created device {} for {}.",
            table::short(&device.id),
            victim.name()
        );
        self.screen.note(Tone::Bad, &news)?;
        self.screen
            .note(Tone::Plain, "The reply never arrived, so its ID is lost. Creating again would leak it.")?;
        self.screen.linger().await;
        Ok(())
    }

    async fn recover(&self) -> Result<()> {
        self.screen.step("Start the controller again").await?;
        self.follow(async {
            sleep(BOOTSTRAP_INTERVAL).await;
            self.packet.controller.start().await?;
            bootstrap(&self.machines[VICTIM + 1..]).await?;
            try_join_all(self.machines.iter().map(Machine::until_provisioned)).await.map(drop)
        })
        .await?;
        self.screen.note(
            Tone::Plain,
            &format!("It found the device of {} by its tags, and went on.", MACHINES[VICTIM]),
        )
    }

    async fn count_devices(&self) -> Result<()> {
        self.screen.step("Check the simulator's own records").await?;
        let creates = self.packet.metal.requests_to(Operation::CreateDevice);
        for machine in &self.machines {
            let device = self.packet.device_of(machine).await?;
            let recorded = machine.infra.get().await?;
            ensure!(
                recorded.text("/spec/providerID").ends_with(&device.id),
                "{recorded:?} is not {}",
                device.id
            );
            let requests = creates.iter().filter(|request| request.contains(machine.name())).count();
            let line = format!("{:<15}  {}  {}  {requests} create", machine.name(), device.id, device.state);
            self.screen.note(Tone::Plain, &line)?;
        }
        let (machines, creates, devices) = (self.machines.len(), creates.len(), self.packet.devices().len());
        let tally = format!("{machines} machines, {creates} create requests, {devices} devices");
        ensure!(creates == machines && devices == machines, "the numbers differ: {tally}");
        self.screen.note(Tone::Good, &format!("{tally}: no duplicate.\n\n"))?;
        self.plan(0).await
    }

    async fn delete(&self) -> Result<()> {
        self.screen.step("Delete the workers, the control plane, and then the cluster").await?;
        self.follow(async {
            for machine in self.machines.iter().rev() {
                sleep(BOOTSTRAP_INTERVAL / 2).await;
                machine.delete().await?;
            }
            self.cluster.delete().await?;
            self.packet.until_devices("no device is left", <[_]>::is_empty).await.map(drop)
        })
        .await?;
        ensure!(self.packet.ips().is_empty(), "an address is left: {:#?}", self.packet.ips());
        self.packet.ensure_nothing_forbidden()?;
        self.packet.ensure_good_conduct().await?;
        self.screen.note(Tone::Good, "The project has 0 devices and 0 addresses: nothing leaked.")
    }

    async fn keep_running(&self) -> Result<()> {
        self.screen.step("Look around from another terminal; Ctrl-C here ends it all").await?;
        let quoted =
            |path: std::path::PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
        let kubectl = format!("{} --namespace {CLUSTER}", quoted(programs::tool("kubectl")?));
        let commands = [
            format!("export KUBECONFIG={}", quoted(self.packet.installation.plane.kubeconfig())),
            format!("export METAL_API_URL={}", self.packet.metal.url()),
            format!("export PACKET_API_KEY={}", self.packet.metal.api_key()),
            format!("{kubectl} get packetclusters,packetmachines"),
            format!("{kubectl} events"),
            format!("{kubectl} delete machine {}", MACHINES[MACHINES.len() - 1]),
            format!("{} plan", quoted(programs::built("capp-packet")?)),
        ];
        self.screen.note(Tone::Plain, &commands.join("\n"))?;
        std::future::pending().await
    }

    async fn follow(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let rows = async || table::rows(&self.packet, &self.cluster, &MACHINES).await;
        Box::pin(self.screen.follow(&table::COLUMNS, rows, work)).await
    }
}

async fn bootstrap(machines: &[Machine]) -> Result<()> {
    for machine in machines {
        sleep(BOOTSTRAP_INTERVAL).await;
        machine.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
    }
    Ok(())
}

//! The demo kills `capp-packet` after Metal has created a device and before the reply arrives.

pub mod table;

use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_harness::capi::{Cluster, ClusterDraft, Machine, MachineDraft};
use keelson_harness::demo::cells::short;
use keelson_harness::demo::{Columns, MachineDemo, Row, TemplateEdit};
use serde_json::json;

use crate::Packet;
use crate::metal::{Calls, Injected, Operation, Settings};

impl MachineDemo for Packet {
    const BINARY: &str = "capp-packet";
    const CLOUD: &str = "Equinix Metal";
    const KINDS: &str = "packetclusters,packetmachines";
    const COLUMNS: &Columns = &table::COLUMNS;

    type Trap = Injected;

    fn settings() -> Settings {
        Settings {
            queued: Duration::from_secs(1),
            provisioning: Duration::from_millis(2500),
            deprovisioning: Duration::from_millis(1500),
            ..Settings::default()
        }
    }

    fn prepare(&self) -> String {
        self.controller.set_flag("--provisioning-poll-interval", "500ms");
        self.metal.url().to_owned()
    }

    fn cluster_draft(&self, name: &str) -> ClusterDraft {
        self.cluster(name)
    }

    fn machine_draft(&self, cluster: &Cluster, name: &str) -> MachineDraft {
        self.machine(cluster, name)
    }

    fn template_edit(&self) -> Option<TemplateEdit> {
        let larger = |plan| crate::template("workers-large", json!({"machineType": plan}));
        Some(TemplateEdit {
            current: crate::template("workers-small", json!({})),
            mistyped: larger("m3.lrage.x86"),
            corrected: larger("m3.large.x86"),
        })
    }

    fn changes_asked(&self) -> usize {
        self.metal_changes().len()
    }

    async fn rows(&self, cluster: &Cluster, machines: &[&str]) -> Result<Vec<Row>> {
        table::rows(self, cluster, machines).await
    }

    fn set_trap(&self, victim: &Machine) -> Injected {
        self.metal.inject(Calls::to(Operation::CreateDevice).containing(victim.name()).times(1).hold_reply())
    }

    async fn kill(&self, held: &Injected, victim: &Machine) -> Result<[String; 2]> {
        held.wait_for_hits(1).await?;
        self.controller.kill().await?;
        held.clear();
        let device = self.device_of(victim).await?;
        ensure!(victim.infra.get().await?.text("/spec/providerID").is_empty(), "the kill came too late");
        Ok([
            format!("SIGKILL, just after Metal created device {} for {}.", short(&device.id), victim.name()),
            "The reply never arrived, so its ID is lost. Creating again would leak it.".to_owned(),
        ])
    }

    async fn recover(&self, _: Injected, victim: &Machine) -> Result<String> {
        victim.until_provisioned().await?;
        Ok(format!("It found the device of {} by its tags, and continued.", victim.name()))
    }

    async fn tally(&self, machines: &[Machine]) -> Result<(Vec<String>, String)> {
        let creates = self.metal.requests_to(Operation::CreateDevice);
        let mut lines = Vec::new();
        for machine in machines {
            let (device, recorded) = (self.device_of(machine).await?, machine.infra.get().await?);
            ensure!(
                recorded.text("/spec/providerID").ends_with(&device.id),
                "{recorded:?} is not {}",
                device.id
            );
            let requests = creates.iter().filter(|request| request.contains(machine.name())).count();
            lines.push(format!("{:<15}  {}  {}  {requests} create", machine.name(), device.id, device.state));
        }
        let (machines, creates, devices) = (machines.len(), creates.len(), self.devices().len());
        let totals = format!("{machines} machines, {creates} create requests, {devices} devices");
        ensure!(creates == machines && devices == machines, "the numbers differ: {totals}");
        Ok((lines, totals))
    }

    async fn ensure_empty(&self) -> Result<&'static str> {
        self.until_devices("no device is left", <[_]>::is_empty).await?;
        ensure!(self.ips().is_empty(), "an address is left: {:#?}", self.ips());
        Ok("The project has 0 devices and 0 addresses")
    }

    fn environment(&self) -> Vec<String> {
        vec![
            format!("METAL_API_URL={}", self.metal.url()),
            format!("PACKET_API_KEY={}", self.metal.api_key()),
        ]
    }
}

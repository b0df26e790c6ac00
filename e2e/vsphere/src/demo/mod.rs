//! The demo. `capv-vsphere` is killed after vCenter has started a clone, and before the reply arrives.

mod table;

use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_harness::capi::{Cluster, ClusterDraft, Machine, MachineDraft};
use keelson_harness::demo::{Columns, MachineDemo, Row};
use tokio::time::sleep;

use crate::Vsphere;
use crate::vcsim::{Calls, HeldTasks, Injected, Method, Settings};

const CLONE_TIME: Duration = Duration::from_millis(1500);
const BOOT_TIME: Duration = Duration::from_millis(1500);
/// How long the held clone keeps running after the restart. A faulty controller would clone again in this
/// time.
const HOLD_AFTER_RESTART: Duration = Duration::from_secs(3);

pub struct Trap {
    clone: HeldTasks,
    reply: Injected,
}

impl MachineDemo for Vsphere {
    const BINARY: &str = "capv-vsphere";
    const CLOUD: &str = "vCenter";
    const KINDS: &str = "vsphereclusters,vspheremachines,vspherevms";
    const COLUMNS: &Columns = &table::COLUMNS;
    const FIRST_PLAN_CODE: i32 = 0;

    type Trap = Trap;

    fn settings() -> Settings {
        // Allow duplicate names, so that a second clone would succeed and be counted.
        Settings { boot_time: Some(BOOT_TIME), allow_duplicate_names: true, ..Settings::default() }
    }

    fn prepare(&self) -> String {
        format!("https://{}/sdk", self.vcenter.server())
    }

    fn cluster_draft(&self, name: &str) -> ClusterDraft {
        self.cluster(name)
    }

    fn machine_draft(&self, cluster: &Cluster, name: &str) -> MachineDraft {
        self.machine(cluster, name)
    }

    fn changes_asked(&self) -> usize {
        self.vcenter.changes().len()
    }

    async fn rows(&self, cluster: &Cluster, machines: &[&str]) -> Result<Vec<Row>> {
        table::rows(self, cluster, machines).await
    }

    fn set_trap(&self, victim: &Machine) -> Trap {
        let its_clone = || Calls::to(Method::CloneVm).containing(victim.name()).times(1);
        let clone = self.vcenter.hold_tasks(its_clone());
        self.vcenter.slow_tasks(Calls::to(Method::CloneVm), CLONE_TIME);
        Trap { clone, reply: self.vcenter.inject(its_clone().hold_reply()) }
    }

    async fn kill(&self, trap: &Trap, victim: &Machine) -> Result<[String; 2]> {
        trap.reply.wait_for_hits(1).await?;
        self.controller.kill().await?;
        trap.reply.clear();
        let task = trap.clone.wait_for_tasks(1).await?.remove(0);
        ensure!(
            self.vsphere_vm(victim).get().await?.text("/status/taskRef").is_empty(),
            "the kill came too late"
        );
        Ok([
            format!("SIGKILL, just after vCenter started {} to clone {}.", task.id, victim.name()),
            "The reply never arrived, and there is no VM to find yet. Cloning again would make two."
                .to_owned(),
        ])
    }

    async fn recover(&self, trap: Trap, victim: &Machine) -> Result<String> {
        sleep(HOLD_AFTER_RESTART).await;
        trap.clone.release().await?;
        Ok(format!("It waited for the running clone of {}, and went on with that VM.", victim.name()))
    }

    async fn tally(&self, machines: &[Machine]) -> Result<(Vec<String>, String)> {
        let clones = self.vcenter.calls_to(Method::CloneVm);
        let mut lines = Vec::new();
        for machine in machines {
            let (vm, recorded) = (self.vm_of(machine).await?, machine.infra.get().await?);
            ensure!(
                recorded.text("/spec/providerID").ends_with(&vm.bios_uuid),
                "{recorded:?} is not {}",
                vm.id
            );
            let requests = clones.iter().filter(|call| call.xml.text("name") == machine.name()).count();
            lines.push(format!("{:<15}  {}  {}  {requests} clone", machine.name(), vm.bios_uuid, vm.power));
        }
        let (machines, clones, vms) = (machines.len(), clones.len(), self.vcenter.vms().await?.len());
        let totals = format!("{machines} machines, {clones} clone requests, {vms} VMs");
        ensure!(clones == machines && vms == machines, "the numbers differ: {totals}");
        Ok((lines, totals))
    }

    async fn ensure_empty(&self) -> Result<&'static str> {
        let vms = self.vcenter.vms().await?;
        ensure!(vms.is_empty(), "VMs are left: {vms:#?}");
        Ok("vCenter has 0 VMs")
    }

    /// The controller needs no variable, because the cluster names its server and its Secret.
    fn environment(&self) -> Vec<String> {
        Vec::new()
    }
}

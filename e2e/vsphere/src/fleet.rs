//! The benchmark's fleet: clusters of linked clones on DHCP, for this provider and for the Go provider.
//!
//! There is no fake Cluster API core, because the two providers report under different contracts. Each
//! Cluster is marked as provisioned from the start instead.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelson_harness::bench::{CloudCalls, Fleet};
use keelson_harness::{Controller, Kind, Object};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::vcsim::{Call, Calls, Method, Ref};
use crate::{GoProvider, Scenario, V1BETA1, VSPHERE_MACHINE, VSPHERE_VM, Vsphere, as_in_v1_15, ready_made};

pub struct VsphereFleet;

impl Fleet for VsphereFleet {
    type Fixture = Vsphere;

    const MEMBERS: &str = "machines";
    const KIND: Kind<'static> = VSPHERE_MACHINE;
    const FOLLOWS_CLOUD: bool = true;

    fn is_ready(machine: &Object) -> bool {
        machine.is("Ready")
    }

    fn cloud_calls(vsphere: &Vsphere) -> Result<CloudCalls> {
        Ok(CloudCalls::default().and(&vsphere.vcenter.calls(), Call::is_mutating))
    }

    /// Uses a private control plane. The shared one would keep running, and compete with the Go provider's
    /// run.
    fn scenario(&self, _: usize) -> Result<Scenario> {
        Ok(Scenario::default().private(|_| {}).without_core())
    }

    async fn prepare<'a>(&'a self, vsphere: &'a Vsphere) -> Result<&'a Controller> {
        // The API server caches v1beta1 too, so the webhook converts every write.
        vsphere.always_convert().await?;
        Ok(vsphere.controller.run_as_installed())
    }

    async fn add_cluster(&self, vsphere: &Vsphere, name: &str, members: usize) -> Result<()> {
        add_cluster(vsphere, Self::KIND.api_version, name, members).await
    }

    async fn add_ready_made_cluster(&self, vsphere: &Vsphere, name: &str, members: usize) -> Result<()> {
        let cluster = vsphere.cluster(name).create().await?;
        cluster.mark_provisioned().await?;
        for number in 0..members {
            ready_made::add_machine(vsphere, &cluster, &format!("{name}-{number}")).await?;
        }
        Ok(())
    }

    async fn disrupt(&self, vsphere: &Vsphere, [first, last]: [&Object; 2]) -> Result<Vec<(&str, Duration)>> {
        let vcenter = &vsphere.vcenter;
        let destroy = async |vm: &Ref| vcenter.remove(&vcenter.vm(vm).await?).await;
        let destroyed = time_until_shown(vsphere, first, destroy, "NotFoundByBIOSUUID").await?;
        // vcsim starts a VM at once, so the machine would be ready again before it could be read.
        let _held = vcenter.hold_tasks(Calls::to(Method::PowerOnVm));
        let stopped =
            time_until_shown(vsphere, last, async |vm| vcenter.power_off(vm).await, "PoweringOn").await?;
        Ok(vec![("Time until a stopped VM shows", stopped), ("Time until a destroyed VM shows", destroyed)])
    }
}

/// The time from a change to a machine's VM until the machine has this reason.
async fn time_until_shown(
    vsphere: &Vsphere,
    machine: &Object,
    change: impl AsyncFnOnce(&Ref) -> Result<()>,
    reason: &str,
) -> Result<Duration> {
    let object = vsphere.api.object(VSPHERE_VM, machine.name()).get().await?;
    let (kind, id) = object.text("/status/vmRef").split_once(':').context("the machine has no VM")?;
    let start = Instant::now();
    change(&Ref::new(kind, id)).await?;
    vsphere.api.handle(machine).until_reason("VirtualMachineProvisioned", reason).await?;
    Ok(start.elapsed())
}

pub struct GoFleet {
    binary: PathBuf,
    go: OnceCell<GoProvider>,
}

impl GoFleet {
    pub fn new(binary: &Path) -> Result<Self> {
        let found = binary.canonicalize().with_context(|| format!("find the peer {}", binary.display()))?;
        Ok(Self { binary: found, go: OnceCell::new() })
    }
}

impl Fleet for GoFleet {
    type Fixture = Vsphere;

    const MEMBERS: &str = VsphereFleet::MEMBERS;
    const KIND: Kind<'static> = Kind::new(V1BETA1, VSPHERE_MACHINE.kind);

    fn is_ready(machine: &Object) -> bool {
        machine["status"]["ready"] == true
    }

    fn cloud_calls(vsphere: &Vsphere) -> Result<CloudCalls> {
        VsphereFleet::cloud_calls(vsphere)
    }

    fn scenario(&self, _: usize) -> Result<Scenario> {
        Ok(Scenario::default().private(as_in_v1_15()?).without_core())
    }

    async fn prepare<'a>(&'a self, vsphere: &'a Vsphere) -> Result<&'a Controller> {
        let go = self.go.get_or_try_init(|| vsphere.go_provider(self.binary.clone())).await?;
        // Raise the client's rate limit. Otherwise its default of 20 requests a second would decide the
        // result.
        go.controller.set_flag("--kube-api-qps", "1000").set_flag("--kube-api-burst", "2000");
        Ok(go.controller.set_flag("--v", "0"))
    }

    async fn add_cluster(&self, vsphere: &Vsphere, name: &str, members: usize) -> Result<()> {
        add_cluster(vsphere, V1BETA1, name, members).await
    }

    async fn populated(&self) -> Result<()> {
        self.go.get().context("the peer is not set up")?.register_webhooks().await
    }
}

async fn add_cluster(vsphere: &Vsphere, version: &str, name: &str, members: usize) -> Result<()> {
    let version = json!({"apiVersion": version});
    let cluster = vsphere.cluster(name).infra(version.clone()).create().await?;
    cluster.mark_provisioned().await?;
    for number in 0..members {
        vsphere.machine(&cluster, &format!("{name}-{number}")).infra(version.clone()).create().await?;
    }
    Ok(())
}

//! The sweep's life cycle. A cluster gets a MachineDeployment with a cluster module and one VM. A second VM
//! replaces the first, and then everything is deleted.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use keelson_harness::capi::{CLUSTER, Cluster, MACHINE};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{
    Actor, LifeCycle, Mask, Meddling, Stage, Tally, delete_all, delete_in_order, until_none,
};
use keelson_harness::{Kind, Object};
use serde_json::json;

use crate::vcsim::{COMPUTE_CLUSTER, Module, Ref, Settings, USERNAME, VmSeed};
use crate::{MACHINE_DEPLOYMENT, Scenario, VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM, Vsphere};

const NAME: &str = "alpha";
const WORKERS: &str = "workers";

pub struct VsphereCycle {
    their_vm: Ref,
    their_module: String,
    /// The replicas that a backup tool has made of our VMs.
    replicas: RefCell<Vec<Ref>>,
    /// How many VMs were destroyed by hand before any object named them. Cloning these again is no duplicate.
    removed_unseen: Cell<usize>,
}

impl LifeCycle for VsphereCycle {
    type Fixture = Vsphere;

    const NAME: &str = "vsphere";
    const RECONCILED: &[Kind<'static>] = &[VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM];
    const OTHERS: &[Kind<'static>] = &[Kind::SECRET];
    const GENERATED: &[Mask] = &[
        (r"([0-9A-F]{2}:){31}[0-9A-F]{2}", "<thumbprint>"),
        (r"\b(vm|task)-\d+", "$1-<ID>"),
        (r"00:50:56(:[0-9a-f]{2}){3}", "<MAC address>"),
    ];
    const ACTORS: &[Actor] = &[
        Actor::Restored,
        Actor::Moved,
        Actor::Copied,
        Actor::NamespaceDeleted,
        Actor::Machines(Meddling::Renamed),
        Actor::Machines(Meddling::Relocated),
        Actor::Machines(Meddling::Replicated),
        Actor::Machines(Meddling::Stopped),
        Actor::Machines(Meddling::Removed),
    ];
    const MACHINE_WRITES: Option<[&str; 2]> = Some(["CloneVm", "Destroy"]);

    fn scenario() -> Scenario {
        // Otherwise vCenter would refuse a second clone, and hide the controller's mistake.
        let lenient = Settings { allow_duplicate_names: true, ..Settings::default() };
        Scenario::default()
            .settings(lenient)
            .flag("--feature-gates", "NodeAntiAffinity=true")
            .flag("--create-settle-time", "1s")
    }

    async fn prepare(vsphere: &Vsphere, proxy: &FaultProxy) -> Result<Self> {
        let vcenter = &vsphere.vcenter;
        let their_vm = vcenter.add_vm(&VmSeed::named("older")).await?.id;
        vcenter.power_on(&their_vm).await?;
        vcenter.connect(proxy);
        let their_module = vcenter.add_module(&vcenter.find(COMPUTE_CLUSTER).await?).await?;
        Ok(Self { their_vm, their_module, replicas: RefCell::default(), removed_unseen: Cell::new(0) })
    }

    async fn begin(&self, vsphere: &Vsphere, stage: Stage) -> Result<()> {
        let api = &vsphere.api;
        let name = match stage {
            Stage::Create => {
                let cluster = vsphere.cluster(NAME).create().await?;
                let template = vsphere.machine_template(WORKERS, json!({})).await?;
                vsphere.machine_deployment(&cluster, WORKERS, &template).await?;
                "old"
            }
            Stage::Change => "new",
            Stage::Delete => return delete_all(api, VSPHERE_MACHINE).await,
        };
        let cluster = Cluster { core: api.object(CLUSTER, NAME), infra: api.object(VSPHERE_CLUSTER, NAME) };
        let machine = vsphere.machine(&cluster, name);
        vsphere.in_deployment(machine, &api.object(MACHINE_DEPLOYMENT, WORKERS)).create().await.map(drop)
    }

    async fn finish(&self, vsphere: &Vsphere, stage: Stage) -> Result<()> {
        let api = &vsphere.api;
        match stage {
            Stage::Create => api.object(VSPHERE_MACHINE, "old").until_true("Ready").await.map(drop),
            Stage::Change => {
                api.object(VSPHERE_MACHINE, "new").until_true("Ready").await?;
                for old in [VSPHERE_MACHINE, MACHINE].map(|kind| api.object(kind, "old")) {
                    old.delete().await?;
                    old.until_gone().await?;
                }
                api.object(Kind::SECRET, "old-bootstrap").until_gone().await
            }
            Stage::Delete => {
                delete_in_order(
                    api,
                    &[VSPHERE_MACHINE, MACHINE, MACHINE_DEPLOYMENT, VSPHERE_CLUSTER, CLUSTER],
                )
                .await?;
                // If the cluster never became the Secret's owner, the user has to delete it.
                api.object(Kind::SECRET, NAME).delete().await?;
                until_none(api, Kind::SECRET).await
            }
        }
    }

    async fn rotate_credentials(&self, vsphere: &Vsphere) -> Result<()> {
        let password = "rotated-password-93b1e0c47d5a";
        vsphere.vcenter.set_password(USERNAME, password);
        vsphere.vcenter.terminate_sessions().await?;
        vsphere
            .api
            .object(Kind::SECRET, NAME)
            .patch(json!({"stringData": {"password": password}}))
            .await
            .map(drop)
    }

    async fn meddle(&self, vsphere: &Vsphere, meddling: Meddling) -> Result<()> {
        let vcenter = &vsphere.vcenter;
        for vm in vcenter.vms().await?.iter().filter(|vm| vm.id != self.their_vm) {
            match meddling {
                Meddling::Renamed => vcenter.rename(&vm.id, &format!("{}-renamed", vm.name)).await?,
                Meddling::Relocated => {
                    let folder = vcenter.add_folder(&format!("/DC0/vm/moved-{}", vm.name)).await?;
                    vcenter.move_into(&folder, &vm.id).await?;
                }
                Meddling::Replicated => {
                    let replica = vcenter.replicate(vm).await?;
                    self.replicas.borrow_mut().push(replica.id);
                }
                Meddling::Stopped => vcenter.stop(vm).await?,
                Meddling::Removed => {
                    let objects = vsphere.api.list(VSPHERE_VM).await?;
                    if !objects.iter().any(|object| object.text("/spec/biosUUID") == vm.bios_uuid) {
                        self.removed_unseen.update(|count| count + 1);
                    }
                    vcenter.remove(vm).await?;
                }
            }
        }
        Ok(())
    }

    async fn cloud_state(&self, vsphere: &Vsphere) -> Result<Vec<String>> {
        let (vms, machines) = (vsphere.vcenter.vms().await?, vsphere.api.list(VSPHERE_MACHINE).await?);
        let mut facts = Vec::new();
        for vm in vms.iter().filter(|vm| vm.id != self.their_vm && !self.replicas.borrow().contains(&vm.id)) {
            let owner =
                machines.iter().find(|machine| machine.text("/spec/providerID").ends_with(&vm.bios_uuid));
            let (owner, settings) = (owner.map(Object::name), vm.extra_config.keys());
            facts.push(format!("VM {} is {}, of {owner:?}, with {settings:?}", vm.name, vm.power));
            let (folder, pool, devices) = (&vm.folder.id, &vm.pool, vm.devices.len());
            facts.push(format!("VM {} is in {folder} and {pool:?}, with {devices} devices", vm.name));
        }
        let mut modules = vsphere.vcenter.modules().await?;
        modules.retain(|module| module.id != self.their_module);
        // One leaked empty module is allowed. A module has no name or tag, so it cannot be found if its ID
        // was lost.
        let calls = vsphere.vcenter.calls();
        let is_lost = |module: &Module| {
            module.members.is_empty() && !calls.iter().any(|call| call.name.contains(&module.id))
        };
        if let Some(lost) = modules.iter().position(is_lost) {
            modules.remove(lost);
        }
        for module in modules {
            let members = vms.iter().filter(|vm| module.members.contains(&vm.id.id)).map(|vm| &vm.name);
            facts.push(format!("a module has {:?}", members.collect::<Vec<_>>()));
        }
        Ok(facts)
    }

    async fn tally(&self, vsphere: &Vsphere) -> Result<Tally> {
        let vms = vsphere.vcenter.vms().await?;
        let is_untouched = |replica: &Ref| vms.iter().any(|vm| vm.id == *replica && !vm.is_on());
        let touched = self.replicas.borrow().iter().filter(|replica| !is_untouched(replica)).count();
        let cloned = vsphere.vcenter.vms_cloned() - self.removed_unseen.get();
        Ok(vec![("VMs", cloned), ("replicas started or destroyed", touched)])
    }

    async fn bystanders(&self, vsphere: &Vsphere) -> Result<String> {
        let (vm, mut modules) = (vsphere.vcenter.vm(&self.their_vm).await?, vsphere.vcenter.modules().await?);
        modules.retain(|module| module.id == self.their_module);
        Ok(format!("{vm:?} {modules:?}"))
    }
}

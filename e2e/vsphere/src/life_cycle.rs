//! The sweep's life cycle. A cluster gets a MachineDeployment with a cluster module and one VM. A second VM
//! replaces the first, and then everything is deleted.
//!
//! In the zoned variant, the VMs are in a zone with a VM group, get their addresses from an IPAM pool, and are
//! cloned slowly. For storms, the MachineDeployment has several of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use keelson_harness::capi::{CLUSTER, Cluster, MACHINE};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{
    Actor, Editable, LifeCycle, Mask, Meddling, Stage, Tally, build_and_forget, delete_all, delete_in_order,
    facts_of, until_none,
};
use keelson_harness::{Handle, Kind, Object};
use serde_json::{Value, json};

use crate::vcsim::{
    COMPUTE_CLUSTER, Calls, Method, Module, NETWORK, PORT_GROUP, Ref, Settings, USERNAME, VmSeed, Xml,
};
use crate::{
    IP_ADDRESS_CLAIM, IpPool, MACHINE_DEPLOYMENT, Scenario, VSPHERE_CLUSTER, VSPHERE_DEPLOYMENT_ZONE,
    VSPHERE_MACHINE, VSPHERE_VM, Vsphere,
};

const NAME: &str = "alpha";
const WORKERS: &str = "workers";

/// The operations that only the zoned variant has, or that its slow tasks make different.
const ZONED_OPERATIONS: [&str; 6] =
    ["ipaddress", "zone", "ReconfigureComputeResource", "Tag", "CloneVm", "Destroy"];
const VM_GROUP: &str = "rack-vms";
const ZONE: &str = "east";
/// This is longer than the settle time.
const CLONE_TIME: Duration = Duration::from_millis(1500);

pub struct VsphereCycle<const IS_ZONED: bool, const MACHINES: usize> {
    proxy: FaultProxy,
    pool: IpPool,
    their_vm: Ref,
    their_module: String,
    /// The modules that an older backup has no record of. Nothing in vCenter tells whose they are.
    forgotten_modules: RefCell<Vec<String>>,
    /// The replicas that a backup tool has made of our VMs.
    replicas: RefCell<Vec<Ref>>,
    /// How many VMs were destroyed by hand before any object named them. Cloning these again is no duplicate.
    removed_unseen: Cell<usize>,
}

impl<const IS_ZONED: bool, const MACHINES: usize> VsphereCycle<IS_ZONED, MACHINES> {
    fn names(generation: &str) -> impl Iterator<Item = String> {
        (0..MACHINES).map(move |index| format!("{generation}-{index}"))
    }

    /// Adds the VM group, and the failure domain that names it.
    async fn prepare_zone(vsphere: &Vsphere) -> Result<()> {
        let (vcenter, compute) = (&vsphere.vcenter, vsphere.vcenter.find(COMPUTE_CLUSTER).await?);
        vcenter.add_host_group(&compute, "rack", &vcenter.hosts(&compute).await?).await?;
        vcenter.add_vm_group(&compute, VM_GROUP, &[]).await?;
        vcenter.add_affinity_rule(&compute, VM_GROUP, "rack", true).await?;
        let hosts = json!({"vmGroupName": VM_GROUP, "hostGroupName": "rack"});
        vsphere.failure_domain(ZONE, json!({"topology": {"hosts": hosts}})).await?;
        vcenter.slow_tasks(Calls::to(Method::CloneVm), CLONE_TIME);
        vcenter.slow_tasks(Calls::to(Method::Destroy), CLONE_TIME / 5);
        Ok(())
    }

    async fn create_cluster(vsphere: &Vsphere) -> Result<()> {
        let selector = IS_ZONED.then(|| vsphere.zone_selector());
        let cluster = vsphere.cluster(NAME).spec(json!({"failureDomainSelector": selector})).create().await?;
        let template = vsphere.machine_template(WORKERS, json!({})).await?;
        vsphere.machine_deployment(&cluster, WORKERS, &template).await?;
        if IS_ZONED {
            vsphere.zone(ZONE, json!({})).await?;
        }
        Ok(())
    }

    /// The change to a machine's device that gives it an address from the pool.
    fn pooled_device(&self) -> Value {
        json!({"networkName": NETWORK, "addressesFromPools": [self.pool.reference()]})
    }
}

fn zone(vsphere: &Vsphere) -> Handle {
    vsphere.cluster_scope.object(VSPHERE_DEPLOYMENT_ZONE, &vsphere.unique(ZONE))
}

impl<const IS_ZONED: bool, const MACHINES: usize> LifeCycle for VsphereCycle<IS_ZONED, MACHINES> {
    type Fixture = Vsphere;

    const NAME: &str = if IS_ZONED { "vsphere-zoned" } else { "vsphere" };
    const RECONCILED: &[Kind<'static>] = &[VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM];
    const OTHERS: &[Kind<'static>] = &[Kind::SECRET, IP_ADDRESS_CLAIM];
    const GENERATED: &[Mask] = &[
        (r"([0-9A-F]{2}:){19,31}[0-9A-F]{2}", "<thumbprint>"),
        (r"\b(vm|task)-\d+", "$1-<ID>"),
        (r"00:50:56(:[0-9a-f]{2}){3}", "<MAC address>"),
        // The pool and the simulated guests hand out addresses in the order in which they are asked.
        (r"\b(192\.0\.2\.[1-4]\d|198\.18\.\d+\.\d+)\b", "<address>"),
    ];
    const ACTORS: &[Actor] = &[
        Actor::Restored,
        Actor::RolledBack,
        Actor::Moved,
        Actor::Copied,
        Actor::NamespaceDeleted,
        Actor::Machines(Meddling::Renamed),
        Actor::Machines(Meddling::Relocated),
        Actor::Machines(Meddling::Replicated),
        Actor::Machines(Meddling::Stopped),
        Actor::Machines(Meddling::Removed),
    ];
    /// A backup from before the clone cannot know how the VM was cloned.
    const LOST_IN_RESTORE: &[&str] = &["keelson/clone-origin", ".status.cloneMode", ".status.snapshot"];
    const MACHINE_WRITES: Option<[&str; 2]> = Some(["CloneVm", "Destroy"]);

    fn covers(operation: &str) -> bool {
        !IS_ZONED || ZONED_OPERATIONS.iter().any(|part| operation.contains(part))
    }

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
        if IS_ZONED {
            Self::prepare_zone(vsphere).await?;
        }
        let pool = vsphere.ip_pool("pool").serving();
        Ok(Self {
            proxy: proxy.clone(),
            pool,
            their_vm,
            their_module,
            forgotten_modules: RefCell::default(),
            replicas: RefCell::default(),
            removed_unseen: Cell::new(0),
        })
    }

    async fn leave_as_go_did(&self, vsphere: &Vsphere) -> Result<()> {
        build_and_forget(self, vsphere).await?;
        for vm in vsphere.vcenter.vms().await?.iter().filter(|vm| vm.id != self.their_vm) {
            for key in ["keelson.cloneID", "keelson.owner"] {
                vsphere.vcenter.set_extra_config(&vm.id, key, "").await?;
            }
        }
        Ok(())
    }

    async fn begin(&self, vsphere: &Vsphere, stage: Stage) -> Result<()> {
        let api = &vsphere.api;
        let generation = match stage {
            Stage::Create => Self::create_cluster(vsphere).await.map(|()| "old")?,
            Stage::Change => "new",
            Stage::Delete => return delete_all(api, VSPHERE_MACHINE).await,
        };
        let cluster = Cluster { core: api.object(CLUSTER, NAME), infra: api.object(VSPHERE_CLUSTER, NAME) };
        for name in Self::names(generation) {
            let mut machine = vsphere.machine(&cluster, &name);
            if IS_ZONED {
                machine = machine
                    .core(json!({"spec": {"failureDomain": vsphere.unique(ZONE)}}))
                    .spec(json!({"network": {"devices": [self.pooled_device()]}}));
            }
            vsphere.in_deployment(machine, &api.object(MACHINE_DEPLOYMENT, WORKERS)).create().await?;
        }
        Ok(())
    }

    async fn finish(&self, vsphere: &Vsphere, stage: Stage) -> Result<()> {
        let api = &vsphere.api;
        let until_ready = async |generation| {
            for name in Self::names(generation) {
                api.object(VSPHERE_MACHINE, &name).until_true("Ready").await?;
            }
            anyhow::Ok(())
        };
        match stage {
            Stage::Create => until_ready("old").await,
            Stage::Change => {
                until_ready("new").await?;
                for kind in [VSPHERE_MACHINE, MACHINE] {
                    let delete = async |name: String| {
                        let old = api.object(kind, &name);
                        old.delete().await?;
                        old.until_gone().await
                    };
                    futures::future::try_join_all(Self::names("old").map(delete)).await?;
                }
                for name in Self::names("old") {
                    api.object(Kind::SECRET, &format!("{name}-bootstrap")).until_gone().await?;
                }
                Ok(())
            }
            Stage::Delete => {
                delete_in_order(
                    api,
                    &[VSPHERE_MACHINE, MACHINE, MACHINE_DEPLOYMENT, VSPHERE_CLUSTER, CLUSTER],
                )
                .await?;
                // If the cluster never became the Secret's owner, the user has to delete it.
                api.object(Kind::SECRET, NAME).delete().await?;
                zone(vsphere).delete().await?;
                zone(vsphere).until_gone().await?;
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

    async fn before_rollback(&self, vsphere: &Vsphere, backup: &[Object]) -> Result<()> {
        let modules = |cluster: &Object| -> Vec<String> {
            let entries = cluster.items("/spec/clusterModules");
            entries.filter_map(|entry| entry["moduleUUID"].as_str()).map(String::from).collect()
        };
        for saved in backup.iter().filter(|object| object["kind"] == VSPHERE_CLUSTER.kind) {
            let mut added = modules(&vsphere.api.handle(saved).get().await?);
            added.retain(|id| !modules(saved).contains(id));
            self.forgotten_modules.borrow_mut().extend(added);
        }
        Ok(())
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
            let network = |nic: &&Xml| {
                nic.text("backing/deviceName").to_owned() + nic.text("backing/port/portgroupKey")
            };
            let nics: Vec<_> = vm.nics().iter().map(|nic| (network(nic), nic.text("macAddress"))).collect();
            facts.push(format!(
                "VM {} has the NICs {nics:?} and the metadata {:?}",
                vm.name,
                vm.metadata().ok()
            ));
        }
        if IS_ZONED {
            let compute = vsphere.vcenter.find(COMPUTE_CLUSTER).await?;
            let members = vsphere.vcenter.vm_group(&compute, VM_GROUP).await?;
            let members = vms.iter().filter(|vm| members.contains(&vm.id));
            facts.extend(members.map(|vm| format!("VM {} is in the VM group", vm.name)));
            facts.extend(zone(vsphere).find().await?.iter().flat_map(facts_of));
        }
        let mut modules = vsphere.vcenter.modules().await?;
        modules.retain(|it| it.id != self.their_module && !self.forgotten_modules.borrow().contains(&it.id));
        // Each fault may leak one empty module. A module has no name or tag, so it cannot be found if its ID
        // was lost.
        let calls = vsphere.vcenter.calls();
        let is_lost = |module: &Module| {
            module.members.is_empty() && !calls.iter().any(|call| call.name.contains(&module.id))
        };
        for _ in self.proxy.hits() {
            if let Some(lost) = modules.iter().position(is_lost) {
                modules.remove(lost);
            }
        }
        for module in modules {
            let members = vms.iter().filter(|vm| module.members.contains(&vm.id.id)).map(|vm| &vm.name);
            facts.push(format!("a module has {:?}", members.collect::<BTreeSet<_>>()));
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

impl Editable for VsphereCycle<false, 1> {
    const EDITED: &[(Kind<'static>, &str)] = &[(VSPHERE_CLUSTER, NAME), (VSPHERE_MACHINE, "old-0")];

    fn samples(&self, vsphere: &Vsphere) -> Vec<Value> {
        let device = |fields: Value| -> Value {
            let fields = fields.as_object().into_iter().flatten();
            fields.map(|(name, value)| (format!("network.devices[].{name}"), value.clone())).collect()
        };
        let mut samples = vec![
            json!({"server": format!("https://{}", vsphere.vcenter.server())}),
            json!({"thumbprint": vsphere.vcenter.thumbprint_sha1()}),
            json!({"providerID": "vsphere://4211d8f0-0000-4000-8000-000000000000"}),
            json!({"controlPlaneEndpoint.host": "127.0.0.2"}),
            json!({"powerOffMode": "trySoft", "guestSoftPowerOffTimeoutSeconds": 2}),
            json!({"failureDomainSelector.matchExpressions[].key": "a", "failureDomainSelector.matchExpressions[].operator": "In",
                "failureDomainSelector.matchExpressions[].values": ["b"]}),
            json!({"hardwareVersion": "vmx-19"}),
            device(json!({"networkName": PORT_GROUP})),
            device(json!({"macAddr": "02:00:00:00:00:01"})),
            device(json!({"mtu": 1400})),
            device(json!({"nameservers": ["192.0.2.53"]})),
            device(json!({"ipAddrs": ["192.0.2.200/24"], "gateway4": "192.0.2.1"})),
            device(json!({"gateway6": "2001:db8::1", "ipAddrs": ["2001:db8::2/64"]})),
            device(
                json!({"routes[].to": "203.0.113.0/24", "routes[].via": "192.0.2.1", "routes[].metric": 5}),
            ),
            device(json!({"dhcp4": false, "dhcp6": true})),
        ];
        let pool = self.pool.reference();
        let part = |name: &str| (format!("addressesFromPools[].{name}"), pool[name].clone());
        samples.push(device(["apiGroup", "kind", "name"].map(part).into_iter().collect()));
        for family in ["dhcp4Overrides", "dhcp6Overrides"] {
            samples.extend(
                ["useDomains", "useRoutes"].map(|name| device(json!({format!("{family}.{name}"): "false"}))),
            );
        }
        samples
    }
}

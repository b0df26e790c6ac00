//! VMs and templates, and what their guests report.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Admin;
use crate::vcsim::xml::{Ref, Xml};
use crate::vcsim::{DATACENTER, DATASTORE, FOLDER, NETWORK, RESOURCE_POOL};

const PROPERTIES: [&str; 11] = [
    "name",
    "parent",
    "resourcePool",
    "runtime.powerState",
    "config.uuid",
    "config.instanceUuid",
    "config.template",
    "config.version",
    "config.extraConfig",
    "config.hardware.device",
    "guest.net",
];
/// vcsim takes an extraConfig key with this prefix as a property to set.
const SET: &str = "SET.";
const SCSI_CONTROLLER_KEY: usize = 1000;

/// A VM or a template, as vcsim has it.
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its reference.
    pub id: Ref,
    /// Its name.
    pub name: String,
    /// Its folder.
    pub folder: Ref,
    /// Its resource pool. A template has none.
    pub pool: Option<Ref>,
    /// `config.uuid`. vcsim derives it from the name and the datastore.
    pub bios_uuid: String,
    /// `config.instanceUuid`.
    pub instance_uuid: String,
    /// `poweredOn`, `poweredOff` or `suspended`.
    pub power: String,
    /// Such as `vmx-13`.
    pub hardware_version: String,
    /// The latest value of each key.
    pub extra_config: BTreeMap<String, String>,
    /// Its virtual hardware.
    pub devices: Vec<Xml>,
    /// What its guest reports, on all NICs.
    pub addresses: Vec<String>,
    is_template: bool,
}

/// The description of a VM or a template that the controller did not create.
#[derive(Clone, Debug)]
pub struct VmSeed {
    /// Its name.
    pub name: String,
    /// The path of its folder.
    pub folder: String,
    /// The path of its resource pool. Clones stay on their template's host.
    pub pool: String,
    /// Its instance UUID, if it is not to be generated.
    pub instance_uuid: Option<String>,
    /// The size of each disk.
    pub disks_gib: Vec<u64>,
    /// How many NICs it has. vcsim goes on listing a template's NICs in the `guest.net` of its clones.
    pub nics: usize,
    /// The names of its snapshots; the last is the current one.
    pub snapshots: Vec<String>,
    /// Its extraConfig.
    pub extra_config: BTreeMap<String, String>,
}

impl VmSeed {
    /// In the default folder and pool, with one disk of 20 GiB, and no NIC or snapshot.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            folder: FOLDER.to_owned(),
            pool: RESOURCE_POOL.to_owned(),
            instance_uuid: None,
            disks_gib: vec![20],
            nics: 0,
            snapshots: Vec::new(),
            extra_config: BTreeMap::new(),
        }
    }

    fn config(&self) -> Xml {
        let device = |kind: &str, key: usize| Xml::new("device").typed(kind).leaf("key", key);
        let add = || Xml::new("deviceChange").leaf("operation", "add");
        let controller = device("ParaVirtualSCSIController", SCSI_CONTROLLER_KEY)
            .leaf("controllerKey", 100)
            .leaf("unitNumber", 3)
            .leaf("busNumber", 0)
            .leaf("sharedBus", "noSharing")
            .leaf("scsiCtlrUnitNumber", 7);
        let disks = self.disks_gib.iter().enumerate().map(|(unit, gib)| {
            let backing =
                Xml::new("backing").typed("VirtualDiskFlatVer2BackingInfo").leaf("diskMode", "persistent");
            let disk = device("VirtualDisk", 2000 + unit)
                .with(backing.leaf("thinProvisioned", true))
                .leaf("controllerKey", SCSI_CONTROLLER_KEY)
                .leaf("unitNumber", unit)
                .leaf("capacityInKB", gib << 20)
                .leaf("capacityInBytes", gib << 30);
            add().leaf("fileOperation", "create").with(disk)
        });
        let nics = (0..self.nics).map(|index| {
            let backing = Xml::new("backing").typed("VirtualEthernetCardNetworkBackingInfo");
            add().with(device("VirtualVmxnet3", 4000 + index).with(backing.leaf("deviceName", NETWORK)))
        });
        Xml::new("config")
            .leaf("name", &self.name)
            .with_all(self.instance_uuid.iter().map(|uuid| Xml::new("instanceUuid").holding(uuid)))
            .leaf("guestId", "ubuntu64Guest")
            .with(Xml::new("files").leaf("vmPathName", format!("[{DATASTORE}]")))
            .with(add().with(controller))
            .with_all(disks.chain(nics))
            .with_all(self.extra_config.iter().map(|(key, value)| option(key, string(value))))
    }
}

impl Vm {
    /// Whether it is powered on.
    pub fn is_on(&self) -> bool {
        self.power == "poweredOn"
    }

    /// Its NICs.
    pub fn nics(&self) -> Vec<&Xml> {
        self.devices.iter().filter(|device| device.at("macAddress").is_some()).collect()
    }

    /// Its devices of one type, such as `VirtualDisk`.
    pub fn devices_of(&self, kind: &str) -> Vec<&Xml> {
        self.devices.iter().filter(|device| device.xsi_type == kind).collect()
    }

    /// The file of each disk.
    pub fn disk_files(&self) -> Vec<&str> {
        self.devices_of("VirtualDisk").into_iter().map(|disk| disk.text("backing/fileName")).collect()
    }

    /// The decoded value of a base64 key such as `guestinfo.userdata`.
    pub fn decoded(&self, key: &str) -> Result<String> {
        let value = self.extra_config.get(key).with_context(|| format!("{} has no {key}", self.name))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(value)?)?)
    }

    /// `guestinfo.metadata`, parsed.
    pub fn metadata(&self) -> Result<Value> {
        Ok(serde_saphyr::from_str(&self.decoded("guestinfo.metadata")?)?)
    }

    fn read(content: &Xml) -> Self {
        let get = |path: &str| content.property(path).cloned().unwrap_or_default();
        let options = get("config.extraConfig").children;
        let options =
            options.iter().map(|option| (option.text("key").to_owned(), option.text("value").to_owned()));
        Self {
            id: content.reference("obj").unwrap_or_default(),
            name: get("name").text,
            folder: get("parent").reference("").unwrap_or_default(),
            pool: get("resourcePool").reference(""),
            bios_uuid: get("config.uuid").text,
            instance_uuid: get("config.instanceUuid").text,
            power: get("runtime.powerState").text,
            hardware_version: get("config.version").text,
            extra_config: options.filter(|(key, _)| !key.starts_with(SET)).collect(),
            devices: get("config.hardware.device").children,
            addresses: get("guest.net")
                .texts("GuestNicInfo/ipAddress")
                .into_iter()
                .map(str::to_owned)
                .collect(),
            is_template: get("config.template").text == "true",
        }
    }
}

impl Admin {
    /// Every VM that is not a template, by name. There is none at first.
    pub async fn vms(&self) -> Result<Vec<Vm>> {
        let traversal = |name: &str, kind: &str, path: &str| {
            let next = ["children", "vms"].map(|name| Xml::new("selectSet").leaf("name", name));
            let spec = Xml::new("selectSet").typed("TraversalSpec").leaf("name", name).leaf("type", kind);
            spec.leaf("path", path).leaf("skip", false).with_all(next)
        };
        let everywhere = Xml::new("objectSet")
            .link("obj", &self.service("rootFolder")?)
            .with(traversal("children", "Folder", "childEntity"))
            .with(traversal("vms", "Datacenter", "vmFolder"));
        let found = self.retrieve("VirtualMachine", &PROPERTIES, everywhere).await?;
        let mut vms: Vec<_> = found.iter().map(Vm::read).filter(|vm| !vm.is_template).collect();
        vms.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(vms)
    }

    /// One VM or template, which must exist.
    pub async fn vm(&self, vm: &Ref) -> Result<Vm> {
        let found =
            self.retrieve("VirtualMachine", &PROPERTIES, Xml::new("objectSet").link("obj", vm)).await?;
        found.first().map(Vm::read).with_context(|| format!("{vm} is no VM"))
    }

    /// Creates a VM that the controller does not own. It is powered off.
    pub async fn add_vm(&self, seed: &VmSeed) -> Result<Vm> {
        let create = Xml::call("CreateVM_Task", &self.find(&seed.folder).await?).with(seed.config());
        let created = self.run_task(&create.link("pool", &self.find(&seed.pool).await?)).await?;
        let vm = created.reference("result").context("no VM came back")?;
        for name in &seed.snapshots {
            self.run_task(&Xml::call("CreateSnapshot_Task", &vm).leaf("name", name)).await?;
        }
        self.vm(&vm).await
    }

    /// Creates a template.
    pub async fn add_template(&self, seed: &VmSeed) -> Result<Vm> {
        let template = self.add_vm(seed).await?.id;
        self.invoke(&Xml::call("MarkAsTemplate", &template)).await?;
        self.vm(&template).await
    }

    /// Gives a VM a new disk at this unit. An empty `file` is put in the VM's folder. `more` is added to
    /// the device.
    pub async fn add_disk(
        &self,
        vm: &Ref,
        unit: u8,
        file: &str,
        mode: &str,
        more: Option<Xml>,
    ) -> Result<()> {
        if let Some((folder, _)) = file.rsplit_once('/') {
            let make = Xml::call("MakeDirectory", &self.service("fileManager")?).leaf("name", folder);
            let make = make.link("datacenter", &self.find(DATACENTER).await?);
            self.invoke(&make.leaf("createParentDirectories", true)).await?;
        }
        let backing = Xml::new("backing").typed("VirtualDiskFlatVer2BackingInfo").leaf("fileName", file);
        let disk = Xml::new("device")
            .typed("VirtualDisk")
            .leaf("key", 2000 + usize::from(unit))
            .with(backing.leaf("diskMode", mode))
            .leaf("controllerKey", SCSI_CONTROLLER_KEY)
            .leaf("unitNumber", unit)
            .leaf("capacityInKB", 1024)
            .with_all(more);
        let add = Xml::new("deviceChange").leaf("operation", "add").leaf("fileOperation", "create");
        self.set_options(vm, [add.with(disk)]).await
    }

    /// Powers a VM on. Its guest reports nothing by itself.
    pub async fn power_on(&self, vm: &Ref) -> Result<()> {
        self.run_task(&Xml::call("PowerOnVM_Task", vm)).await.map(drop)
    }

    /// Powers a VM off.
    pub async fn power_off(&self, vm: &Ref) -> Result<()> {
        self.run_task(&Xml::call("PowerOffVM_Task", vm)).await.map(drop)
    }

    /// Suspends a VM.
    pub async fn suspend(&self, vm: &Ref) -> Result<()> {
        self.run_task(&Xml::call("SuspendVM_Task", vm)).await.map(drop)
    }

    /// Sets a key of a VM's extraConfig.
    pub async fn set_extra_config(&self, vm: &Ref, key: &str, value: &str) -> Result<()> {
        self.set_options(vm, [option(key, string(value))]).await
    }

    /// Sets a read-only property of a VM, such as `runtime.connectionState`.
    pub async fn set_property(&self, vm: &Ref, path: &str, value: Xml) -> Result<()> {
        self.set_options(vm, [option(&format!("{SET}{path}"), value)]).await
    }

    /// Makes the guest report these addresses: one list for each NIC, in order.
    pub async fn set_addresses(&self, vm: &Ref, addresses: &[&[&str]]) -> Result<()> {
        self.set_options(vm, [guest_net(&self.vm(vm).await?, addresses)]).await
    }

    /// Sets whether Tools runs in the guest, and whether the guest can be asked to shut down.
    pub async fn set_tools(&self, vm: &Ref, is_running: bool, can_change_state: bool) -> Result<()> {
        self.set_options(vm, tools(is_running, can_change_state)).await
    }

    /// Starts Tools and reports the first address in one change, so that a scenario never sees only one of
    /// them.
    pub(in crate::vcsim) async fn boot(&self, vm: &Vm, address: &str) -> Result<()> {
        self.set_options(&vm.id, tools(true, true).into_iter().chain([guest_net(vm, &[&[address]])])).await
    }

    /// vcsim lets a template and all its clones share one record of each disk, so that they all name the
    /// files of the latest clone. An edit gives the VM a record of its own.
    pub(in crate::vcsim) async fn separate_disks(&self, vm: &Ref) -> Result<()> {
        let devices = self.property(vm, "config.hardware.device").await?.children;
        let disks = devices.into_iter().filter(|device| device.xsi_type == "VirtualDisk");
        let edit = |disk: Xml| Xml::new("deviceChange").leaf("operation", "edit").with(disk.named("device"));
        self.set_options(vm, disks.map(edit)).await
    }

    async fn set_options(&self, vm: &Ref, options: impl IntoIterator<Item = Xml>) -> Result<()> {
        let call = Xml::call("ReconfigVM_Task", vm).with(Xml::new("spec").with_all(options));
        self.run_task(&call).await.map(drop)
    }
}

fn guest_net(vm: &Vm, addresses: &[&[&str]]) -> Xml {
    let nics = vm.nics().into_iter().enumerate().map(|(index, nic)| {
        let addresses = addresses.get(index).copied().unwrap_or_default();
        let configured = addresses.iter().map(|address| {
            let prefix = if address.contains(':') { 64 } else { 24 };
            Xml::new("ipAddress").leaf("ipAddress", address).leaf("prefixLength", prefix)
        });
        Xml::new("GuestNicInfo")
            .leaf("network", nic.text("deviceInfo/summary"))
            .with_all(addresses.iter().map(|address| Xml::new("ipAddress").holding(address)))
            .leaf("macAddress", nic.text("macAddress"))
            .leaf("connected", true)
            .leaf("deviceConfigId", nic.text("key"))
            .with(Xml::new("ipConfig").with_all(configured))
    });
    option(&format!("{SET}guest.net"), Xml::new("value").typed("ArrayOfGuestNicInfo").with_all(nics))
}

fn tools(is_running: bool, can_change_state: bool) -> [Xml; 2] {
    let status = if is_running { "guestToolsRunning" } else { "guestToolsNotRunning" };
    let supported = Xml::new("value").typed("xsd:boolean").holding(can_change_state);
    [
        option(&format!("{SET}guest.toolsRunningStatus"), string(status)),
        option(&format!("{SET}guest.guestStateChangeSupported"), supported),
    ]
}

fn option(key: &str, value: Xml) -> Xml {
    Xml::new("extraConfig").typed("OptionValue").leaf("key", key).with(value)
}

fn string(text: &str) -> Xml {
    Xml::new("value").typed("xsd:string").holding(text)
}

//! Finds and reads VMs. Nothing here is cached.

use std::collections::BTreeMap;

use super::error::unless_gone;
use super::wire::xml::Element;
use super::{Datacenter, Disk, Error, MoRef, PciDevice, Result, Session, devices};

const PROPERTIES: &[&str] = &[
    "name",
    "recentTask",
    "config.uuid",
    "config.instanceUuid",
    "config.version",
    "config.template",
    "config.files.vmPathName",
    "config.extraConfig",
    "config.hardware.device",
    "runtime.powerState",
    "runtime.connectionState",
    "runtime.host",
    "guest.net",
    "guest.toolsRunningStatus",
    "guest.guestStateChangeSupported",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PowerState {
    #[default]
    Off,
    On,
    Suspended,
}

/// What the guest says of one of its interfaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestNic {
    pub mac: String,
    pub network: String,
    pub connected: bool,
    pub addresses: Vec<String>,
}

/// A VM at one moment. It cannot be printed, as `extra_config` holds bootstrap data.
#[derive(Clone, Default)]
pub struct Vm {
    pub moref: MoRef,
    pub name: String,
    /// `None` while vCenter cannot read the VM's configuration, as during a clone or a storage outage.
    /// The devices and `extra_config` are then empty too.
    pub bios_uuid: Option<String>,
    pub instance_uuid: Option<String>,
    /// The number in `vmx-19`.
    pub hardware_version: Option<u32>,
    pub is_template: bool,
    /// Its configuration file, such as `[ds] worker/worker.vmx`.
    pub config_file: String,
    pub extra_config: BTreeMap<String, String>,
    pub power_state: PowerState,
    /// Why vCenter is out of touch with it: `disconnected`, `orphaned`, `inaccessible` or `invalid`.
    pub disconnection: Option<String>,
    pub host: Option<MoRef>,
    /// The MAC address of each NIC, in order. One that is yet to be assigned is empty.
    pub macs: Vec<String>,
    pub guest_nics: Vec<GuestNic>,
    pub tools_running: bool,
    pub guest_can_change_state: bool,
    pub pci_devices: Vec<PciDevice>,
    pub disks: Vec<Disk>,
    pub recent_tasks: Vec<MoRef>,
}

impl Vm {
    pub fn has_bios_uuid(&self, uuid: Option<&str>) -> bool {
        is_same_uuid(self.bios_uuid.as_deref(), uuid)
    }

    pub fn has_instance_uuid(&self, uuid: Option<&str>) -> bool {
        is_same_uuid(self.instance_uuid.as_deref(), uuid)
    }

    /// The disks that were not made for this VM, to judge by their kind and their place.
    pub fn attached_disks(&self) -> impl Iterator<Item = &Disk> {
        self.disks.iter().filter(|disk| disk.has_life_of_its_own() || !self.keeps_files_beside(disk.file()))
    }

    /// A VM has a folder for its configuration, and one of that name or its own on any other datastore
    /// that holds a disk of its.
    fn keeps_files_beside(&self, file: &str) -> bool {
        let ((home_datastore, home), (datastore, folder)) = (place_of(&self.config_file), place_of(file));
        !folder.is_empty() && (folder == home || datastore != home_datastore && folder == self.name)
    }

    fn parse(moref: &MoRef, properties: &Element) -> Result<Self> {
        let devices = properties.items("config.hardware.device");
        let text = |element: &Element, path: &str| element.get::<String>(path).unwrap_or_default();
        let guest_nic = |nic: &Element| GuestNic {
            mac: text(nic, "macAddress"),
            network: text(nic, "network"),
            connected: nic.get("connected") == Some(true),
            addresses: nic.all("ipAddress").map(|address| address.text.clone()).collect(),
        };
        let version = properties.text_at("config.version").and_then(|version| version.strip_prefix("vmx-"));
        let options = properties.items("config.extraConfig").iter();
        Ok(Self {
            moref: moref.clone(),
            name: properties.require("name")?,
            bios_uuid: properties.get("config.uuid"),
            instance_uuid: properties.get("config.instanceUuid"),
            hardware_version: version.and_then(|number| number.parse().ok()),
            is_template: properties.get("config.template") == Some(true),
            config_file: text(properties, "config.files.vmPathName"),
            // Of several entries with one key, the last stays.
            extra_config: options.map(|option| (text(option, "key"), text(option, "value"))).collect(),
            power_state: match properties.text_at("runtime.powerState") {
                Some("poweredOn") => PowerState::On,
                Some("poweredOff") => PowerState::Off,
                Some("suspended") => PowerState::Suspended,
                _ => return Err(Error::lacks("power state")),
            },
            disconnection: properties
                .get("runtime.connectionState")
                .filter(|state: &String| state != "connected"),
            host: properties.ref_at("runtime.host"),
            macs: devices
                .iter()
                .filter(|device| devices::is_nic(device))
                .map(|nic| text(nic, "macAddress"))
                .collect(),
            guest_nics: properties.items("guest.net").iter().map(guest_nic).collect(),
            tools_running: properties.text_at("guest.toolsRunningStatus") == Some("guestToolsRunning"),
            guest_can_change_state: properties.get("guest.guestStateChangeSupported") == Some(true),
            pci_devices: devices.iter().filter_map(PciDevice::parse).collect(),
            disks: devices::disks(devices)?,
            recent_tasks: properties.items("recentTask").iter().filter_map(Element::as_ref_to).collect(),
        })
    }
}

fn is_same_uuid(one: Option<&str>, other: Option<&str>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// The datastore and the folder of a path such as `[ds] folder/file`.
fn place_of(path: &str) -> (&str, &str) {
    let (datastore, file) = path.split_once("] ").unwrap_or_default();
    (datastore, file.rsplit_once('/').unwrap_or_default().0)
}

impl Session {
    /// `None` only if vCenter says that there is no such object.
    pub async fn vm(&self, vm: &MoRef) -> Result<Option<Vm>> {
        let properties = unless_gone(self.properties(vm, PROPERTIES).await)?;
        properties.map(|properties| Vm::parse(vm, &properties)).transpose()
    }

    pub async fn has_snapshots(&self, vm: &MoRef) -> Result<bool> {
        Ok(self.properties(vm, &["snapshot"]).await?.at("snapshot/rootSnapshotList").is_some())
    }

    /// In every datacenter. Of several that share the UUID, it gives any one.
    pub async fn find_vm_by_bios_uuid(&self, uuid: &str) -> Result<Option<MoRef>> {
        self.find_by_uuid(None, uuid, false).await
    }

    /// In one datacenter, or in all.
    pub async fn find_vm_by_instance_uuid(
        &self,
        datacenter: Option<&Datacenter>,
        uuid: &str,
    ) -> Result<Option<MoRef>> {
        self.find_by_uuid(datacenter, uuid, true).await
    }

    async fn find_by_uuid(
        &self,
        datacenter: Option<&Datacenter>,
        uuid: &str,
        is_instance: bool,
    ) -> Result<Option<MoRef>> {
        let request = Element::method("FindByUuid", &self.well_known("searchIndex").await?)
            .references("datacenter", datacenter.map(|datacenter| &datacenter.moref))
            .field("uuid", uuid)
            .field("vmSearch", true)
            .field("instanceUuid", is_instance);
        Ok(self.forgetting_if_gone(self.read(&request).await)?.ref_at("returnval"))
    }

    /// A folder that is gone is an error, after which its name is resolved afresh.
    pub async fn find_vm_by_name(&self, folder: &MoRef, name: &str) -> Result<Option<MoRef>> {
        let request = Element::method("FindChild", &self.well_known("searchIndex").await?)
            .reference("entity", folder)
            .field("name", name);
        let child = self.forgetting_if_gone(self.read(&request).await)?.ref_at("returnval");
        Ok(child.filter(|child| child.kind == "VirtualMachine"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::xml;
    use super::*;

    #[test]
    fn the_last_entry_of_a_key_wins_and_nics_keep_their_order() {
        let properties = xml(r#"<p><name>a</name><runtime.powerState>poweredOn</runtime.powerState>
            <config.version>vmx-09</config.version>
            <config.extraConfig>
              <o><key>k</key><value>old</value></o><o><key>k</key><value>new</value></o>
            </config.extraConfig>
            <config.hardware.device>
              <d xsi:type="VirtualVmxnet3"><macAddress>bb</macAddress></d>
              <d xsi:type="VirtualDisk"><key>2000</key></d>
              <d xsi:type="VirtualE1000e"><macAddress>aa</macAddress></d>
            </config.hardware.device></p>"#);
        let vm = Vm::parse(&MoRef::default(), &properties).unwrap();
        assert_eq!(vm.extra_config["k"], "new");
        assert_eq!(vm.macs, ["bb", "aa"]);
        assert_eq!((vm.hardware_version, vm.disks[0].key, vm.bios_uuid), (Some(9), 2000, None));
    }

    #[test]
    fn a_disk_counts_as_attached_by_its_kind_or_by_its_place() {
        let is_attached = |file: &str, mode: &str, more: &str| {
            let properties = xml(&format!(
                r#"<p><name>a</name><runtime.powerState>poweredOff</runtime.powerState>
                <config.files.vmPathName>[ds] a_1/a.vmx</config.files.vmPathName>
                <config.hardware.device><d xsi:type="VirtualDisk"><key>2000</key>
                  <backing><fileName>{file}</fileName><diskMode>{mode}</diskMode></backing>{more}
                </d></config.hardware.device></p>"#
            ));
            Vm::parse(&MoRef::default(), &properties).unwrap().attached_disks().count() == 1
        };
        for own in ["[ds] a_1/a.vmdk", "[ds] a_1/a-000001.vmdk", "[other] a_1/a.vmdk", "[other] a/a_2.vmdk"] {
            assert!(!is_attached(own, "persistent", ""), "{own}");
        }
        for foreign in ["[ds] kubevols/a.vmdk", "[ds] a/a.vmdk", "[ds] a.vmdk", "[ds] a_1/sub/a.vmdk", ""] {
            assert!(is_attached(foreign, "persistent", ""), "{foreign}");
        }
        assert!(is_attached("[ds] a_1/a.vmdk", "independent_persistent", ""));
        assert!(is_attached("[ds] a_1/a.vmdk", "persistent", "<vDiskId><id>7</id></vDiskId>"));
    }

    #[test]
    fn a_missing_power_state_is_not_taken_for_off() {
        assert!(Vm::parse(&MoRef::default(), &xml("<p><name>a</name></p>")).is_err());
    }
}

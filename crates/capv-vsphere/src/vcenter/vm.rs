//! Finds and reads VMs. Nothing here is cached.

use std::collections::BTreeMap;

use super::digest::Digest;
use super::error::unless_gone;
use super::wire::xml::Element;
use super::{Datacenter, Disk, Error, MoRef, Network, PciDevice, Result, Session, devices};

const PROPERTIES: &[&str] = &[
    "name",
    "recentTask",
    "config.uuid",
    "config.instanceUuid",
    "config.version",
    "config.template",
    "config.changeVersion",
    "config.modified",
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

/// One network interface, as the guest reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestNic {
    pub mac: String,
    pub network: String,
    pub connected: bool,
    pub addresses: Vec<String>,
}

/// The state of a VM when it was read. It does not implement `Debug`, because `extra_config` holds bootstrap
/// data.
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
    /// Set if vCenter has lost contact with the VM: `disconnected`, `orphaned`, `inaccessible` or `invalid`.
    pub disconnection: Option<String>,
    pub host: Option<MoRef>,
    /// The MAC address of each NIC, in order. It is empty if vCenter has not assigned it yet.
    pub macs: Vec<String>,
    /// The network of each NIC, in the same order.
    pub networks: Vec<Option<Network>>,
    pub guest_nics: Vec<GuestNic>,
    pub tools_running: bool,
    pub guest_can_change_state: bool,
    pub pci_devices: Vec<PciDevice>,
    pub disks: Vec<Disk>,
    pub recent_tasks: Vec<MoRef>,
    pub(super) digest: Digest,
}

impl Vm {
    pub fn has_bios_uuid(&self, uuid: Option<&str>) -> bool {
        is_same_uuid(self.bios_uuid.as_deref(), uuid)
    }

    pub fn has_instance_uuid(&self, uuid: Option<&str>) -> bool {
        is_same_uuid(self.instance_uuid.as_deref(), uuid)
    }

    /// The disks that were attached after the clone, judging by their type and their folder.
    pub fn attached_disks(&self) -> impl Iterator<Item = &Disk> {
        self.disks.iter().filter(|disk| disk.is_volume() || !self.is_in_own_folder(disk.file()))
    }

    /// Whether a file is in one of the VM's own folders. One folder holds its configuration. On any other
    /// datastore, its folder has the same name as that one, or the VM's name.
    fn is_in_own_folder(&self, file: &str) -> bool {
        let ((home_datastore, home), (datastore, folder)) =
            (datastore_and_folder(&self.config_file), datastore_and_folder(file));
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
        let nics = devices.iter().filter(|device| devices::is_nic(device));
        let macs: Vec<_> = nics.map(|nic| text(nic, "macAddress")).collect();
        Ok(Self {
            moref: moref.clone(),
            name: properties.require("name")?,
            bios_uuid: properties.get("config.uuid"),
            instance_uuid: properties.get("config.instanceUuid"),
            hardware_version: version.and_then(|number| number.parse().ok()),
            is_template: properties.get("config.template") == Some(true),
            config_file: text(properties, "config.files.vmPathName"),
            // If several entries have the same key, the last one wins.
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
            digest: Digest::new(properties, macs.clone()),
            macs,
            guest_nics: properties.items("guest.net").iter().map(guest_nic).collect(),
            networks: devices.iter().filter(|device| devices::is_nic(device)).map(Network::of_nic).collect(),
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
fn datastore_and_folder(path: &str) -> (&str, &str) {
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

    /// Searches every datacenter. If several VMs share the UUID, vCenter returns any one of them.
    pub async fn find_vm_by_bios_uuid(&self, uuid: &str) -> Result<Option<MoRef>> {
        self.find_by_uuid(None, uuid, false).await
    }

    /// Searches one datacenter, or all of them.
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
        let request = Element::method("FindByUuid", &self.service_object("searchIndex").await?)
            .references("datacenter", datacenter.map(|datacenter| &datacenter.moref))
            .field("uuid", uuid)
            .field("vmSearch", true)
            .field("instanceUuid", is_instance);
        Ok(self.forgetting_if_gone(self.read(&request).await)?.ref_at("returnval"))
    }

    /// It is an error if the folder is gone. The cache is then emptied, so that the folder's name is resolved
    /// again.
    pub async fn find_vm_by_name(&self, folder: &MoRef, name: &str) -> Result<Option<MoRef>> {
        let request = Element::method("FindChild", &self.service_object("searchIndex").await?)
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

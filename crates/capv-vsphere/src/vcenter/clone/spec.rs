//! Builds the CloneVM_Task request.

use super::{Allocation, CloneMode, ClonePlan, CloneRequest, CryptoKey, NewNic, Template, disks};
use crate::vcenter::lifecycle::extra_config;
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, Network, Result, devices};

const DEFAULT_MEMORY_MIB: i64 = 2048;

impl CloneRequest {
    /// Checks the request against its template, and chooses the clone mode.
    pub fn plan(self, template: &Template) -> Result<ClonePlan> {
        if self.memory_mib < 0 || self.cores_per_socket.is_some_and(i32::is_negative) {
            return Err(Error::Invalid("memoryMiB and numCoresPerSocket cannot be negative".into()));
        }
        let snapshot = match self.mode {
            CloneMode::Linked => {
                template.snapshot(self.snapshot.as_deref().filter(|name| !name.is_empty()))?
            }
            CloneMode::Full => None,
        };
        let mode = if snapshot.is_some() { CloneMode::Linked } else { CloneMode::Full };

        let disks = devices::disks(&template.devices)?;
        let mut keys = devices::new_keys();
        let mut device_changes =
            if mode == CloneMode::Full { disks::growth(&self, &disks)? } else { Vec::new() };
        device_changes.extend(disks::additions(
            &self.data_disks,
            disks.first(),
            &template.devices,
            &mut keys,
        )?);
        let old_nics = template.devices.iter().filter(|device| devices::is_nic(device));
        device_changes.extend(old_nics.map(|nic| devices::change("remove", nic)));
        device_changes
            .extend(self.nics.iter().zip(keys).map(|(nic, key)| devices::change("add", &vmxnet3(nic, key))));

        let disk_locators = disks.iter().map(|disk| disks::locator(disk, &self.datastore, mode)).collect();
        let source = template.moref.clone();
        let plan = ClonePlan { mode, snapshot, source, request: self, device_changes, disk_locators };
        plan.to_request(None).check()?;
        Ok(plan)
    }
}

impl ClonePlan {
    pub(super) fn to_request(&self, key: Option<&CryptoKey>) -> Element {
        let request = &self.request;
        let move_type = match self.mode {
            CloneMode::Linked => "createNewChildDiskBacking",
            CloneMode::Full => "moveAllDiskBackingsAndConsolidate",
        };
        let location = Element::new("location")
            .reference("folder", &request.folder)
            .reference("datastore", &request.datastore)
            .field("diskMoveType", move_type)
            .reference("pool", &request.pool)
            .with_all(self.disk_locators.clone());
        let spec = Element::new("spec")
            .with(location)
            .field("template", false)
            .with(self.config(key))
            .field("powerOn", false)
            .references("snapshot", &self.snapshot);
        Element::method("CloneVM_Task", &self.source)
            .reference("folder", &request.folder)
            .field("name", &request.name)
            .with(spec)
    }

    fn config(&self, key: Option<&CryptoKey>) -> Element {
        let request = &self.request;
        Element::new("config")
            .field("instanceUuid", &request.instance_uuid)
            .with(Element::new("flags").field("diskUuidEnabled", true))
            .field("numCPUs", request.cpus)
            .fields("numCoresPerSocket", request.cores_per_socket)
            .field("memoryMB", if request.memory_mib == 0 { DEFAULT_MEMORY_MIB } else { request.memory_mib })
            .with_all(self.device_changes.clone())
            .with_all(allocation("cpuAllocation", request.cpu_allocation))
            .with_all(allocation("memoryAllocation", request.memory_allocation))
            .with_all(extra_config(&request.extra_config))
            // cloud-init would prefer the template's vApp properties to guestinfo.
            .field("vAppConfigRemoved", true)
            .fields("memoryReservationLockedToMax", request.has_pci_devices.then_some(true))
            .fields("nestedHVEnabled", request.nested_hv)
            .with_all(request.crypto_profile.as_ref().map(|policy| policy.to_profile("vmProfile")))
            .with_all(key.map(encryption))
            .fields("migrateEncryption", &request.migrate_encryption)
            .fields("ftEncryptionMode", &request.ft_encryption_mode)
    }
}

fn allocation(name: &str, allocation: Allocation) -> Option<Element> {
    let shares = |shares| Element::new("shares").field("shares", shares).field("level", "custom");
    let element = Element::new(name)
        .fields("reservation", allocation.reservation)
        .fields("limit", allocation.limit)
        .with_all(allocation.shares.map(shares));
    Some(element).filter(|element| !element.children.is_empty())
}

fn encryption(key: &CryptoKey) -> Element {
    let provider = Element::new("providerId").field("id", &key.provider);
    Element::typed("crypto", "CryptoSpecEncrypt")
        .with(Element::new("cryptoKeyId").field("keyId", &key.id).with(provider))
}

fn vmxnet3(nic: &NewNic, key: i32) -> Element {
    let backing = match &nic.network {
        Network::Standard { name } => {
            Element::typed("backing", "VirtualEthernetCardNetworkBackingInfo").field("deviceName", name)
        }
        Network::Distributed { switch_uuid, port_group_key } => {
            Element::typed("backing", "VirtualEthernetCardDistributedVirtualPortBackingInfo").with(
                Element::new("port").field("switchUuid", switch_uuid).field("portgroupKey", port_group_key),
            )
        }
        Network::Opaque { id, kind } => {
            Element::typed("backing", "VirtualEthernetCardOpaqueNetworkBackingInfo")
                .field("opaqueNetworkId", id)
                .field("opaqueNetworkType", kind)
        }
    };
    let connectable = Element::new("connectable")
        .field("startConnected", true)
        .field("allowGuestControl", true)
        .field("connected", true);
    let mac = nic.mac.as_ref().filter(|mac| !mac.is_empty());
    Element::typed("device", "VirtualVmxnet3")
        .field("key", key)
        .with(backing)
        .with(connectable)
        // Without an address type, vCenter assigns a MAC address at once. With `generated`, the host would
        // assign it only at the first power-on.
        .fields("addressType", mac.map(|_| "manual"))
        .fields("macAddress", mac)
}

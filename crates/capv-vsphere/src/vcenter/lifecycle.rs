//! Mutating calls on an existing VM. All except the guest shutdown return a task.

use std::collections::BTreeMap;

use keelson_core::cloud::Verb;
use keelson_core::{DestroyPermit, Permit};

use super::wire::xml::Element;
use super::{Disk, MoRef, PciDevice, PolicyId, Result, Session, Vm, devices};

impl Session {
    /// Sets these keys and leaves the others. An empty value removes its key.
    pub async fn set_extra_config(
        &self,
        permit: Permit<'_>,
        vm: &MoRef,
        entries: &BTreeMap<String, String>,
    ) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &reconfigure(vm, extra_config(entries))).await
    }

    pub async fn add_pci_devices(
        &self,
        permit: Permit<'_>,
        vm: &MoRef,
        devices: &[PciDevice],
    ) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &reconfigure(vm, pci_additions(devices))).await
    }

    /// Applies a storage policy to the VM, and to its disks with these keys.
    pub async fn apply_policy(
        &self,
        permit: Permit<'_>,
        vm: &Vm,
        policy: &PolicyId,
        disk_keys: &[i32],
    ) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &reconfigure(&vm.moref, policy_changes(vm, policy, disk_keys)))
            .await
    }

    /// `version` is the number in `vmx-19`.
    pub async fn upgrade_hardware(&self, permit: Permit<'_>, vm: &MoRef, version: u32) -> Result<MoRef> {
        self.start_task(
            Verb::Post(&permit),
            &Element::method("UpgradeVM_Task", vm).field("version", format!("vmx-{version:02}")),
        )
        .await
    }

    pub async fn power_on(&self, permit: Permit<'_>, vm: &MoRef) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &Element::method("PowerOnVM_Task", vm)).await
    }

    pub async fn power_off(&self, permit: Permit<'_>, vm: &MoRef) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &Element::method("PowerOffVM_Task", vm)).await
    }

    /// Asks the guest to shut down. vCenter returns no task for this, so the caller must watch the power
    /// state.
    pub async fn shut_down_guest(&self, permit: Permit<'_>, vm: &MoRef) -> Result<()> {
        self.mutate(Verb::Post(&permit), &Element::method("ShutdownGuest", vm)).await.map(drop)
    }

    /// Removes all snapshots. Their changes are merged into the disks, so no data is lost.
    pub async fn remove_snapshots(&self, permit: Permit<'_>, vm: &MoRef) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &Element::method("RemoveAllSnapshots_Task", vm)).await
    }

    /// Detaches disks. The request has no file operation, so the disks' files are kept.
    pub async fn detach_disks(&self, permit: Permit<'_>, vm: &MoRef, disks: &[Disk]) -> Result<MoRef> {
        let removals: Vec<_> = disks.iter().map(|disk| devices::change("remove", &disk.device)).collect();
        self.start_task(Verb::Post(&permit), &reconfigure(vm, removals)).await
    }

    /// Deletes the VM, with the files of every disk that is still attached.
    pub async fn destroy(&self, permit: DestroyPermit<'_>, vm: &MoRef) -> Result<MoRef> {
        self.start_task(Verb::Post(&permit), &Element::method("Destroy_Task", vm)).await
    }
}

fn reconfigure(vm: &MoRef, changes: impl IntoIterator<Item = Element>) -> Element {
    Element::method("ReconfigVM_Task", vm).with(Element::new("spec").with_all(changes))
}

pub(super) fn extra_config(entries: &BTreeMap<String, String>) -> impl Iterator<Item = Element> {
    entries.iter().map(|(key, value)| {
        Element::typed("extraConfig", "OptionValue")
            .field("key", key)
            .with(Element::typed("value", "xsd:string").with_text(value))
    })
}

fn pci_additions(devices: &[PciDevice]) -> impl Iterator<Item = Element> {
    devices
        .iter()
        .zip(devices::new_keys())
        .map(|(device, key)| devices::change("add", &device.to_device(key)))
}

fn policy_changes(vm: &Vm, policy: &PolicyId, disk_keys: &[i32]) -> Vec<Element> {
    let disks = vm.disks.iter().filter(|disk| disk_keys.contains(&disk.key));
    let edits = disks.map(|disk| devices::change("edit", &disk.device).with(policy.to_profile("profile")));
    edits.chain([policy.to_profile("vmProfile")]).collect()
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_outline, xml};
    use super::*;

    #[test]
    fn pci_devices_are_added_in_schema_order_and_read_back_the_same() {
        let devices = [
            PciDevice::Vgpu { profile: "grid".into() },
            PciDevice::Passthrough { vendor_id: 1, device_id: 2, label: "x".into() },
        ];
        let request = reconfigure(&MoRef::new("VirtualMachine", "vm-1"), pci_additions(&devices));
        assert_outline(
            &request,
            "ReconfigVM_Task(_this=VirtualMachine:vm-1 spec(
               deviceChange(operation=add device:VirtualPCIPassthrough(key=-100
                 backing:VirtualPCIPassthroughVmiopBackingInfo(vgpu=grid)))
               deviceChange(operation=add device:VirtualPCIPassthrough(key=-101
                 backing:VirtualPCIPassthroughDynamicBackingInfo(deviceName=
                   allowedDevice(vendorId=1 deviceId=2) customLabel=x)))))",
        );
        let read: Vec<_> = request.descendants().filter_map(PciDevice::parse).collect();
        assert!(devices.iter().all(|device| read.contains(device)));
    }

    #[test]
    fn a_policy_goes_on_the_vm_and_only_the_named_disks() {
        let disk = |key| xml(&format!(r#"<d xsi:type="VirtualDisk"><key>{key}</key><new>kept</new></d>"#));
        let vm = Vm { disks: devices::disks(&[disk(1), disk(2)]).unwrap(), ..Vm::default() };
        assert_outline(
            &Element::new("spec").with_all(policy_changes(&vm, &PolicyId("p".into()), &[2])),
            "spec(deviceChange(operation=edit device:VirtualDisk(key=2 new=kept)
                    profile:VirtualMachineDefinedProfileSpec(profileId=p))
                  vmProfile:VirtualMachineDefinedProfileSpec(profileId=p))",
        );
    }
}

//! Configures and starts an existing VM, and reports its guest's addresses.
//!
//! Each operation first checks whether it is needed, so a VM that matches its spec gets no mutating call.

use std::collections::BTreeMap;

use keelson_conditions::Condition;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Defer, Failure, Permit, Result, SYNCED};

use super::bootstrap::{self, METADATA_KEY};
use super::ip_claims::AddressedDevices;
use super::record::VmRecord;
use super::{VmPass, metadata, netplan, network, status};
use crate::api::{self, NetworkDevice};
use crate::conditions::{self, PROVISIONED, reason};
use crate::vcenter::{PciDevice, PowerState, Vm, VmAction};

const PCI_DEVICES_DETACHED: &str = "PCIDevicesDetached";

impl VmPass<'_> {
    pub(super) async fn configure(&mut self, mut vm: Vm, addressed: AddressedDevices) -> Result<()> {
        // A VM that is about to be started is remembered afterwards, or its start would cause another pass.
        if vm.power_state != PowerState::Off || vm.disconnection.is_some() {
            self.remember(&vm);
        }
        ensure_connected(&vm)?;
        match (vm.power_state, addressed) {
            (PowerState::Suspended, _) => {
                self.report_stop(&vm.moref, VmAction::Suspend).await;
                let cause = "it is suspended; resume it or power it off";
                return Err(Failure::new("run the VM", cause).with_reason(reason::NOT_PROVISIONED).into());
            }
            (PowerState::Off, addressed) => {
                self.show_powering_on(&vm).await?;
                self.configure_and_power_on(&vm, addressed).await?;
                let started = self.read(&vm.moref).await?;
                vm = started.ok_or_else(|| Failure::new("power on the VM", "it no longer exists"))?;
                self.remember(&vm);
                if self.has_only_progress_to_show() {
                    self.pass.defer_status();
                }
            }
            (PowerState::On, addressed) => {
                if let Ok(devices) = addressed {
                    self.write_metadata(&vm, &devices).await.defer()?;
                }
                self.join_module(&vm).await.defer()?;
                self.join_group(&vm).await.defer()?;
            }
        }
        self.attach_tags(&vm).await?;
        self.report_unapplied_devices(&vm).await?;
        self.report_status(&vm).await
    }

    /// The status of a VM that somebody has stopped is written at once, because starting it can take long.
    async fn show_powering_on(&mut self, vm: &Vm) -> Result<()> {
        let stop = self.report_stop(&vm.moref, VmAction::PowerOff).await;
        let status = self.pass.status_mut();
        let Some(stop) = stop else {
            status::mark_unprovisioned(status, reason::POWERING_ON, "the VM is being powered on");
            return Ok(());
        };
        status::mark_unprovisioned(status, reason::POWERING_ON, &format!("{stop}, and is being powered on"));
        status::summarise_ready(status);
        self.pass.save_status().await
    }

    /// Whether the stored status of a new VM can stand for one more poll interval, in which its guest may boot.
    /// It must show no error, and already name the module that a deletion has to leave.
    fn has_only_progress_to_show(&self) -> bool {
        self.object.status.as_ref().is_some_and(|stored| {
            stored.conditions.get(PROVISIONED).is_some_and(|it| it.reason == reason::WAITING_FOR_CLONE)
                && stored.conditions.is_true(SYNCED)
                && stored.module_uuid == self.pass.status().module_uuid
        })
    }

    /// Makes the changes that need the VM to be off, and then powers it on.
    async fn configure_and_power_on(&mut self, vm: &Vm, addressed: AddressedDevices) -> Result<()> {
        let (session, name) = (self.session, self.name);
        self.upgrade_hardware(vm).await.defer()?;
        let missing = missing_pci_devices(&self.object.spec.clone.pci_devices, &vm.pci_devices)?;
        if !missing.is_empty() {
            let change = Change::update(
                "VM",
                format!("{name}: add {} PCI device(s)", missing.len()),
                "pciDevices names them",
            );
            let add = async |permit: Permit<'_>| session.add_pci_devices(permit, &vm.moref, &missing).await;
            self.run_task(vm, "add PCI devices", change, add).await.defer()?;
        }
        let devices =
            addressed.map_err(|awaited| self.wait(reason::WAITING_FOR_IP_ADDRESS, awaited, None))?;
        self.write_metadata(vm, &devices).await.defer()?;
        self.apply_policy(vm).await.defer()?;
        self.join_group(vm).await.defer()?;
        self.join_module(vm).await.defer()?;
        let change = Change::update("VM", format!("{name}: power it on"), "it is off").with_field(
            "powerState",
            "poweredOff",
            "poweredOn",
        );
        self.run_task(vm, "power on the VM", change, async |permit| session.power_on(permit, &vm.moref).await)
            .await
    }

    async fn upgrade_hardware(&mut self, vm: &Vm) -> Result<()> {
        const ATTEMPT: &str = "upgrade the VM's hardware";
        let Some(text) = &self.object.spec.clone.hardware_version else { return Ok(()) };
        let wanted = (text.strip_prefix("vmx-").and_then(|number| number.parse().ok())).ok_or_else(|| {
            Failure::new(ATTEMPT, format!("spec.hardwareVersion is {text:?}, not like vmx-19")).permanent()
        })?;
        if vm.hardware_version.is_some_and(|current| current >= wanted) {
            return Ok(());
        }
        let (session, change) = (
            self.session,
            Change::update(
                "VM",
                format!("{}: upgrade it to {text}", self.name),
                "its hardware version is older",
            )
            .with_field(
                "hardwareVersion",
                vm.hardware_version.map(|it| format!("vmx-{it}")),
                text,
            ),
        );
        self.run_task(vm, ATTEMPT, change, async |permit| {
            session.upgrade_hardware(permit, &vm.moref, wanted).await
        })
        .await
    }

    /// Writes `guestinfo.metadata`. This cannot be part of the clone, because it needs the NICs' MAC
    /// addresses.
    async fn write_metadata(&mut self, vm: &Vm, devices: &[NetworkDevice]) -> Result<()> {
        const ATTEMPT: &str = "write the guest's metadata";
        let macs: Vec<_> = vm.macs.iter().map(String::as_str).collect();
        let is_on = vm.power_state == PowerState::On;
        if macs.contains(&"") {
            let (message, poll) =
                ("waiting for vCenter to give each NIC a MAC address", self.reconciler.waits.poll);
            return if is_on {
                Ok(())
            } else {
                Err(self.wait(reason::POWERING_ON, message.into(), Some(poll)))
            };
        }
        let render = |devices: &[NetworkDevice], routes: &[api::Route]| {
            metadata::render(self.name, devices, routes, &macs).map_err(|error| Failure::new(ATTEMPT, error))
        };
        let routes = &self.object.spec.clone.network.routes;
        // A device that was added to the spec after the clone has no NIC.
        let wanted = render(&netplan::adapt(&devices[..devices.len().min(macs.len())], routes), &[])?;
        let stored = bootstrap::stored_metadata(vm);
        let is_stored = |document: &str| metadata::is_equivalent(document, &String::from_utf8_lossy(&stored));
        // A running VM may have metadata that was not adapted for netplan. Its guest has accepted that, as
        // one without netplan does, so it is not rewritten.
        if is_stored(&wanted) || is_on && is_stored(&render(devices, routes)?) {
            return Ok(());
        }
        let (session, entries) =
            (self.session, BTreeMap::from(bootstrap::encode(METADATA_KEY, wanted.as_bytes())));
        let change = Change::update(
            "VM",
            format!("{}: write its host name and network settings", self.name),
            "its guestinfo.metadata differs from the spec",
        )
        .with_differences(&metadata::as_field(&stored), &metadata::as_field(wanted.as_bytes()));
        self.run_task(vm, ATTEMPT, change, async |permit| {
            session.set_extra_config(permit, &vm.moref, &entries).await
        })
        .await
    }

    /// Applies the storage policy, but only before the first start. Later the VM may have CSI volumes, which
    /// have their own policies.
    async fn apply_policy(&mut self, vm: &Vm) -> Result<()> {
        let session = self.session;
        let is_new = self.pass.status().ready != Some(true);
        let Some(name) = self.object.spec.clone.storage_policy_name.as_ref().filter(|_| is_new) else {
            return Ok(());
        };
        let attempt = format!("apply the storage policy {name}");
        let policy = session.policy(name).await.attempt(&attempt)?;
        let mut disks = session.disks_without_policy(vm, &policy).await.attempt(&attempt)?;
        // A restored object has no status, so it looks new even if its VM has run.
        let foreign = VmRecord::of(&self.pass.object().metadata)?.foreign_disks(vm);
        disks.retain(|key| foreign.iter().all(|disk| disk.key != *key));
        if disks.is_empty() {
            return Ok(());
        }
        let change = Change::update("VM", format!("{}: {attempt}", self.name), "some of its disks lack it");
        self.run_task(vm, &attempt, change, async |permit| {
            session.apply_policy(permit, vm, &policy, &disks).await
        })
        .await
    }

    async fn report_status(&mut self, vm: &Vm) -> Result<()> {
        if let Some(host) = &vm.host {
            let name = self.session.host_name(host).await.attempt("read the VM's host")?;
            self.report_migration(&vm.moref, &name).await;
            self.pass.status_mut().host = Some(name);
        }
        let nics = network::statuses(&vm.macs, &vm.guest_nics);
        let addresses = network::addresses(&nics);
        self.report_addresses(&addresses);
        let status = self.pass.status_mut();
        // A guest reports no address while it reboots. A ready VM keeps its last known addresses.
        if !addresses.is_empty() || status.ready != Some(true) {
            (status.network, status.addresses) = (nics, addresses);
        }
        if status.addresses.is_empty() {
            let message = "waiting for the guest to report an IP address, which needs VMware Tools".into();
            return Err(self.wait(
                reason::WAITING_FOR_IP_ALLOCATION,
                message,
                Some(self.reconciler.waits.poll),
            ));
        }
        status.ready = Some(true);
        status.conditions.set(conditions::provisioned());

        if missing_pci_devices(&self.object.spec.clone.pci_devices, &vm.pci_devices)?.is_empty() {
            status.conditions.remove(PCI_DEVICES_DETACHED);
            return Ok(());
        }
        let failure = Failure::new(
            "add PCI devices",
            "some are missing from the running VM; power it off to have them added",
        );
        status.conditions.set(Condition::no(PCI_DEVICES_DETACHED, "NotFound", failure.to_string()));
        Err(failure.into())
    }
}

/// Fails if vCenter has lost contact with the VM. Its properties are then outdated, and no task on it can
/// succeed.
fn ensure_connected(vm: &Vm) -> Result<(), Failure> {
    let cause = match vm.disconnection.as_deref() {
        None => return Ok(()),
        Some("disconnected") => "its host is disconnected from vCenter".into(),
        Some("orphaned") => "it is orphaned: its host no longer knows it".into(),
        Some(state) => format!("vCenter reports it as {state}"),
    };
    let failure = Failure::new("run the VM", cause);
    // A guest that was running is usually still running, so its VM stays provisioned.
    Err(if vm.power_state == PowerState::On { failure } else { failure.with_reason(reason::NOT_PROVISIONED) })
}

/// The wanted PCI devices that the VM lacks. Each present device matches only one, because a VM can have
/// several identical devices.
fn missing_pci_devices(wanted: &[api::PciDevice], present: &[PciDevice]) -> Result<Vec<PciDevice>, Failure> {
    let (mut unmatched, mut missing) = (present.to_vec(), Vec::new());
    for (index, device) in wanted.iter().enumerate() {
        let device = match (&device.vgpu_profile, device.vendor_id, device.device_id) {
            (Some(profile), ..) => PciDevice::Vgpu { profile: profile.clone() },
            (None, Some(vendor_id), Some(device_id)) => PciDevice::Passthrough {
                vendor_id,
                device_id,
                label: device.custom_label.clone().unwrap_or_default(),
            },
            _ => {
                let cause = format!(
                    "pciDevices[{index}] has neither a vGPUProfile nor both a vendorId and a deviceId"
                );
                return Err(Failure::new("add PCI devices", cause).permanent());
            }
        };
        match unmatched.iter().position(|candidate| *candidate == device) {
            Some(position) => drop(unmatched.swap_remove(position)),
            None => missing.push(device),
        }
    }
    Ok(missing)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_present_device_matches_one_wanted_device() {
        let wanted: Vec<_> =
            from_value(json!([{"vGPUProfile": "a"}, {"vGPUProfile": "a"}, {"vendorId": 1, "deviceId": 2}]))
                .unwrap();
        let (gpu, card) = (
            PciDevice::Vgpu { profile: "a".into() },
            PciDevice::Passthrough { vendor_id: 1, device_id: 2, label: String::new() },
        );
        assert_eq!(missing_pci_devices(&wanted, &[card, gpu.clone()]).unwrap(), [gpu]);
        assert!(missing_pci_devices(&from_value::<Vec<_>>(json!([{"vendorId": 1}])).unwrap(), &[]).is_err());
    }
}

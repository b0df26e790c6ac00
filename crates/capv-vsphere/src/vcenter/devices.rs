//! Virtual devices. An existing device is kept as the XML that vCenter sent, so that an edit loses no field.

use super::Result;
use super::wire::xml::Element;

#[derive(Clone)]
pub struct Disk {
    pub key: i32,
    pub(super) device: Element,
}

impl Disk {
    /// Such as `[ds] worker/worker.vmdk`.
    pub fn file(&self) -> &str {
        self.device.text_at("backing/fileName").unwrap_or_default()
    }

    /// Whether it is a first-class disk, as CSI's volumes are, or independent, as older volumes are.
    pub(super) fn is_volume(&self) -> bool {
        self.device.at("vDiskId").is_some()
            || self.device.text_at("backing/diskMode").is_some_and(|mode| mode.starts_with("independent"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PciDevice {
    Vgpu {
        profile: String,
    },
    /// An empty `label` means that there is none.
    Passthrough {
        vendor_id: i32,
        device_id: i32,
        label: String,
    },
}

impl PciDevice {
    /// Returns `None` if the device is not a PCI device, or is tied to a slot of one host.
    pub(super) fn parse(device: &Element) -> Option<Self> {
        let backing = device.at("backing").filter(|_| device.class() == "VirtualPCIPassthrough")?;
        if let Some(profile) = backing.get("vgpu") {
            return Some(Self::Vgpu { profile });
        }
        Some(Self::Passthrough {
            vendor_id: backing.get("allowedDevice/vendorId")?,
            device_id: backing.get("allowedDevice/deviceId")?,
            label: backing.get("customLabel").unwrap_or_default(),
        })
    }

    pub(super) fn to_device(&self, key: i32) -> Element {
        let backing = match self {
            Self::Vgpu { profile } => {
                Element::typed("backing", "VirtualPCIPassthroughVmiopBackingInfo").field("vgpu", profile)
            }
            Self::Passthrough { vendor_id, device_id, label } => {
                Element::typed("backing", "VirtualPCIPassthroughDynamicBackingInfo")
                    .field("deviceName", "")
                    .with(
                        Element::new("allowedDevice")
                            .field("vendorId", vendor_id)
                            .field("deviceId", device_id),
                    )
                    .fields("customLabel", Some(label).filter(|label| !label.is_empty()))
            }
        };
        Element::typed("device", "VirtualPCIPassthrough").field("key", key).with(backing)
    }
}

pub(super) fn is_nic(device: &Element) -> bool {
    let families =
        ["VirtualVmxnet", "VirtualE1000", "VirtualPCNet32", "VirtualSriovEthernet", "VirtualEthernet"];
    families.iter().any(|family| device.class().starts_with(family))
}

pub(super) fn disks(devices: &[Element]) -> Result<Vec<Disk>> {
    let disks = devices.iter().filter(|device| device.class() == "VirtualDisk");
    disks.map(|device| Ok(Disk { key: device.require("key")?, device: device.renamed("device") })).collect()
}

/// An `add`, `edit` or `remove` of a device.
pub(super) fn change(operation: &str, device: &Element) -> Element {
    Element::new("deviceChange").field("operation", operation).with(device.renamed("device"))
}

/// Temporary keys for the new devices of one request. They only need to be distinct, because vCenter replaces
/// them.
pub(super) fn new_keys() -> impl Iterator<Item = i32> {
    (100..).map(|number: i32| -number)
}

//! The disks of a clone.

use super::{CloneMode, CloneRequest, DataDisk, Provisioning};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Disk, Error, MoRef, Result, devices};

const KIB_PER_GIB: i64 = 1024 * 1024;
const UNITS_PER_CONTROLLER: i32 = 30;

/// Places one disk. Without a locator for each disk, vCenter makes a linked clone a full one, or leaves it on
/// the template's datastore.
pub(super) fn locator(disk: &Disk, datastore: &MoRef, mode: CloneMode) -> Element {
    let move_type = match mode {
        CloneMode::Linked => "createNewChildDiskBacking",
        CloneMode::Full => "moveAllDiskBackingsAndDisallowSharing",
    };
    let backing =
        disk.device.at("backing").filter(|backing| backing.class() == "VirtualDiskFlatVer2BackingInfo");
    Element::new("disk")
        .field("diskId", disk.key)
        .reference("datastore", datastore)
        .field("diskMoveType", move_type)
        .with_all(backing.map(|backing| backing.renamed("diskBackingInfo")))
}

/// The device changes that grow the template's disks to the requested sizes.
pub(super) fn growth(request: &CloneRequest, disks: &[Disk]) -> Result<Vec<Element>> {
    if disks.is_empty() && request.disk_gib != 0 {
        return Err(Error::Invalid("the template has no disk to resize".into()));
    }
    let sizes = std::iter::once(&request.disk_gib).chain(&request.additional_disks_gib);
    let mut changes = Vec::new();
    for ((number, disk), &gib) in (1..).zip(disks).zip(sizes) {
        let (current, wanted) = (disk.device.require::<i64>("capacityInKB")?, i64::from(gib) * KIB_PER_GIB);
        if gib == 0 || wanted == current {
            continue;
        }
        if wanted < current {
            return Err(Error::Invalid(format!(
                "disk {number} of the template has {} MiB, and cannot shrink to {gib} GiB",
                current / 1024
            )));
        }
        let mut device = disk.device.clone();
        for field in &mut device.children {
            match field.name.as_str() {
                "capacityInKB" => field.text = wanted.to_string(),
                "capacityInBytes" => field.text = (wanted * 1024).to_string(),
                _ => {}
            }
        }
        changes.push(devices::change("edit", &device));
    }
    Ok(changes)
}

/// The device changes that add data disks. They take the lowest free units on the controller of the
/// template's `first` disk.
pub(super) fn additions(
    wanted: &[DataDisk],
    first: Option<&Disk>,
    existing: &[Element],
    keys: impl Iterator<Item = i32>,
) -> Result<Vec<Element>> {
    let controller = first.and_then(|disk| disk.device.get::<i32>("controllerKey"));
    let unit_taken_by = |device: &Element| match controller {
        key if device.get("key") == key => device.get::<i32>("scsiCtlrUnitNumber"),
        key if device.get("controllerKey") == key => device.get("unitNumber"),
        _ => None,
    };
    let taken: Vec<i32> = existing.iter().filter_map(unit_taken_by).collect();
    let mut free = (0..UNITS_PER_CONTROLLER).filter(|unit| !taken.contains(unit));
    let add = |(disk, key): (&DataDisk, i32)| {
        let invalid = |why| Error::Invalid(format!("cannot add the data disk {:?}: {why}", disk.name));
        if disk.size_gib <= 0 {
            return Err(invalid("its size must be positive"));
        }
        let device = Element::typed("device", "VirtualDisk")
            .field("key", key)
            .with(new_backing(disk.provisioning))
            .field("controllerKey", controller.ok_or_else(|| invalid("the template has no disk"))?)
            .field("unitNumber", free.next().ok_or_else(|| invalid("the controller has no free unit"))?)
            .field("capacityInKB", i64::from(disk.size_gib) * KIB_PER_GIB);
        Ok(Element::new("deviceChange")
            .field("operation", "add")
            .field("fileOperation", "create")
            .with(device))
    };
    wanted.iter().zip(keys).map(add).collect()
}

fn new_backing(provisioning: Option<Provisioning>) -> Element {
    Element::typed("backing", "VirtualDiskFlatVer2BackingInfo")
        .field("fileName", "")
        .field("diskMode", "persistent")
        .fields("thinProvisioned", provisioning.map(|mode| mode == Provisioning::Thin))
        .fields("eagerlyScrub", (provisioning == Some(Provisioning::EagerlyZeroed)).then_some(true))
}

//! The vCenter privileges that a VM's life cycle needs. `docs/providers/capv-vsphere-privileges.md` says why.

use crate::api::{CloneMode, CloneSpec};

pub const ON_POOL: &str = "Resource.AssignVMToPool";
pub const ON_DATASTORE: &str = "Datastore.AllocateSpace";
pub const ON_NETWORK: &str = "Network.Assign";
pub const ON_CLUSTER_WITH_GROUPS: &str = "Host.Inventory.EditCluster";

const ALWAYS_ON_FOLDER: [&str; 12] = [
    "VirtualMachine.Inventory.CreateFromExisting",
    "VirtualMachine.Inventory.Delete",
    "VirtualMachine.Config.CPUCount",
    "VirtualMachine.Config.Memory",
    "VirtualMachine.Config.Settings",
    "VirtualMachine.Config.AddRemoveDevice",
    "VirtualMachine.Config.EditDevice",
    "VirtualMachine.Config.AdvancedConfig",
    "VirtualMachine.Config.RemoveDisk",
    "VirtualMachine.State.RemoveSnapshot",
    "VirtualMachine.Interact.PowerOn",
    "VirtualMachine.Interact.PowerOff",
];

pub fn on_source(is_template: bool) -> &'static str {
    if is_template {
        "VirtualMachine.Provisioning.DeployTemplate"
    } else {
        "VirtualMachine.Provisioning.Clone"
    }
}

/// A new VM inherits these from its folder.
pub fn on_folder(spec: &CloneSpec) -> Vec<&'static str> {
    let sets_disk_size = spec.disk_gib.is_some() || !spec.additional_disks_gib.is_empty();
    let by_feature = [
        (sets_disk_size && spec.clone_mode() == CloneMode::FullClone, "VirtualMachine.Config.DiskExtend"),
        (!spec.data_disks.is_empty(), "VirtualMachine.Config.AddNewDisk"),
        (spec.resources.is_some() || !spec.pci_devices.is_empty(), "VirtualMachine.Config.Resource"),
        (spec.hardware_version.is_some(), "VirtualMachine.Config.UpgradeVirtualHardware"),
        (spec.crypto_key_id.is_some() || spec.crypto_profile.is_some(), "Cryptographer.EncryptNew"),
    ];
    let used = by_feature.into_iter().filter(|(is_used, _)| *is_used).map(|(_, privilege)| privilege);
    ALWAYS_ON_FOLDER.into_iter().chain(used).collect()
}

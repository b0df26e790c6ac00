//! The fields that a VSphereMachine passes to its VSphereVM.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Network, Resources, schema};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloneSpec {
    /// The VM or template to clone, by name, inventory path, object ID or instance UUID.
    #[schemars(length(min = 1, max = 2048))]
    pub template: String,
    /// linkedClone, the default, shares the disks of a snapshot. It becomes a full clone if the template has
    /// no snapshot. fullClone copies the disks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clone_mode: Option<CloneMode>,
    /// The snapshot for a linked clone. The default is the template's current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub snapshot: Option<String>,
    /// The vCenter, as a host, host:port or URL. A machine defaults to its cluster's server.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub server: Option<String>,
    /// The SHA-1 or SHA-256 of the vCenter's certificate, in hex. A machine defaults to its cluster's
    /// thumbprint. The cluster's thumbprint is always accepted too, if the server is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub thumbprint: Option<String>,
    /// The datacenter, by name, inventory path or object ID. The default, "*", means the only datacenter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub datacenter: Option<String>,
    /// The VM folder, by name, inventory path or object ID. The default is the datacenter's VM folder.
    #[serde(default, deserialize_with = "unless_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub folder: Option<String>,
    /// The datastore, by name, inventory path or object ID. The default is a datastore that is compatible
    /// with the storage policy, or else the only datastore.
    #[serde(default, deserialize_with = "unless_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub datastore: Option<String>,
    /// The storage policy for the VM and its disks.
    #[serde(default, deserialize_with = "unless_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub storage_policy_name: Option<String>,
    /// The resource pool, by name, inventory path or object ID. The default is the only root pool.
    #[serde(default, deserialize_with = "unless_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub resource_pool: Option<String>,
    /// The network devices and routes.
    pub network: Network,
    /// The number of virtual CPUs. The default is 2.
    #[serde(rename = "numCPUs", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2))]
    pub num_cpus: Option<i32>,
    /// How many of those CPUs share a socket. The default is the template's value; 0 leaves it to vSphere.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub num_cores_per_socket: Option<i32>,
    /// The memory in MiB. The default is 2048.
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub memory_mib: Option<i64>,
    /// Reservations, limits and shares of CPU and memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// The size in GiB to which the first disk grows. Linked clones ignore it.
    #[serde(rename = "diskGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub disk_gib: Option<i32>,
    /// The sizes in GiB to which the template's later disks grow, in order; 0 keeps a size. Linked clones
    /// ignore it.
    #[serde(rename = "additionalDisksGiB", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub additional_disks_gib: Vec<i32>,
    /// New, empty disks to add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 29), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub data_disks: Vec<DataDisk>,
    /// Advanced settings for the VM's extraConfig.
    #[serde(rename = "customVMXKeys", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub custom_vmx_keys: BTreeMap<String, String>,
    /// The URNs of vSphere tags to attach.
    #[serde(rename = "tagIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 1024)))]
    pub tag_ids: Vec<String>,
    /// PCI devices and vGPUs to add. If there are any, all of the VM's memory is reserved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub pci_devices: Vec<PciDevice>,
    /// The guest's operating system: Linux, the default, or Windows. A Windows VM's name has at most 15
    /// characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub os: Option<String>,
    /// The virtual hardware version to upgrade to, such as "vmx-19". A newer template is not downgraded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub hardware_version: Option<String>,
    /// Whether the guest may run a hypervisor. The default is the template's value.
    #[serde(rename = "nestedHV", skip_serializing_if = "Option::is_none")]
    pub nested_hv: Option<bool>,
    /// Whether Fault Tolerance traffic is encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ft_encryption_mode: Option<FtEncryptionMode>,
    /// Whether vMotion traffic is encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrate_encryption: Option<MigrateEncryption>,
    /// The key provider that generates the key to encrypt the VM with.
    #[serde(rename = "cryptoKeyID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub crypto_key_id: Option<String>,
    /// The name of the storage policy that encrypts the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub crypto_profile: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CloneMode {
    FullClone,
    LinkedClone,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataDisk {
    /// A name that is unique in this list.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// The size in GiB.
    #[serde(rename = "sizeGiB")]
    #[schemars(range(min = 1))]
    pub size_gib: i32,
    /// How its space is allocated. The default is left to vSphere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_mode: Option<ProvisioningMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ProvisioningMode {
    Thin,
    Thick,
    EagerlyZeroed,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PciDevice {
    /// The PCI device ID, in decimal. It requires vendorId.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_id: Option<i32>,
    /// The PCI vendor ID, in decimal. It requires deviceId.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor_id: Option<i32>,
    /// A vGPU profile. Set either this, or deviceId and vendorId.
    #[serde(rename = "vGPUProfile", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub vgpu_profile: Option<String>,
    /// The hardware label that a device with these IDs must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub custom_label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum FtEncryptionMode {
    #[serde(rename = "ftEncryptionDisabled")]
    Disabled,
    #[serde(rename = "ftEncryptionOpportunistic")]
    Opportunistic,
    #[serde(rename = "ftEncryptionRequired")]
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MigrateEncryption {
    Disabled,
    Opportunistic,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PowerOff {
    /// How the VM is stopped before it is destroyed. hard, the default, powers it off. soft asks the guest to
    /// shut down, and waits without a timeout. trySoft asks the guest, and powers the VM off if that fails or
    /// times out.
    #[serde(rename = "powerOffMode", skip_serializing_if = "Option::is_none")]
    pub mode: Option<PowerOffMode>,
    /// How many seconds trySoft waits for the guest. The default is 300.
    #[serde(rename = "guestSoftPowerOffTimeoutSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PowerOffMode {
    Hard,
    Soft,
    TrySoft,
}

impl CloneSpec {
    pub fn datacenter(&self) -> &str {
        self.datacenter.as_deref().unwrap_or("*")
    }

    pub fn clone_mode(&self) -> CloneMode {
        self.clone_mode.unwrap_or(CloneMode::LinkedClone)
    }

    pub fn num_cpus(&self) -> i32 {
        self.num_cpus.unwrap_or_default().max(2)
    }

    pub fn memory_mib(&self) -> i64 {
        self.memory_mib.unwrap_or(2048)
    }

    pub fn is_windows(&self) -> bool {
        self.os.as_deref() == Some("Windows")
    }
}

impl PowerOff {
    pub fn mode(&self) -> PowerOffMode {
        self.mode.unwrap_or(PowerOffMode::Hard)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(300))
    }
}

/// Treats an empty string as absent. A clusterctl template cannot omit a field whose variable is not set.
fn unless_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()))
}

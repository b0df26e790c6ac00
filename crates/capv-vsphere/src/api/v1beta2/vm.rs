//! VSphereVM.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CloneMode, CloneSpec, Deprecated, NetworkStatus, OldMachineStatus, PowerOff, old_conditions, schema,
};

/// The VM to create. Only network.devices, bootstrapRef, thumbprint and the two power-off fields can be
/// changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereVM",
    doc = "One virtual machine in a vCenter. Deleting it destroys the virtual machine.",
    namespaced,
    category = "cluster-api",
    status = "VSphereVMStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels['cluster\.x-k8s\.io/cluster-name']"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="VirtualMachineProvisioned")].reason"#
    ),
    printcolumn(
        name = "vCenter",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="VCenterAvailable")].status"#
    ),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.addresses[0]"),
    printcolumn(name = "Host", type_ = "string", priority = "1", json_path = ".status.host"),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Error",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Synced")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct VSphereVMSpec {
    #[serde(flatten)]
    pub clone: CloneSpec,
    #[serde(flatten)]
    pub power_off: PowerOff,
    /// The Secret whose key "value" holds the guest's cloud-config or Ignition data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap_ref: Option<BootstrapRef>,
    /// The BIOS UUID of the VM. The controller sets it once, and never clones while it is set.
    #[serde(rename = "biosUUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub bios_uuid: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct BootstrapRef {
    /// The name of the Secret, in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct VSphereVMStatus {
    /// The conditions Ready, VCenterAvailable, VirtualMachineProvisioned, IPAddressClaimsFulfilled,
    /// GuestSoftPowerOffSucceeded, PCIDevicesDetached, Paused and Synced. Synced holds the error of the last
    /// reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
    /// True once the VM is running and has reported an address. It then stays true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The ESXi host that runs the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub host: Option<String>,
    /// The guest's addresses, without loopback and link-local ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 39)))]
    pub addresses: Vec<String>,
    /// The state of each network device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub network: Vec<NetworkStatus>,
    /// The kind of clone that was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clone_mode: Option<CloneMode>,
    /// The ID of the snapshot behind a linked clone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub snapshot: Option<String>,
    /// The vCenter task that the controller is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub task_ref: Option<String>,
    /// The earliest time at which a failed task is retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Time>,
    /// The cluster module that the VM has joined.
    #[serde(rename = "moduleUUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub module_uuid: Option<String>,
    /// The VM's object ID, such as "VirtualMachine:vm-12". It can change, so it is only for information.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub vm_ref: Option<String>,
    /// Fields that will be removed together with the older API versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated<OldMachineStatus>>,
}

impl HasConditions for VSphereVMStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }

    fn update_derived_fields(&mut self) {
        old_conditions::update(&mut self.deprecated, &self.conditions);
    }
}

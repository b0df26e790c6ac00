//! VSphereMachine.

use keelson_capi_types::{Initialization, MachineAddress};
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CloneSpec, Deprecated, NetworkStatus, OldMachineStatus, PowerOff, old_conditions, schema};

/// The VM to create. On a VSphereMachine only providerID, network.devices and the two power-off fields
/// can be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereMachine",
    doc = "The vSphere side of a Machine. It owns one VSphereVM, and deleting it destroys the VM.",
    namespaced,
    category = "cluster-api",
    status = "VSphereMachineStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels['cluster\.x-k8s\.io/cluster-name']"
    ),
    printcolumn(name = "Provider ID", type_ = "string", priority = "10", json_path = ".spec.providerID"),
    printcolumn(name = "Template", type_ = "string", priority = "10", json_path = ".spec.template"),
    printcolumn(
        name = "Paused",
        type_ = "string",
        priority = "10",
        json_path = r#".status.conditions[?(@.type=="Paused")].status"#
    ),
    printcolumn(name = "Provisioned", type_ = "string", json_path = ".status.initialization.provisioned"),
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
pub struct VSphereMachineSpec {
    #[serde(flatten)]
    pub clone: CloneSpec,
    #[serde(flatten)]
    pub power_off: PowerOff,
    /// "vsphere://" followed by the VM's BIOS UUID. The controller sets it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub provider_id: Option<String>,
    /// How the VSphereVM is named. The default is the name of the Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub naming: Option<Naming>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Naming {
    /// A Go template over .machine.name, with the functions trimSuffix and trunc. The result is cut to 63
    /// characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub template: Option<String>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct VSphereMachineStatus {
    /// The conditions Ready, VirtualMachineProvisioned, Paused and Synced. Synced holds the error of the last
    /// reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
    /// The initialization state that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = schema::not_empty)]
    pub initialization: Option<Initialization>,
    /// The guest's addresses, and the name of the VM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, transform = schema::machine_addresses)]
    pub addresses: Vec<MachineAddress>,
    /// The state of each network device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub network: Vec<NetworkStatus>,
    /// Fields that will be removed together with the older API versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated<OldMachineStatus>>,
}

impl VSphereMachineSpec {
    pub fn naming_template(&self) -> Option<&str> {
        self.naming.as_ref()?.template.as_deref()
    }
}

impl HasConditions for VSphereMachineStatus {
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

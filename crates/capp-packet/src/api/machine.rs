//! The PacketMachine kind.

use keelson_capi_types::{Initialization, MachineAddress};
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The device to provision. On a PacketMachine only providerID, tags, metro and facility can be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta1",
    kind = "PacketMachine",
    doc = "The Equinix Metal device behind a Machine. Deleting it destroys the device.",
    namespaced,
    shortname = "pma",
    category = "cluster-api",
    status = "PacketMachineStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.x-k8s\.io/cluster-name"
    ),
    printcolumn(name = "State", type_ = "string", json_path = ".status.instanceStatus"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.ready"),
    printcolumn(name = "InstanceID", type_ = "string", json_path = ".spec.providerID"),
    printcolumn(
        name = "Machine",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="Machine")].name"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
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
#[serde(rename_all = "camelCase")]
pub struct PacketMachineSpec {
    /// The operating system to install, such as "ubuntu_24_04", or "custom_ipxe".
    pub os: String,
    /// The server plan, such as "c3.small.x86".
    pub machine_type: String,
    /// How the device is billed: hourly, daily, monthly or yearly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing_cycle: Option<String>,
    /// Public SSH keys to install. With none, the device gets the keys of the project and its members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_keys: Option<Vec<String>>,
    /// The metro, which overrides the cluster's location. Changing it does not move the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metro: Option<String>,
    /// The facility, which overrides the cluster's location. It cannot be set together with metro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facility: Option<String>,
    /// The URL of an iPXE script to boot from. It needs os to be "custom_ipxe".
    #[serde(rename = "ipxeURL", skip_serializing_if = "Option::is_none")]
    pub ipxe_url: Option<String>,
    /// Reserved hardware to use: an ID, "next-available", or a comma-separated list to try in order.
    /// When it is set, no on-demand server is ever ordered.
    #[serde(rename = "hardwareReservationID", skip_serializing_if = "Option::is_none")]
    pub hardware_reservation_id: Option<String>,
    /// The device, as "equinixmetal://ID" or the older "packet://ID". The controller sets it, and never
    /// creates a device while it is set.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Extra tags for the device, of at most 80 characters each. They are applied only at creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PacketMachineStatus {
    /// True while the device is active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The initialization state that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// The device's addresses, in the order in which Equinix Metal lists them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<MachineAddress>,
    /// The device's state as Equinix Metal reports it, such as "provisioning" or "active".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_status: Option<String>,
    /// CreateError or UpdateError, if the machine has failed permanently and must be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<String>,
    /// Why the machine has failed permanently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_message: Option<String>,
    /// The conditions Ready, InstanceReady, Paused and Synced. Synced holds the error of the last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl HasConditions for PacketMachineStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

//! The values of clusterctl's variables.

use std::path::Path;

use anyhow::Result;
use keelson_e2e_packet::Packet;
use keelson_e2e_vsphere::vcsim::{self, Vcenter};
use keelson_harness::compatibility;
use serde_json::Value;

/// Pasted into plain YAML, it would be a comment, or a mapping.
pub const AWKWARD_PASSWORD: &str = "#0123: it's {no} *alias";

const DEFAULTS: [(&str, &str); 26] = [
    ("CLUSTER_NAME", "alpha"),
    ("KUBERNETES_VERSION", "v1.34.3"),
    ("CONTROL_PLANE_MACHINE_COUNT", "1"),
    ("WORKER_MACHINE_COUNT", "2"),
    ("PACKET_API_KEY", "0123456789"),
    ("PROJECT_ID", "4f6d1c0e-7a52-4b7e-9d3a-0c5e8b2f1a67"),
    ("METRO", "da"),
    ("CONTROLPLANE_NODE_TYPE", "c3.small.x86"),
    ("WORKER_NODE_TYPE", "m3.small.x86"),
    ("SSH_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin"),
    ("VSPHERE_SERVER", "vcenter.invalid"),
    ("VSPHERE_TLS_THUMBPRINT", "AB:CD:EF"),
    ("VSPHERE_USERNAME", "LAB\\admin"),
    ("VSPHERE_PASSWORD", AWKWARD_PASSWORD),
    ("VSPHERE_DATACENTER", vcsim::DATACENTER),
    ("VSPHERE_NETWORK", vcsim::NETWORK),
    ("VSPHERE_RESOURCE_POOL", vcsim::RESOURCE_POOL),
    ("VSPHERE_DATASTORE", vcsim::DATASTORE),
    ("VSPHERE_TEMPLATE", vcsim::TEMPLATE),
    ("VSPHERE_SSH_AUTHORIZED_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin: laptop"),
    ("CONTROL_PLANE_ENDPOINT_IP", "127.0.0.1"),
    ("CPI_IMAGE_K8S_VERSION", "v1.34.0"),
    ("NODE_IPAM_POOL_API_GROUP", "ipam.cluster.x-k8s.io"),
    ("NODE_IPAM_POOL_KIND", "InClusterIPPool"),
    ("NODE_IPAM_POOL_NAME", "nodes"),
    ("NAMESERVER", "192.0.2.53"),
];

/// Every variable that has no default of its own.
#[derive(Clone)]
pub struct Values(pub Vec<(&'static str, String)>);

impl Values {
    pub fn new() -> Self {
        Self(DEFAULTS.map(|(name, value)| (name, value.to_owned())).into())
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.to_owned()));
        self
    }

    pub fn on_metal(packet: &Packet) -> Self {
        Self::new().with("PROJECT_ID", &packet.project).with("PACKET_API_KEY", &packet.metal.api_key())
    }

    pub fn on_vcenter(vcenter: &Vcenter) -> Self {
        (Self::new().with("VSPHERE_SERVER", &vcenter.server()))
            .with("VSPHERE_TLS_THUMBPRINT", &vcenter.thumbprint_sha256())
            .with("VSPHERE_USERNAME", vcsim::USERNAME)
            .with("VSPHERE_PASSWORD", vcsim::PASSWORD)
    }

    pub fn pairs(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str())).collect()
    }

    /// The objects of a file, with these filled in.
    pub fn fill(&self, file: &Path) -> Result<Vec<Value>> {
        compatibility::generate(file, &self.pairs())
    }
}

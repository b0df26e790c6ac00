//! The release of `capv-vsphere`.

mod components;
mod passwords;
mod real_stack;
mod templates;
mod upgrade;

use anyhow::Result;
use keelson_e2e_vsphere::Scenario;
use keelson_e2e_vsphere::vcsim::{self, Vcenter};

use crate::takeover;
use crate::values::{AWKWARD_PASSWORD, Values};

const LABEL: &str = "infrastructure-vsphere";

/// Values for all flavors, with a vCenter that does not exist.
fn values() -> Values {
    Values::new().with_all(&[
        ("VSPHERE_SERVER", "vcenter.invalid"),
        ("VSPHERE_TLS_THUMBPRINT", "AB:CD:EF"),
        ("VSPHERE_USERNAME", r"LAB\admin"),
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
    ])
}

fn values_on(vcenter: &Vcenter) -> Values {
    values().with_all(&[
        ("VSPHERE_SERVER", &vcenter.server()),
        ("VSPHERE_TLS_THUMBPRINT", &vcenter.thumbprint_sha256()),
        ("VSPHERE_USERNAME", vcsim::USERNAME),
        ("VSPHERE_PASSWORD", vcsim::PASSWORD),
    ])
}

#[tokio::test]
async fn the_flags_of_the_go_controller_are_kept() -> Result<()> {
    takeover::ensure_flags_are_kept(Scenario::default(), "capv-vsphere").await
}

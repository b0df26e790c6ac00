//! A machine whose VM is running already, as after a restore. The benchmark uses it for fleets that vcsim
//! would take too long to clone.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_harness::capi::Cluster;
use serde_json::json;

use crate::Vsphere;
use crate::vcsim::VmSeed;

/// The controller does not compare the addresses of different VMs, and nothing dials this one.
const ADDRESS: &str = "198.18.0.9";

pub async fn add_machine(vsphere: &Vsphere, cluster: &Cluster, name: &str) -> Result<()> {
    let vcenter = &vsphere.vcenter;
    let vm = vcenter.add_vm(&VmSeed { nics: 1, ..VmSeed::named(name) }).await?;
    let mac = vm.nics().first().context("the VM has no NIC")?.text("macAddress");
    let nic = json!({
        "match": {"macaddress": mac}, "set-name": "eth0", "wakeonlan": true,
        "dhcp4": true, "dhcp6": false, "accept-ra": false,
    });
    let metadata = json!({
        "instance-id": name,
        "local-hostname": name,
        "wait-on-network": {"ipv4": true, "ipv6": false},
        "network": {"version": 2, "ethernets": {"id0": nic}},
    });
    vcenter
        .set_extra_config(&vm.id, "guestinfo.metadata", &BASE64_STANDARD.encode(metadata.to_string()))
        .await?;
    vcenter.power_on(&vm.id).await?;
    vcenter.set_addresses(&vm.id, &[&[ADDRESS]]).await?;

    let holder = format!("{}/{name}", vsphere.namespace);
    let record = json!({"holder": holder, "instanceUUID": vm.instance_uuid, "ref": vm.id.id});
    let machine = json!({
        "metadata": {"annotations": {"keelson/vm": record.to_string()}},
        "spec": {"providerID": format!("vsphere://{}", vm.bios_uuid)},
    });
    vsphere.machine(cluster, name).infra(machine).create().await.map(drop)
}

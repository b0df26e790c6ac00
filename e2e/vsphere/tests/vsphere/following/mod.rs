//! The controller follows vCenter instead of polling it.

mod changes;
mod interruptions;
mod resync;

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Call, Method, Vm};
use keelson_e2e_vsphere::{Scenario, Vsphere};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::{Object, eventually};

use crate::machine::running;

const PROVISIONED: &str = "VirtualMachineProvisioned";
/// A wait that no scenario outlasts.
const FOR_EVER: &str = "1h";

/// Nothing but the subscription can tell the controller of a change to a ready VM.
fn without_resync() -> Scenario {
    Scenario::default().flag("--sync-period", FOR_EVER)
}

/// Creates a worker, and waits until it is ready and its VM has been added to the subscription.
async fn followed(vsphere: &Vsphere, cluster: &Cluster, name: &str) -> Result<(Machine, Vm)> {
    let machine = vsphere.machine(cluster, name).create().await?;
    let vm = running(vsphere, &machine).await?;
    machine.core.until("names its host", |it| it.to_string().contains("esxi-host")).await?;
    let added = async || Ok(times_added(vsphere, &vm));
    eventually("its VM is followed", added, |times| *times > 0).await?;
    Ok((machine, vm))
}

/// How often the VM has been added to a subscription.
fn times_added(vsphere: &Vsphere, vm: &Vm) -> usize {
    let calls = vsphere.vcenter.calls_to(Method::ModifyListView);
    calls
        .iter()
        .filter(|call| call.status == Some(200) && call.xml.texts("add").contains(&&*vm.id.id))
        .count()
}

/// How often the whole VM has been read, as opposed to its digest in a batch.
fn whole_reads(vsphere: &Vsphere, vm: &Vm) -> usize {
    let is_whole_read = |call: &&Call| {
        call.xml.text("specSet/objectSet/obj") == vm.id.id && call.contains("config.extraConfig")
    };
    vsphere.vcenter.calls_to(Method::RetrievePropertiesEx).iter().filter(is_whole_read).count()
}

/// Gives the guest another address, and waits until the machine shows it.
async fn readdress(vsphere: &Vsphere, (machine, vm): &(Machine, Vm), address: &str) -> Result<()> {
    vsphere.vcenter.set_addresses(&vm.id, &[&[address]]).await?;
    until_address(machine, address).await
}

async fn until_address(machine: &Machine, address: &str) -> Result<()> {
    let has_it = |it: &Object| it.text("/status/addresses/0/address") == address;
    machine.infra.until(&format!("has the address {address}"), has_it).await.map(drop)
}

/// Waits for the VSphereVM's event with this reason, and returns its text.
async fn event(vsphere: &Vsphere, machine: &Machine, reason: &str) -> Result<String> {
    Ok(vsphere.vsphere_vm(machine).until_event(reason, |event| event.reason == reason).await?.note)
}

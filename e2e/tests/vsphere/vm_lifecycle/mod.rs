//! Scenarios for finding, cloning and destroying VMs, and the steps that they share.

mod cloning;
mod crashes;
mod deletion;
mod finding;
mod fleet;
mod moving;
mod shutdown;
mod troubles;

use anyhow::{Result, ensure};
use keelson_e2e::capi::{Cluster, Machine};
use keelson_e2e::harness::witness::until_passes;
use keelson_e2e::harness::{Handle, Object};
use keelson_e2e::vcsim::{Call, Calls, Method, Ref, Settings, Vm, Xml};
use keelson_e2e::vsphere::{Scenario, Vsphere};
use serde_json::{Value, json};

const PROVISIONED: &str = "VirtualMachineProvisioned";
const INTENT: &str = "keelson/create-intent";
/// A wait that no scenario outlasts.
const FOR_EVER: &str = "1h";

/// A second clone succeeds, and so shows. Every object has a pass twice a second.
fn watchful() -> Scenario {
    let settings = Settings { allow_duplicate_names: true, ..Settings::default() };
    Scenario::default().vcenter(settings).flag("--sync-period", "500ms")
}

/// Creates a worker, and waits until it is ready.
async fn running(vsphere: &Vsphere, cluster: &Cluster, name: &str) -> Result<(Machine, Vm)> {
    let machine = vsphere.machine(cluster, name).create().await?;
    let vm = until_ready(vsphere, &machine).await?;
    Ok((machine, vm))
}

/// Waits until the machine is ready, and returns the one VM of its name, which it must name.
async fn until_ready(vsphere: &Vsphere, machine: &Machine) -> Result<Vm> {
    let infra = machine.infra.until_true("Ready").await?;
    let vm = vsphere.vm_of(machine).await?;
    ensure!(infra.text("/spec/providerID") == format!("vsphere://{}", vm.bios_uuid), "{infra:?}");
    Ok(vm)
}

/// Waits until both the VSphereVM and the VSphereMachine say `text`. Returns the VSphereVM.
async fn until_shown(vsphere: &Vsphere, machine: &Machine, text: &str) -> Result<Object> {
    let (what, says) = (format!("says {text:?}"), |it: &Object| it.condition("Ready").message.contains(text));
    machine.infra.until(&what, says).await?;
    vsphere.vsphere_vm(machine).until(&what, says).await
}

/// Waits until a pass over the object has ended with an error that contains `text`.
async fn until_error(object: &Handle, text: &str) -> Result<Object> {
    object
        .until(&format!("shows the error {text:?}"), |it| it.condition("Synced").message.contains(text))
        .await
}

/// Waits for the end of a pass that began after this call: what has not happened by then was not due.
async fn another_pass(vsphere: &Vsphere, object: &Handle) -> Result<Object> {
    until_passes(vsphere, &[object], 2).await?;
    object.get().await
}

/// The calls that clone the VM of this name.
fn cloning(name: &str) -> Calls {
    Calls::to(Method::CloneVm).containing(name)
}

/// How many clones of this name were asked for.
fn clones(vsphere: &Vsphere, name: &str) -> usize {
    vsphere.vcenter.calls_to(Method::CloneVm).iter().filter(|call| call.xml.text("name") == name).count()
}

/// What was asked of a VM, in order.
fn changes_to(vsphere: &Vsphere, vm: &Vm) -> Vec<Method> {
    let changes = vsphere.vcenter.changes();
    changes.iter().filter(|call| call.this() == vm.id).map(|call: &Call| call.method).collect()
}

async fn vm_names(vsphere: &Vsphere) -> Result<Vec<String>> {
    Ok(vsphere.vcenter.vms().await?.into_iter().map(|vm| vm.name).collect())
}

async fn rename(vsphere: &Vsphere, entity: &Ref, name: &str) -> Result<()> {
    vsphere.vcenter.run_task(&Xml::call("Rename_Task", entity).leaf("newName", name)).await.map(drop)
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

//! Scenarios for finding, cloning and destroying VMs, and the helpers that they share.

mod absence;
mod cloning;
mod copies;
mod crashes;
mod deletion;
mod disks;
mod finding;
mod fleet;
mod last_release;
mod moving;
mod restores;
mod shutdown;
mod troubles;

use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_e2e_vsphere::vcsim::{Call, Calls, Injected, Method, Outcome, Ref, Settings, Vm};
use keelson_e2e_vsphere::{Scenario, Vsphere};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::witness::until_passes;
use keelson_harness::{Handle, Object};
use serde_json::{Value, json};

const PROVISIONED: &str = "VirtualMachineProvisioned";
const INTENT: &str = "keelson/create-intent";
const RECORD: &str = "keelson/vm";
const DENIED: &str = "Permission was denied.";
/// The fixture's `--create-settle-time`.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// A wait that no scenario outlasts.
const FOR_EVER: &str = "1h";

/// Allows duplicate names, so that a second clone succeeds and is noticed. Every object is resynced twice a
/// second.
fn exposing_duplicates() -> Scenario {
    let settings = Settings { allow_duplicate_names: true, ..Settings::default() };
    Scenario::default().settings(settings).flag("--sync-period", "500ms")
}

/// Creates a worker, and waits until it is ready.
async fn running(vsphere: &Vsphere, cluster: &Cluster, name: &str) -> Result<(Machine, Vm)> {
    let machine = vsphere.machine(cluster, name).create().await?;
    let vm = until_ready(vsphere, &machine).await?;
    Ok((machine, vm))
}

/// Waits until the machine is ready, and returns its VM. Checks that the provider ID names that VM.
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

/// Waits for the end of a pass that began after this call. A scenario can then assert that something did not
/// happen.
async fn another_pass(vsphere: &Vsphere, object: &Handle) -> Result<Object> {
    until_passes(vsphere, &[object], 2).await?;
    object.get().await
}

/// The calls that clone the VM of this name.
fn cloning(name: &str) -> Calls {
    Calls::to(Method::CloneVm).containing(name)
}

/// The number of clone requests for this name.
fn clones(vsphere: &Vsphere, name: &str) -> usize {
    vsphere.vcenter.calls_to(Method::CloneVm).iter().filter(|call| call.xml.text("name") == name).count()
}

/// The mutating calls on a VM, in order.
fn changes_to(vsphere: &Vsphere, vm: &Vm) -> Vec<Method> {
    let changes = vsphere.vcenter.changes();
    changes.iter().filter(|call| call.this() == vm.id).map(|call: &Call| call.method).collect()
}

async fn vm_names(vsphere: &Vsphere) -> Result<Vec<String>> {
    Ok(vsphere.vcenter.vms().await?.into_iter().map(|vm| vm.name).collect())
}

/// Refuses every read of a VM or a task.
fn deny_reads(vsphere: &Vsphere, object: &Ref) -> Injected {
    let reads = Calls::to(Method::RetrievePropertiesEx).containing(&object.id);
    vsphere.vcenter.inject(reads.instead(Outcome::fault("NoPermission", DENIED)))
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

//! The VSphereMachine controller, and the configuration of a machine's VM.

mod bad_input;
mod columns;
mod guest;
mod hardware;
mod inventory;
mod ipam;
mod membership;
mod netplan;
mod placement;
mod reporting;
mod storage;
mod waiting;

use anyhow::{Context, Result, ensure};
use keelson_e2e_vsphere::Vsphere;
use keelson_e2e_vsphere::vcsim::{COMPUTE_CLUSTER, Call, Method, Ref, Vm, Xml};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::{Handle, Object, eventually};
use serde_json::{Value, json};

const PROVISIONED: &str = "VirtualMachineProvisioned";
pub const VM_GROUP: &str = "nodes";

/// A worker with these changes to its spec.
pub async fn worker(vsphere: &Vsphere, cluster: &Cluster, name: &str, spec: Value) -> Result<Machine> {
    vsphere.machine(cluster, name).spec(spec).create().await
}

/// The change to a machine's spec that gives it these network devices.
pub fn devices(devices: &[Value]) -> Value {
    json!({"network": {"devices": devices}})
}

/// The change to a Machine that puts it in a zone.
pub fn in_zone(vsphere: &Vsphere, zone: &str) -> Value {
    json!({"spec": {"failureDomain": vsphere.unique(zone)}})
}

/// Creates a zone whose machines join [`VM_GROUP`], and returns its compute cluster.
pub async fn zone_with_group(vsphere: &Vsphere, name: &str, members: &[Ref]) -> Result<Ref> {
    let vcenter = &vsphere.vcenter;
    let compute = vcenter.find(COMPUTE_CLUSTER).await?;
    vcenter.add_host_group(&compute, "rack", &vcenter.hosts(&compute).await?).await?;
    vcenter.add_vm_group(&compute, VM_GROUP, members).await?;
    vcenter.add_affinity_rule(&compute, VM_GROUP, "rack", true).await?;
    let hosts = json!({"vmGroupName": VM_GROUP, "hostGroupName": "rack"});
    vsphere.failure_domain(name, json!({"topology": {"hosts": hosts}})).await?;
    vsphere.zone(name, json!({})).await?;
    Ok(compute)
}

/// Waits until the machine is ready, and returns its VM.
pub async fn running(vsphere: &Vsphere, machine: &Machine) -> Result<Vm> {
    machine.infra.until_true("Ready").await?;
    vsphere.vm_of(machine).await
}

/// Waits until `Ready` is false, with `text` in its message.
pub async fn until_not_ready(object: &Handle, text: &str) -> Result<Object> {
    let says_so = |object: &Object| !object.is("Ready") && object.condition("Ready").message.contains(text);
    object.until(&format!("is not ready because of {text:?}"), says_so).await
}

/// Triggers a pass now, instead of at the next resync.
pub async fn nudge(object: &Handle) -> Result<()> {
    let version = object.get().await?["metadata"]["resourceVersion"].clone();
    object.patch(json!({"metadata": {"annotations": {"nudged": version}}})).await.map(drop)
}

fn clones_named(vsphere: &Vsphere, name: &str) -> Vec<Xml> {
    let requests = vsphere.vcenter.calls_to(Method::CloneVm).into_iter().map(|call| call.xml);
    requests.filter(|request| request.text("name") == name).collect()
}

/// Waits for the request that clones the machine's VM.
async fn clone_request(vsphere: &Vsphere, machine: &Machine) -> Result<Xml> {
    let what = format!("{} is cloned", machine.name());
    let sent = async || Ok(clones_named(vsphere, machine.name()));
    eventually(&what, sent, |requests| !requests.is_empty()).await?.pop().context(what)
}

/// Checks that a machine with each of these specs shows the expected message, and is not cloned.
async fn ensure_not_cloned(vsphere: &Vsphere, cluster: &Cluster, cases: &[(Value, &str)]) -> Result<()> {
    let mut machines = Vec::new();
    for (index, (spec, _)) in cases.iter().enumerate() {
        machines.push(worker(vsphere, cluster, &format!("refused-{index}"), spec.clone()).await?);
    }
    for (machine, (_, message)) in machines.iter().zip(cases) {
        let infra = until_not_ready(&machine.infra, message).await?;
        ensure!(infra.condition(PROVISIONED).reason == "NotProvisioned", "{infra:?}");
        ensure!(clones_named(vsphere, machine.name()).is_empty(), "cloned in spite of {message:?}");
    }
    Ok(())
}

/// The devices of one type that a `VirtualMachineConfigSpec` adds, edits or removes.
fn changed_devices<'a>(config: &'a Xml, operation: &str, kind: &str) -> Vec<&'a Xml> {
    let changes = config.all("deviceChange").into_iter().filter(|it| it.text("operation") == operation);
    changes.filter_map(|change| change.at("device")).filter(|device| device.xsi_type == kind).collect()
}

fn config(clone_request: &Xml) -> &Xml {
    clone_request.at("spec/config").unwrap_or(clone_request)
}

/// The mutating calls on a VM, in order.
fn changes_to(vsphere: &Vsphere, vm: &Vm) -> Vec<Call> {
    vsphere.vcenter.changes().into_iter().filter(|call| call.this() == vm.id).collect()
}

fn methods(calls: &[Call]) -> Vec<Method> {
    calls.iter().map(|call| call.method).collect()
}

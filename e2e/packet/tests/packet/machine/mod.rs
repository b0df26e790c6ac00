//! Scenarios for PacketMachine, and the helpers that they share.

mod absence;
mod admission;
mod bad_input;
mod copies;
mod crashes;
mod creation;
mod deletion;
mod limits;
mod lookup;
mod network;
mod pausing;
mod requests;
mod reservations;
mod states;

use anyhow::{Result, ensure};
use keelson_e2e_packet::Packet;
use keelson_e2e_packet::metal::{Calls, Device, DeviceSeed, Operation, Request};
use keelson_harness::Object;
use keelson_harness::capi::{Cluster, Machine};
use serde_json::{Value, json};

const FINALIZER: &str = "packetmachine.infrastructure.cluster.x-k8s.io";
const INTENT: &str = "keelson/create-intent";
const OLD_PREFIX: &str = "cluster-api-provider-packet";
/// A duration that is longer than any scenario.
const FOREVER: &str = "1h";

/// Creates a worker, and waits until it is ready.
async fn running(packet: &Packet, cluster: &Cluster, name: &str) -> Result<(Machine, Device)> {
    let machine = packet.machine(cluster, name).create().await?;
    let device = until_ready(packet, &machine).await?;
    Ok((machine, device))
}

/// Waits until the machine is ready, and returns its device. Checks that the provider ID names that device.
async fn until_ready(packet: &Packet, machine: &Machine) -> Result<Device> {
    let infra = machine.infra.until_true("Ready").await?;
    let device = packet.device_of(machine).await?;
    ensure!(infra.text("/spec/providerID") == provider_id(&device.id), "{infra:?} does not name {device:#?}");
    Ok(device)
}

/// Waits until a pass has ended with an error that contains `text`. Checks that the machine has not failed
/// permanently.
async fn until_error(machine: &Machine, text: &str) -> Result<Object> {
    let shows = |infra: &Object| infra.condition("Synced").message.contains(text);
    let infra = machine.infra.until(&format!("shows the error {text:?}"), shows).await?;
    ensure!(!infra.is("Synced") && infra["status"]["failureReason"].is_null(), "{infra:?}");
    Ok(infra)
}

/// Waits until the machine has failed permanently, with this `failureReason` and condition reason. Returns
/// the message.
async fn until_failed(machine: &Machine, kind: &str, reason: &str) -> Result<String> {
    let infra =
        machine.infra.until("has failed", |infra| !infra["status"]["failureReason"].is_null()).await?;
    assert_eq!(infra["status"]["failureReason"], kind, "{infra:?}");
    assert_instance(&infra, "False", reason);
    Ok(infra.text("/status/failureMessage").to_owned())
}

/// Checks `InstanceReady`, and that `Ready` and `status.ready` agree with it.
fn assert_instance(infra: &Object, status: &str, reason: &str) {
    let (instance, ready) = (infra.condition("InstanceReady"), infra.condition("Ready"));
    assert_eq!((&*instance.status, &*instance.reason), (status, reason), "{infra:?}");
    assert_eq!(
        (ready.status, ready.reason, ready.message),
        (instance.status, instance.reason, instance.message)
    );
    assert_eq!(infra["status"]["ready"], status == "True", "{infra:?}");
}

/// Requeues the machine with a harmless edit of its spec, and returns its new generation.
async fn requeue(machine: &Machine) -> Result<Option<i64>> {
    let tags = [format!("edit-{}", fastrand::u64(..))];
    Ok(machine.infra.patch(json!({"spec": {"tags": tags}})).await?["metadata"]["generation"].as_i64())
}

/// Waits for the end of a pass that began after this call. A test can then assert that something did not
/// happen.
async fn another_pass(machine: &Machine) -> Result<Object> {
    let generation = requeue(machine).await?;
    let is_current = |infra: &Object| infra.condition("Paused").observed_generation >= generation;
    machine.infra.until("has had another pass", is_current).await
}

fn provider_id(device: &str) -> String {
    format!("equinixmetal://{device}")
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// A device with the tags that a controller would give to a machine of the cluster `alpha`.
fn seed(packet: &Packet, prefix: &str, machine: &str) -> DeviceSeed {
    let parts = [("cluster-id", "alpha"), ("machine-uid", machine), ("namespace", &packet.namespace)];
    let tags = parts.map(|(key, value)| format!("{prefix}:{key}:{value}"));
    DeviceSeed { hostname: machine.into(), ..DeviceSeed::tagged(tags) }
}

fn device_ids(packet: &Packet) -> Vec<String> {
    packet.devices().into_iter().map(|device| device.id).collect()
}

/// Selects the calls that create a device with this host name.
fn creating(hostname: &str) -> Calls {
    Calls::to(Operation::CreateDevice).containing(format!(r#""hostname":"{hostname}""#))
}

/// The requests so far for a device with this host name.
fn creates(packet: &Packet, hostname: &str) -> Vec<Request> {
    let mut requests = packet.metal.requests_to(Operation::CreateDevice);
    requests.retain(|request| request.body.as_ref().is_some_and(|body| body["hostname"] == hostname));
    requests
}

/// The bodies of [`creates`].
fn orders(packet: &Packet, hostname: &str) -> Vec<Value> {
    creates(packet, hostname).into_iter().filter_map(|request| request.body).collect()
}

//! A plane's first start, its Secrets, its takeover, its copies and restores, and its deletion.

mod copies;
mod crashes;
mod deletion;
mod first;
mod flags;
mod half_created;
mod last_release;
mod reads;
mod restores;
mod secrets;
mod takeover;

use anyhow::{Result, ensure};
use keelson_e2e_crit::{CRIT_CONFIG, Cluster, Crit, Plane, RACK_MACHINE};
use keelson_harness::capi::{CLUSTER_NAME_LABEL, MACHINE};
use keelson_harness::{Handle, Object};
use serde_json::{Value, json};

/// A Cluster with user-provided Secrets, so that the controller need not generate keys, which is slow.
async fn cluster_with_credentials(crit: &Crit, name: &str) -> Result<Cluster> {
    let cluster = crit.cluster(name).create().await?;
    cluster.provide_credentials().await?;
    Ok(cluster)
}

/// A running plane as the Go controller left it. The controller under test must be stopped.
async fn inherited_plane(crit: &Crit, name: &str, replicas: usize) -> Result<Plane> {
    crit.plane(&crit.cluster(name).create().await?).replicas(replicas).create_as_go_did().await
}

/// Starts the controller on a plane that the Go controller left. The plane has external etcd, so a missing
/// Machine would be replaced immediately.
async fn adopted_plane(crit: &Crit, replicas: usize) -> Result<Plane> {
    let cluster = crit.cluster("alpha").create().await?;
    let plane = crit.plane(&cluster).external_etcd().replicas(replicas).create_as_go_did().await?;
    crit.controller.start().await?;
    plane.until_converged().await?;
    Ok(plane)
}

/// Every create and delete request that the controller has sent to the management cluster, except for events.
fn creates_and_deletes(crit: &Crit) -> Result<Vec<String>> {
    let mut calls = crit.controller.api_writes()?;
    calls.retain(|call| call.verb != "patch" && call.resource != "events");
    Ok(calls.iter().map(|call| format!("{} {} {}", call.verb, call.resource, call.name)).collect())
}

/// How many infrastructure machines, CritConfigs and Machines a Cluster has.
async fn count_objects(crit: &Crit, cluster: &Cluster) -> Result<[usize; 3]> {
    let mut counts = [0; 3];
    for (count, kind) in counts.iter_mut().zip([RACK_MACHINE, CRIT_CONFIG, MACHINE]) {
        let is_its = |object: &&Object| object["metadata"]["labels"][CLUSTER_NAME_LABEL] == cluster.name();
        *count = crit.api.list(kind).await?.iter().filter(is_its).count();
    }
    Ok(counts)
}

/// Waits until the controller has created all Machines and is waiting for them to boot.
async fn until_all_created(plane: &Plane) -> Result<Object> {
    plane.until_reason("Converged", "WaitingForFirstStart").await
}

/// Waits until a condition is false, with a message that has this text.
async fn until_false_with(plane: &Plane, type_: &str, text: &str) -> Result<Object> {
    let complains = |plane: &Object| {
        let condition = plane.condition(type_);
        condition.status == "False" && condition.message.contains(text)
    };
    plane.until(&format!("has a false {type_} that says {text:?}"), complains).await
}

async fn ensure_order(crit: &Crit, order: &str) -> Result<()> {
    let history = crit.history().await?;
    ensure!(history.order() == order, "expected {order}, but the history is {history:#?}");
    Ok(())
}

async fn set_owners(object: &Handle, owners: &[Value]) -> Result<Object> {
    object.patch(json!({"metadata": {"ownerReferences": owners}})).await
}

fn owners(object: &Object) -> Vec<Value> {
    object.items("/metadata/ownerReferences").cloned().collect()
}

fn is_controlled_by(object: &Object, owner: &Object) -> bool {
    owners(object).iter().any(|its| its["controller"] == true && its["uid"] == owner["metadata"]["uid"])
}

//! A plane that runs: rollouts, repairs, health, status and `plan`.

mod certificates;
mod health;
mod outages;
mod plan;
mod repairs;
mod rollouts;
mod scaling;
mod status;
mod versions;

use anyhow::Result;
use keelson_e2e_crit::{Crit, DAEMON_SET, Plane, PlaneDraft};
use keelson_harness::witness::until_passes;
use keelson_harness::{Handle, Object};

const SETTLE_TIME: &str = "--etcd-settle-time";
const GRACE_PERIOD: &str = "--remote-conditions-grace-period";
/// A wait that no scenario outlasts.
const FOR_EVER: &str = "1h";
const EVEN_SPREAD: [(&str, usize); 3] = [("a", 1), ("b", 1), ("c", 1)];
/// A configuration whose etcd is behind the cluster's endpoint, which is crit's default.
const DISTANT_ETCD: &str = "apiVersion: crit.sh/v1alpha2\nkind: ControlPlaneConfiguration\n";

/// A plane over three failure domains. Its credentials are provided, since making them is slow.
async fn draft(crit: &Crit) -> Result<PlaneDraft<'_>> {
    let cluster = crit.cluster("alpha").failure_domains(&["a", "b", "c"]).worker_domain("0").create().await?;
    cluster.provide_credentials().await?;
    Ok(crit.plane(&cluster))
}

/// Creates the plane, and returns it with its Machines once it has settled.
async fn run(draft: PlaneDraft<'_>) -> Result<(Plane, Vec<Object>)> {
    let plane = draft.create().await?;
    let machines = plane.until_settled().await?;
    Ok((plane, machines))
}

/// Waits until the plane stands still for this reason, with a message that has `mention`. Returns the
/// order of its history, after further passes that could have added to it.
async fn until_held(crit: &Crit, plane: &Plane, reason: &str, mention: &str) -> Result<String> {
    let is_held = |plane: &Object| {
        let converged = plane.condition("Converged");
        converged.reason == reason && converged.message.contains(mention)
    };
    plane.until(&format!("is held as {reason}, mentioning {mention:?}"), is_held).await?;
    until_passes(crit, &[plane], 2).await?;
    Ok(crit.history().await?.order())
}

/// Waits until the plane has `count` Machines of which one has no Node, and returns that one's name.
async fn until_newcomer(plane: &Plane, count: usize, known: &[&str]) -> Result<String> {
    let newcomer = |machines: &[Object]| {
        let is_new = |machine: &&Object| machine["status"]["nodeRef"].is_null();
        let new = machines.iter().filter(is_new).find(|machine| !known.contains(&machine.name()));
        new.filter(|_| machines.len() == count).map(|machine| machine.name().to_owned())
    };
    let machines = plane.until_machines("one is new", |machines| newcomer(machines).is_some()).await?;
    Ok(newcomer(&machines).unwrap_or_default())
}

/// From then on, the Machine's host can boot with no help from the controller.
async fn until_provisioned(crit: &Crit, machine: &str) -> Result<Object> {
    crit.machine(machine).until("is provisioned", |machine| machine["spec"]["providerID"].is_string()).await
}

/// Waits until the plane has settled without this Machine.
async fn until_replaced(crit: &Crit, plane: &Plane, machine: &str) -> Result<Vec<Object>> {
    crit.machine(machine).until_gone().await?;
    until_passes(crit, &[plane], 2).await?;
    plane.until_settled().await
}

fn names(machines: &[Object]) -> Vec<&str> {
    machines.iter().map(Object::name).collect()
}

async fn kube_proxy(plane: &Plane) -> Result<Handle> {
    Ok(plane.cluster.workload.system().await?.object(DAEMON_SET, "kube-proxy"))
}

async fn kube_proxy_tag(plane: &Plane) -> Result<String> {
    let daemon_set = kube_proxy(plane).await?.get().await?;
    let image = daemon_set.text("/spec/template/spec/containers/0/image");
    Ok(image.rsplit(':').next().unwrap_or_default().to_owned())
}

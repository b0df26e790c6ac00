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
/// A duration that is longer than any scenario.
const FOR_EVER: &str = "1h";
const EVEN_SPREAD: [(&str, usize); 3] = [("a", 1), ("b", 1), ("c", 1)];
/// A configuration whose etcd is behind the cluster's endpoint, which is crit's default.
const NON_LOOPBACK_ETCD: &str = "apiVersion: crit.sh/v1alpha2\nkind: ControlPlaneConfiguration\n";

/// A plane over three failure domains. Its credentials are provided, because generating keys is slow.
async fn draft(crit: &Crit) -> Result<PlaneDraft<'_>> {
    let cluster = crit.cluster("alpha").failure_domains(&["a", "b", "c"]).worker_domain("0").create().await?;
    cluster.provide_credentials().await?;
    Ok(crit.plane(&cluster))
}

/// Creates the plane, and returns it with its Machines once it has converged.
async fn run(draft: PlaneDraft<'_>) -> Result<(Plane, Vec<Object>)> {
    let plane = draft.create().await?;
    let machines = plane.until_converged().await?;
    Ok((plane, machines))
}

/// Waits until `Converged` has this reason and its message contains `mention`. Then waits for two more
/// passes, in which the controller could have acted, and returns the history's order.
async fn until_held(crit: &Crit, plane: &Plane, reason: &str, mention: &str) -> Result<String> {
    let is_held = |plane: &Object| {
        let converged = plane.condition("Converged");
        converged.reason == reason && converged.message.contains(mention)
    };
    plane.until(&format!("is held as {reason}, mentioning {mention:?}"), is_held).await?;
    until_passes(crit, &[plane], 2).await?;
    Ok(crit.history().await?.order())
}

/// Waits until the plane has `count` Machines, one of which has no Node and is not `known`. Returns that
/// Machine's name.
async fn until_new_machine(plane: &Plane, count: usize, known: &[&str]) -> Result<String> {
    let new_machine = |machines: &[Object]| {
        let is_new = |machine: &&Object| machine["status"]["nodeRef"].is_null();
        let new = machines.iter().filter(is_new).find(|machine| !known.contains(&machine.name()));
        new.filter(|_| machines.len() == count).map(|machine| machine.name().to_owned())
    };
    let machines =
        plane.until_machines("there is a new Machine", |machines| new_machine(machines).is_some()).await?;
    Ok(new_machine(&machines).unwrap_or_default())
}

/// Waits until the Machine is provisioned. Its host can then boot while the controller is stopped.
async fn until_provisioned(crit: &Crit, machine: &str) -> Result<Object> {
    crit.machine(machine).until("is provisioned", |machine| machine["spec"]["providerID"].is_string()).await
}

/// Waits until this Machine is gone and the plane has converged again.
async fn until_replaced(crit: &Crit, plane: &Plane, machine: &str) -> Result<Vec<Object>> {
    crit.machine(machine).until_gone().await?;
    until_passes(crit, &[plane], 2).await?;
    plane.until_converged().await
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

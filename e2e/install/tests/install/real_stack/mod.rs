//! Drives the real clusterctl and the real controllers of Cluster API, which `KEELSON_` variables name.
//!
//! No host boots. The scenario creates each Machine's Node, in the API server of the first management cluster,
//! which also stands in for the workload cluster.

mod go_manager;
mod management;

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use keelson_harness::capi::{CLUSTER, CLUSTER_NAME_LABEL, MACHINE};
use keelson_harness::{Object, eventually, merge};
use serde_json::{Value, json};

pub use self::go_manager::GoManager;
pub use self::management::Management;
use crate::templates::{KUBEADM_CONTROL_PLANE, bootstrap_data};

/// The arguments that stop `clusterctl init` from downloading kubeadm's providers.
pub const NO_KUBEADM: [&str; 4] = ["--bootstrap", "-", "--control-plane", "-"];

/// The size of every cluster in these scenarios.
const MACHINES: usize = 3;

/// How a cluster's hosts come up.
pub struct Boot {
    /// How many Machines are provisioned before the control plane is initialised.
    pub first_machines: usize,
    /// The ConfigMaps that the first host creates in `kube-system`, as names and data.
    pub uploads: Vec<(&'static str, Value)>,
}

impl Boot {
    /// For the objects that [`without_kubeadm`] returns.
    pub fn all_at_once() -> Self {
        Self { first_machines: MACHINES, uploads: Vec::new() }
    }

    pub fn kubeadm() -> Self {
        Self { first_machines: 1, uploads: vec![("kubeadm-config", json!({}))] }
    }
}

/// Replaces a template's kubeadm objects with one control-plane Machine and fixed bootstrap data, so that the
/// scenario needs neither of kubeadm's controllers.
pub fn without_kubeadm(mut objects: Vec<Value>) -> Result<Vec<Value>> {
    let plane = objects
        .iter()
        .find(|object| object["kind"] == KUBEADM_CONTROL_PLANE.kind)
        .context("no plane")?["spec"]
        .clone();
    let mut reference = plane["machineTemplate"]["spec"]["infrastructureRef"].clone();
    let template = objects.iter().find(|object| {
        object["kind"] == reference["kind"] && object["metadata"]["name"] == reference["name"]
    });
    let mut infra = template.context("no machine template")?.clone();
    reference["kind"] = json!(reference["kind"].as_str().unwrap_or_default().trim_end_matches("Template"));
    (infra["kind"], infra["spec"]) = (reference["kind"].clone(), infra["spec"]["template"]["spec"].take());
    let labels = json!({CLUSTER_NAME_LABEL: "alpha", "cluster.x-k8s.io/control-plane": ""});
    let bootstrap = json!({"dataSecretName": "alpha-bootstrap"});
    let spec = json!({"clusterName": "alpha", "version": plane["version"], "bootstrap": bootstrap, "infrastructureRef": reference});
    let metadata = json!({"name": reference["name"], "namespace": "default", "labels": labels});
    let machine =
        json!({"apiVersion": MACHINE.api_version, "kind": MACHINE.kind, "metadata": metadata, "spec": spec});

    objects.retain(|object| {
        !object["kind"]
            .as_str()
            .is_some_and(|kind| kind.starts_with("Kubeadm") || kind == "ClusterResourceSet")
    });
    for object in &mut objects {
        if object["kind"] == CLUSTER.kind {
            merge(object, json!({"spec": {"controlPlaneRef": null}}));
        } else if object["kind"] == "MachineDeployment" {
            object["spec"]["template"]["spec"]["bootstrap"] = bootstrap.clone();
        }
    }
    objects.extend([secret("alpha-bootstrap", &bootstrap_data(&plane["kubeadmConfigSpec"])), infra, machine]);
    Ok(objects)
}

/// A Secret that `clusterctl move` moves with the Cluster.
fn secret(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {CLUSTER_NAME_LABEL: "alpha", "clusterctl.cluster.x-k8s.io/move": ""}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value, "format": "cloud-config"}})
}

/// Waits until exactly `count` Machines meet a condition, and returns those.
async fn until_machines(
    management: &Management,
    count: usize,
    state: &str,
    has_reached: impl Fn(&Object) -> bool,
) -> Result<Vec<Object>> {
    let (what, list) = (format!("{count} Machines are {state}"), async || management.api.list(MACHINE).await);
    let machines =
        eventually(&what, list, |all| all.iter().filter(|it| has_reached(it)).count() == count).await;
    Ok(machines
        .with_context(|| management.logs().unwrap_or_default())?
        .into_iter()
        .filter(has_reached)
        .collect())
}

pub async fn until_provisioned(management: &Management, count: usize) -> Result<Vec<Object>> {
    let is_provisioned =
        |machine: &Object| machine["status"]["initialization"]["infrastructureProvisioned"] == true;
    until_machines(management, count, "provisioned", is_provisioned).await
}

async fn until_running(management: &Management) -> Result<Vec<Object>> {
    let is_running = |machine: &Object| machine["status"]["phase"] == "Running";
    let running = until_machines(management, MACHINES, "running", is_running).await?;
    ensure!(
        until_provisioned(management, MACHINES).await?.len() == management.api.list(MACHINE).await?.len()
    );
    Ok(running)
}

/// Creates the cluster `alpha`, and waits until its Machines run.
pub async fn create(source: &Management, mut objects: Vec<Value>, boot: Boot) -> Result<()> {
    let kubeconfig = source.plane.kubectl(&["config", "view", "--flatten"]).await?.success()?.stdout;
    objects.insert(0, secret("alpha-kubeconfig", &kubeconfig));
    source.plane.apply(&objects).await?;
    for count in [boot.first_machines, MACHINES] {
        let upload = |(name, data): &(&str, Value)| {
            let metadata = json!({"name": name, "namespace": "kube-system"});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        };
        let node = |machine: Object| {
            let spec = json!({"providerID": machine["spec"]["providerID"]});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": machine.name()}, "spec": spec})
        };
        let nodes = until_provisioned(source, count).await?.into_iter().map(node);
        source.plane.apply(&boot.uploads.iter().map(upload).chain(nodes).collect::<Vec<_>>()).await?;
        // Core watches no Nodes until the control plane is initialised, so make it reconcile the Machines.
        let annotation = format!("keelson.example/nudge={count}");
        source
            .plane
            .kubectl(&["annotate", "machines", "--all", "--overwrite", &annotation])
            .await?
            .success()?;
    }
    until_running(source).await?;
    source.api.object(CLUSTER, "alpha").until_true("ControlPlaneInitialized").await.map(drop)
}

pub async fn create_move_and_delete<Calls: PartialEq + Debug>(
    source: &Management,
    target: &Management,
    objects: Vec<Value>,
    boot: Boot,
    mutating_calls: impl Fn() -> Calls,
) -> Result<()> {
    create(source, objects, boot).await?;
    move_and_delete(source, target, mutating_calls).await
}

/// Moves the cluster `alpha`, and deletes it there. `mutating_calls` lists or counts the cloud's calls so far: the
/// move must not add any.
pub async fn move_and_delete<Calls: PartialEq + Debug>(
    source: &Management,
    target: &Management,
    mutating_calls: impl Fn() -> Calls,
) -> Result<()> {
    let before = mutating_calls();

    source.clusterctl(&["move", "--to-kubeconfig", &target.plane.kubeconfig().to_string_lossy()]).await?;

    for machine in until_running(target).await? {
        target.api.handle(&machine).until_true("InfrastructureReady").await?;
    }
    assert_eq!((mutating_calls(), source.api.list(MACHINE).await?), (before, vec![]));
    target.delete_cluster().await?;
    source.ensure_nothing_was_forbidden()?;
    target.ensure_nothing_was_forbidden()
}

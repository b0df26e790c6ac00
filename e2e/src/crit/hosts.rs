//! Plays the servers behind Machines: what `crit up` and the kubelet leave in the workload cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::document::{CloudConfig, with_defaults};
use super::kinds::{NODE, POD};
use super::workload::Workload;
use super::{condition, has_node, is_control_plane};
use crate::capi::MACHINE;
use crate::harness::{Api, Kind, Object};
use crate::lock;

/// The static Pods of a control-plane host.
pub const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// The hosts of a namespace, by the names of their Machines, which their Nodes share. A control-plane host
/// boots by itself once its Machine has bootstrap data and infrastructure; a worker only when told to.
pub struct Hosts {
    api: Api,
    orders: Mutex<Orders>,
    pub(super) workloads: Mutex<BTreeMap<String, Arc<Workload>>>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct Orders {
    boots_held: bool,
    workers_boot: bool,
    /// Whether to boot, for the Machines that have an order of their own.
    boot: BTreeMap<String, bool>,
    duds_to_come: usize,
    seen: BTreeSet<String>,
    deletions_held: bool,
    held_deletions: BTreeSet<String>,
}

impl Hosts {
    pub(super) fn new(api: &Api) -> Self {
        Self {
            api: api.clone(),
            orders: Mutex::default(),
            workloads: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// From now on, hosts wait for [`Self::boot`].
    pub fn hold_boots(&self) {
        self.order(|orders| orders.boots_held = true);
    }

    /// Control-plane hosts boot by themselves again, duds excepted.
    pub fn release_boots(&self) {
        self.order(|orders| orders.boots_held = false);
    }

    /// From now on, workers boot by themselves too.
    pub fn boot_workers(&self) {
        self.order(|orders| orders.workers_boot = true);
    }

    /// Makes a dud of this Machine: it does not boot unless [told to](Self::boot).
    pub fn never_boot(&self, machine: &str) {
        self.order(|orders| orders.boot.extend([(machine.to_owned(), false)]));
    }

    /// Makes duds of the next `count` control-plane Machines, whose names are not known yet.
    pub fn never_boot_next(&self, count: usize) {
        self.order(|orders| orders.duds_to_come = count);
    }

    /// Boots one host as soon as it can, and returns its Machine once that has a `nodeRef`.
    pub async fn boot(&self, machine: &str) -> Result<Object> {
        self.order(|orders| orders.boot.extend([(machine.to_owned(), true)]));
        self.api.object(MACHINE, machine).until("has a Node", has_node).await
    }

    /// Keeps every deleted Machine terminating, with its Node.
    pub fn hold_deletions(&self) {
        self.order(|orders| orders.deletions_held = true);
    }

    /// Keeps this Machine terminating, once it is deleted.
    pub fn hold_deletion(&self, machine: &str) {
        self.order(|orders| orders.held_deletions.extend([machine.to_owned()]));
    }

    /// Lets every deleted Machine go.
    pub fn release_deletions(&self) {
        self.order(|orders| (orders.deletions_held, orders.held_deletions) = Default::default());
    }

    /// The host falls silent: its Node is tainted as unreachable, and its Machine is no longer ready.
    pub async fn break_node(&self, machine: &str) -> Result<()> {
        let cluster = self.cluster_of(machine).await?;
        self.set_ready(machine, false).await?;
        set_node_health(&cluster, machine, false).await
    }

    /// Undoes [`Self::break_node`].
    pub async fn heal_node(&self, machine: &str) -> Result<()> {
        let cluster = self.cluster_of(machine).await?;
        self.set_ready(machine, true).await?;
        set_node_health(&cluster, machine, true).await
    }

    /// Sets the Machine's `Ready` and `Available` conditions, as core does from what it sees of the Node.
    pub async fn set_ready(&self, machine: &str, is_ready: bool) -> Result<()> {
        self.api.object(MACHINE, machine).set_conditions(&readiness(is_ready)).await
    }

    /// The Pod of one of the [`COMPONENTS`] stops being ready.
    pub async fn break_pod(&self, machine: &str, component: &str) -> Result<()> {
        set_pod_health(&self.cluster_of(machine).await?, machine, component, false).await
    }

    /// Undoes [`Self::break_pod`].
    pub async fn heal_pod(&self, machine: &str, component: &str) -> Result<()> {
        set_pod_health(&self.cluster_of(machine).await?, machine, component, true).await
    }

    pub(super) fn may_boot(&self, machine: &Object) -> bool {
        let (mut orders, name) = (lock(&self.orders), machine.name());
        if is_control_plane(machine) && orders.seen.insert(name.to_owned()) && orders.duds_to_come > 0 {
            orders.duds_to_come -= 1;
            orders.boot.entry(name.to_owned()).or_insert(false);
        }
        let boots_unasked = (is_control_plane(machine) || orders.workers_boot) && !orders.boots_held;
        orders.boot.get(name).copied().unwrap_or(boots_unasked)
    }

    pub(super) fn may_go(&self, machine: &Object) -> bool {
        let orders = lock(&self.orders);
        !orders.deletions_held && !orders.held_deletions.contains(machine.name())
    }

    /// The `nodeRef` comes last, so that a Machine which has one is healthy.
    pub(super) async fn start(&self, machine: &Object) -> Result<()> {
        let Some(workload) = self.workload_of(machine) else { return Ok(()) };
        let data =
            self.api.object(Kind::SECRET, machine.text("/spec/bootstrap/dataSecretName")).get().await?;
        let config = CloudConfig::of(&data)?.crit_config()?;
        let (cluster, name) = (workload.started().await?, machine.name());
        ensure_exists(&cluster, node(machine)).await?;
        set_node_health(&cluster, name, true).await?;
        if is_control_plane(machine) {
            let (system, version) = (cluster.within("kube-system"), machine.text("/spec/version"));
            for component in COMPONENTS {
                ensure_exists(&system, pod(name, component, version)).await?;
                set_pod_health(&cluster, name, component, true).await?;
            }
            ensure_exists(&system, kube_proxy(version)).await?;
            ensure_exists(&system, crit_config(config)?).await?;
        }
        self.api
            .object(MACHINE, name)
            .try_conditions(&readiness(true), json!({"nodeRef": {"name": name}}))
            .await
    }

    pub(super) async fn remove(&self, machine: &Object) -> Result<()> {
        let workload = self.workload_of(machine);
        let Some(cluster) = workload.as_deref().and_then(Workload::api_if_started) else { return Ok(()) };
        for component in COMPONENTS {
            cluster
                .within("kube-system")
                .object(POD, &format!("{component}-{}", machine.name()))
                .delete()
                .await?;
        }
        cluster.object(NODE, machine.name()).delete().await
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.orders));
        self.changed.notify_one();
    }

    fn workload_of(&self, machine: &Object) -> Option<Arc<Workload>> {
        lock(&self.workloads).get(machine.text("/spec/clusterName")).cloned()
    }

    async fn cluster_of(&self, machine: &str) -> Result<Api> {
        let machine = self.api.object(MACHINE, machine).until("has a Node", has_node).await?;
        self.workload_of(&machine).context("the fixture did not make the Machine's Cluster")?.api().await
    }
}

fn readiness(is_ready: bool) -> [Value; 2] {
    let (status, prefix) = if is_ready { ("True", "") } else { ("False", "Not") };
    ["Ready", "Available"].map(|type_| condition(type_, status, &format!("{prefix}{type_}")))
}

/// crit leaves alone what exists.
async fn ensure_exists(api: &Api, manifest: Value) -> Result<()> {
    match api.create(manifest).await {
        Err(error) if !crate::harness::is_conflict(&error) => Err(error),
        _ => Ok(()),
    }
}

async fn set_node_health(cluster: &Api, name: &str, is_healthy: bool) -> Result<()> {
    let node = cluster.object(NODE, name);
    let unreachable = |effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect});
    let taints = (!is_healthy).then(|| ["NoSchedule", "NoExecute"].map(unreachable));
    node.patch(json!({"spec": {"taints": taints}})).await?;
    let status = if is_healthy { "True" } else { "Unknown" };
    node.patch_status(json!({"conditions": [{"type": "Ready", "status": status}]})).await.map(drop)
}

async fn set_pod_health(cluster: &Api, node: &str, component: &str, is_healthy: bool) -> Result<()> {
    let pod = cluster.within("kube-system").object(POD, &format!("{component}-{node}"));
    let ready = json!({"type": "Ready", "status": if is_healthy { "True" } else { "False" }});
    pod.patch_status(json!({"phase": "Running", "conditions": [ready]})).await.map(drop)
}

fn node(machine: &Object) -> Value {
    let mut labels = json!({"kubernetes.io/hostname": machine.name()});
    if is_control_plane(machine) {
        labels["node-role.kubernetes.io/master"] = "".into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.name(), "labels": labels},
        "spec": {"providerID": machine.text("/spec/providerID")},
    })
}

fn pod(node: &str, component: &str, version: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("{component}-{node}"), "labels": {"component": component, "tier": "control-plane"}},
        // No kubelet would confirm a graceful end.
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container(component, version)]},
    })
}

fn kube_proxy(version: &str) -> Value {
    let (labels, mut container) = (json!({"k8s-app": "kube-proxy"}), container("kube-proxy", version));
    container["command"] = json!(["/usr/local/bin/kube-proxy"]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "kube-proxy", "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

fn container(component: &str, version: &str) -> Value {
    json!({"name": component, "image": format!("k8s.gcr.io/{component}:v{}", version.trim_start_matches('v'))})
}

fn crit_config(config: Value) -> Result<Value> {
    let data = json!({"config": serde_saphyr::to_string(&with_defaults(config))?});
    Ok(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "crit-config"}, "data": data}))
}

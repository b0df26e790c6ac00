//! Reads the health of the control plane from the workload cluster. This module makes no mutating calls.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use keelson_capi_types::Cluster;
use keelson_core::remote::{Api, Client};
use keelson_core::{Result, describe};
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Machines, Pass, PlaneReconciler};
use crate::kubeconfig;

pub const SYSTEM_NAMESPACE: &str = "kube-system";
const ROLE_LABELS: [&str; 2] = ["node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"];
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub struct Workload {
    /// A client whose requests succeeded in this pass, or the reason why the cluster is unreachable.
    pub client: Result<Client, String>,
    /// crit has uploaded its ConfigMap. That means that a control-plane host is up and workers can join.
    pub has_crit_config: bool,
    /// A control-plane Node that belongs to none of the plane's Machines.
    pub unknown_node: Option<String>,
    /// The control-plane Nodes that belong to a Machine.
    nodes: BTreeMap<String, Health>,
}

#[derive(Clone, Copy)]
struct Health {
    /// The Node's `Ready` condition, which stays false until a network plugin is installed.
    is_ready: bool,
    /// The Node's kubelet is reporting, and its three control-plane Pods are ready.
    is_healthy: bool,
}

impl Workload {
    fn unreachable(why: String) -> Self {
        Self { client: Err(why), has_crit_config: false, unknown_node: None, nodes: BTreeMap::new() }
    }

    pub fn is_healthy(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|health| health.is_healthy)
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|health| health.is_ready)
    }
}

impl PlaneReconciler {
    /// An unreachable cluster is not an error, because every cluster is unreachable at first.
    pub(super) async fn observe(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        machines: &Machines,
        is_restored: bool,
    ) -> Result<Workload> {
        // A restored plane's hosts keep running even if their Machines have not been restored yet.
        if machines.is_empty() && !is_restored {
            return Ok(Workload::unreachable("there is no Machine".into()));
        }
        let key = kubeconfig::key(cluster);
        let client = match pass
            .get_lazy(&self.secrets, &key)
            .await?
            .map(|secret| self.workload_clients.get(&secret))
        {
            Some(Ok(client)) => client,
            Some(Err(refused)) => return Ok(Workload::unreachable(format!("Secret {key}: {refused}"))),
            None => return Ok(Workload::unreachable(format!("Secret {key} does not exist"))),
        };
        let is_initialised = pass.status().initialized == Some(true);
        Ok(read(client, machines, is_initialised)
            .await
            .unwrap_or_else(|error| Workload::unreachable(explain(&error))))
    }
}

async fn read(client: Client, machines: &Machines, is_initialised: bool) -> kube::Result<Workload> {
    let mut nodes = BTreeMap::new();
    for role in ROLE_LABELS {
        let listed = client.all::<Node>().list(&ListParams::default().labels(role)).await?;
        nodes.extend(listed.into_iter().map(|node| (node.name_any(), node)));
    }
    let own: Vec<_> = machines.iter().filter_map(|machine| nodes.remove(machine.node_name()?)).collect();
    let pods = client.namespaced::<Pod>(SYSTEM_NAMESPACE);
    let reads: Vec<_> = own.iter().map(|node| health(&pods, node)).collect();
    let healths = try_join_all(reads).await?;
    let settings = client.namespaced::<ConfigMap>(SYSTEM_NAMESPACE);
    Ok(Workload {
        has_crit_config: is_initialised || settings.get_opt("crit-config").await?.is_some(),
        unknown_node: nodes.into_keys().next(),
        nodes: own.iter().map(ResourceExt::name_any).zip(healths).collect(),
        client: Ok(client),
    })
}

async fn health(pods: &Api<Pod>, node: &Node) -> kube::Result<Health> {
    let mut health = node_health(node);
    for component in COMPONENTS {
        health.is_healthy &=
            pods.get_opt(&format!("{component}-{}", node.name_any())).await?.is_some_and(is_ready);
    }
    Ok(health)
}

fn node_health(node: &Node) -> Health {
    let mut conditions = node.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready").map(|condition| &*condition.status);
    let mut taints = node.spec.iter().filter_map(|spec| spec.taints.as_ref()).flatten();
    // When a kubelet stops reporting, its Pods keep their last status, so check the Node too.
    let is_silent = !matches!(ready, Some("True" | "False"))
        || taints.any(|taint| taint.key == "node.kubernetes.io/unreachable");
    Health { is_ready: ready == Some("True"), is_healthy: !is_silent }
}

fn is_ready(pod: Pod) -> bool {
    let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
    conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn explain(error: &kube::Error) -> String {
    let text = describe(error);
    if text.contains("certificate") || matches!(error, kube::Error::Api(status) if status.code == 401) {
        return format!(
            "{text}; if etcd was reused or restored from an old snapshot, crit has taken another CA from it"
        );
    }
    text
}

//! A Cluster whose endpoint is a [`Workload`].

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::authority::Pair;
use super::kinds::{CRIT_CONTROL_PLANE, RACK_CLUSTER};
use super::workload::Workload;
use super::{Crit, condition};
use crate::capi::{self, CLUSTER_NAME_LABEL};
use crate::harness::{Api, Handle, Kind, merge};
use crate::lock;

/// The endings of the names of a cluster's certificate Secrets.
pub const CERTIFICATES: [&str; 5] = ["ca", "etcd", "proxy", "auth-proxy", "sa"];

/// A [`capi::Cluster`], and the API server at its endpoint.
#[derive(Clone)]
pub struct Cluster {
    /// The API server.
    pub workload: Arc<Workload>,
    objects: capi::Cluster,
    api: Api,
}

/// A [`Cluster`] that is yet to be created.
#[must_use]
pub struct ClusterDraft<'a> {
    crit: &'a Crit,
    name: String,
    core: Value,
    failure_domains: Vec<Value>,
    has_endpoint: bool,
    is_provisioned: bool,
    has_real_server: bool,
}

impl Crit {
    /// A provisioned Cluster with an endpoint, which names `<name>-control-plane` as its plane.
    pub fn cluster(&self, name: &str) -> ClusterDraft<'_> {
        let plane = capi::manifest(CRIT_CONTROL_PLANE, &format!("{name}-control-plane"), &Value::Null);
        ClusterDraft {
            crit: self,
            name: name.to_owned(),
            core: json!({"spec": {"controlPlaneRef": capi::reference_to(&plane)}}),
            failure_domains: Vec::new(),
            has_endpoint: true,
            is_provisioned: true,
            has_real_server: false,
        }
    }
}

impl ClusterDraft<'_> {
    /// Adds failure domains that suit a control plane.
    pub fn failure_domains(mut self, names: &[&str]) -> Self {
        self.failure_domains.extend(names.iter().map(|name| json!({"name": name, "controlPlane": true})));
        self
    }

    /// Adds a failure domain that is for workers only.
    pub fn worker_domain(mut self, name: &str) -> Self {
        self.failure_domains.push(json!({"name": name, "controlPlane": false}));
        self
    }

    /// Sets `spec.clusterNetwork`.
    pub fn network(self, pods: &str, services: &str, domain: &str) -> Self {
        let network = json!({"pods": {"cidrBlocks": [pods]}, "services": {"cidrBlocks": [services]}, "serviceDomain": domain});
        self.core(json!({"spec": {"clusterNetwork": network}}))
    }

    /// Puts a real kube-apiserver at the endpoint. That costs seconds.
    pub fn real_api_server(self) -> Self {
        Self { has_real_server: true, ..self }
    }

    /// Leaves the endpoint to [`Cluster::publish_endpoint`].
    pub fn without_endpoint(self) -> Self {
        Self { has_endpoint: false, ..self }
    }

    /// Leaves the infrastructure to [`capi::Cluster::mark_provisioned`].
    pub fn unprovisioned(self) -> Self {
        Self { is_provisioned: false, ..self }
    }

    /// Leaves out `spec.controlPlaneRef`, for control-plane Machines that a user makes.
    pub fn without_plane(self) -> Self {
        self.core(json!({"spec": {"controlPlaneRef": null}}))
    }

    /// Merges a patch into the Cluster.
    pub fn core(mut self, patch: Value) -> Self {
        merge(&mut self.core, patch);
        self
    }

    /// Creates the Cluster and its infrastructure object.
    pub async fn create(self) -> Result<Cluster> {
        let (crit, name) = (self.crit, &self.name);
        let workload = Arc::new(Workload::reserve(&crit.api, name, self.has_real_server)?);
        lock(&crit.hosts.workloads).insert(name.clone(), Arc::clone(&workload));
        let mut draft = match &crit.packet {
            Some(packet) => packet.cluster(name),
            None => capi::ClusterDraft::new(&crit.api, name, RACK_CLUSTER, &json!({})),
        };
        // Otherwise core would copy Packet's address, which is not one to dial.
        if self.has_endpoint || crit.packet.is_some() {
            draft = draft.core(endpoint_of(&workload));
        }
        let objects = draft.core(self.core).create().await?;
        if !self.failure_domains.is_empty() {
            objects.core.patch_status(json!({"failureDomains": self.failure_domains})).await?;
        }
        if self.is_provisioned && crit.packet.is_none() {
            objects.mark_provisioned().await?;
        }
        Ok(Cluster { workload, objects, api: crit.api.clone() })
    }
}

impl Cluster {
    /// The Secret `<cluster>-<ending>`, such as `ca` or `kubeconfig`.
    pub fn secret(&self, ending: &str) -> Handle {
        self.api.object(Kind::SECRET, &format!("{}-{ending}", self.name()))
    }

    /// Creates that Secret as a user would: Opaque, labelled and without an owner.
    pub async fn provide_secret(&self, ending: &str, string_data: Value) -> Result<Handle> {
        let metadata =
            json!({"name": self.secret(ending).name(), "labels": {CLUSTER_NAME_LABEL: self.name()}});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        secret["stringData"] = string_data;
        self.api.create(secret).await
    }

    /// [Provides](Self::provide_secret) all [`CERTIFICATES`] and a kubeconfig, and returns their Secrets.
    pub async fn provide_credentials(&self) -> Result<Vec<Handle>> {
        let mut secrets = Vec::new();
        for ending in CERTIFICATES {
            let pair = if ending == "sa" { Pair::service_account()? } else { Pair::authority(ending)? };
            secrets.push(self.provide_secret(ending, pair.string_data()).await?);
            if ending == "ca" {
                let kubeconfig = pair.kubeconfig(self.name(), self.workload.address(), 365)?;
                secrets.push(self.provide_secret("kubeconfig", json!({"value": kubeconfig})).await?);
            }
        }
        Ok(secrets)
    }

    /// Gives the Cluster the workload's address as its endpoint.
    pub async fn publish_endpoint(&self) -> Result<()> {
        self.core.patch(endpoint_of(&self.workload)).await.map(drop)
    }

    /// Says whether core's own connection to the workload cluster works.
    pub async fn set_remote_probe(&self, succeeds: bool) -> Result<()> {
        let (status, reason) = if succeeds { ("True", "ProbeSucceeded") } else { ("False", "ProbeFailed") };
        self.core.set_conditions(&[condition("RemoteConnectionProbe", status, reason)]).await
    }

    /// Says that the control plane is up, as played core does by itself once the plane says so.
    pub async fn mark_initialized(&self) -> Result<()> {
        mark_initialized(&self.core).await
    }
}

impl Deref for Cluster {
    type Target = capi::Cluster;

    fn deref(&self) -> &capi::Cluster {
        &self.objects
    }
}

pub(super) async fn mark_initialized(cluster: &Handle) -> Result<()> {
    let conditions = [condition("ControlPlaneInitialized", "True", "Initialized")];
    let status = json!({"initialization": {"controlPlaneInitialized": true}, "conditions": conditions});
    cluster.patch_status(status).await.map(drop)
}

fn endpoint_of(workload: &Workload) -> Value {
    let address = workload.address();
    json!({"spec": {"controlPlaneEndpoint": {"host": address.ip(), "port": address.port()}}})
}

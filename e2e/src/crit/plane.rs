//! A CritControlPlane with its infrastructure template.

use std::ops::Deref;

use anyhow::Result;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::document::CONTROL_PLANE_CONFIG;
use super::kinds::CRIT_CONTROL_PLANE;
use super::{Crit, VERSION, has_node, is_control_plane};
use crate::capi::{MACHINE, manifest};
use crate::harness::{Api, Handle, Object, eventually, merge};

/// A CritControlPlane, whose [`Handle`] is reached through it.
#[derive(Clone)]
pub struct Plane {
    /// Its Cluster.
    pub cluster: Cluster,
    /// The infrastructure template that it was created with.
    pub template: Handle,
    handle: Handle,
    api: Api,
}

/// A [`Plane`] that is yet to be created.
#[must_use]
pub struct PlaneDraft<'a> {
    pub(super) crit: &'a Crit,
    cluster: Cluster,
    manifest: Value,
    template: Value,
}

impl Crit {
    /// Three replicas of [`VERSION`] with [`CONTROL_PLANE_CONFIG`], named `<cluster>-control-plane`, from
    /// the template `<cluster>-servers`.
    pub fn plane(&self, cluster: &Cluster) -> PlaneDraft<'_> {
        let template = self.template(&format!("{}-servers", cluster.name()));
        let spec = json!({
            "replicas": 3,
            "version": VERSION,
            "infrastructureTemplate": {
                "apiVersion": template["apiVersion"],
                "kind": template["kind"],
                "name": template["metadata"]["name"],
            },
            "critConfigSpec": {"config": CONTROL_PLANE_CONFIG},
        });
        let manifest = manifest(CRIT_CONTROL_PLANE, &format!("{}-control-plane", cluster.name()), &spec);
        PlaneDraft { crit: self, cluster: cluster.clone(), manifest, template }
    }

    /// Creates a default Cluster and plane, and waits until the plane has [settled](Plane::until_settled).
    pub async fn ready_plane(&self, cluster: &str) -> Result<Plane> {
        let plane = self.plane(&self.cluster(cluster).create().await?).create().await?;
        plane.until_settled().await?;
        Ok(plane)
    }

    /// The manifest of an infrastructure template.
    pub fn template(&self, name: &str) -> Value {
        let infrastructure = self.infrastructure();
        manifest(infrastructure.template, name, &json!({"template": {"spec": infrastructure.spec}}))
    }
}

impl PlaneDraft<'_> {
    /// Sets `spec.replicas`.
    pub fn replicas(self, replicas: usize) -> Self {
        self.spec(json!({"replicas": replicas}))
    }

    /// Sets `spec.version`.
    pub fn version(self, version: &str) -> Self {
        self.spec(json!({"version": version}))
    }

    /// Sets `spec.etcdTopology` to `External`.
    pub fn external_etcd(self) -> Self {
        self.spec(json!({"etcdTopology": "External"}))
    }

    /// Sets crit's configuration.
    pub fn config(self, config: &str) -> Self {
        self.spec(json!({"critConfigSpec": {"config": config}}))
    }

    /// Merges these fields into the spec; `null` removes one.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.manifest["spec"], fields);
        self
    }

    /// Merges a patch into the whole plane.
    pub fn patch(mut self, patch: Value) -> Self {
        merge(&mut self.manifest, patch);
        self
    }

    /// Merges a patch into the infrastructure template.
    pub fn template(mut self, patch: Value) -> Self {
        merge(&mut self.template, patch);
        self
    }

    /// Creates the template and the plane. Played core then makes the Cluster its owner.
    pub async fn create(self) -> Result<Plane> {
        let api = self.crit.api.clone();
        let template = api.create(self.template).await?;
        Ok(Plane { cluster: self.cluster, template, handle: api.create(self.manifest).await?, api })
    }
}

impl Plane {
    /// The control-plane Machines of its Cluster, terminating ones included, oldest first.
    pub async fn machines(&self) -> Result<Vec<Object>> {
        let mut machines = self.api.list(MACHINE).await?;
        machines.retain(|machine| {
            is_control_plane(machine) && machine["spec"]["clusterName"] == self.cluster.name()
        });
        machines.sort_by_key(|machine| machine.text("/metadata/creationTimestamp").to_owned());
        Ok(machines)
    }

    /// Waits until its [Machines](Self::machines) are as described.
    pub async fn until_machines(&self, what: &str, holds: impl Fn(&[Object]) -> bool) -> Result<Vec<Object>> {
        eventually(what, async || self.machines().await, |machines| holds(machines)).await
    }

    /// Waits until it has as many Machines as it wants, all booted and of its version, and says of its
    /// latest spec that it is `Available` and has `Converged`. Returns the Machines.
    pub async fn until_settled(&self) -> Result<Vec<Object>> {
        let observe = async || Ok((self.machines().await?, self.get().await?));
        let is_settled = |(machines, plane): &(Vec<Object>, Object)| {
            let is_final = |machine: &Object| {
                has_node(machine)
                    && !machine.is_deleting()
                    && machine["spec"]["version"] == plane["spec"]["version"]
            };
            plane["spec"]["replicas"] == machines.len()
                && plane["status"]["readyReplicas"] == machines.len()
                && plane["status"]["observedGeneration"] == plane["metadata"]["generation"]
                && plane.is("Available")
                && plane.is("Converged")
                && machines.iter().all(is_final)
        };
        Ok(eventually(&format!("{} has settled", self.name()), observe, is_settled).await?.0)
    }

    /// Changes `spec.version`.
    pub async fn set_version(&self, version: &str) -> Result<()> {
        self.patch(json!({"spec": {"version": version}})).await.map(drop)
    }

    /// Sets one of the provider's annotations, such as `allow-rollout`, to `true`.
    pub async fn annotate(&self, name: &str) -> Result<()> {
        let key = format!("crit.controlplane.cluster.x-k8s.io/{name}");
        self.patch(json!({"metadata": {"annotations": {key: "true"}}})).await.map(drop)
    }
}

impl Deref for Plane {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

/// How many of the Machines each failure domain holds, by the domain's name.
pub fn spread(machines: &[Object]) -> Vec<(&str, usize)> {
    let mut counts = std::collections::BTreeMap::new();
    for machine in machines {
        *counts.entry(machine.text("/spec/failureDomain")).or_default() += 1;
    }
    counts.into_iter().collect()
}

//! A Cluster with its infrastructure object.

use anyhow::Result;
use serde_json::{Value, json};

use super::{CLUSTER, CLUSTER_NAME_LABEL, manifest, reference_to};
use crate::{Api, Handle, Kind, Object, merge};

/// A Cluster and its infrastructure object.
#[derive(Clone)]
pub struct Cluster {
    /// The Cluster.
    pub core: Handle,
    /// The provider's object.
    pub infra: Handle,
}

/// A builder for a [`Cluster`].
#[must_use]
pub struct ClusterDraft {
    api: Api,
    core: Value,
    infra: Value,
    companions: Vec<Value>,
}

impl ClusterDraft {
    /// Both objects get this name.
    pub fn new(api: &Api, name: &str, infra_kind: Kind, infra_spec: &Value) -> Self {
        let mut infra = manifest(infra_kind, name, infra_spec);
        infra["metadata"]["labels"] = json!({CLUSTER_NAME_LABEL: name});
        Self { api: api.clone(), core: manifest(CLUSTER, name, &json!({})), infra, companions: Vec::new() }
    }

    /// Labels both objects.
    pub fn label(self, key: &str, value: &str) -> Self {
        let patch = json!({"metadata": {"labels": {key: value}}});
        self.core(patch.clone()).infra(patch)
    }

    /// Adds an object, such as a Secret with credentials, that is created before the others.
    pub fn along_with(mut self, manifest: Value) -> Self {
        self.companions.push(manifest);
        self
    }

    /// Merges these fields into the spec of the infrastructure object; `null` removes one.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.infra["spec"], fields);
        self
    }

    /// Merges a patch into the whole infrastructure object.
    pub fn infra(mut self, patch: Value) -> Self {
        merge(&mut self.infra, patch);
        self
    }

    /// Merges a patch into the Cluster.
    pub fn core(mut self, patch: Value) -> Self {
        merge(&mut self.core, patch);
        self
    }

    /// Creates the Cluster, then the infrastructure object, which it owns.
    pub async fn create(self) -> Result<Cluster> {
        for companion in self.companions {
            self.api.create(companion).await?;
        }
        let mut core = json!({"spec": {"infrastructureRef": reference_to(&self.infra)}});
        merge(&mut core, self.core);
        let core = self.api.create(core).await?;
        let mut infra = json!({"metadata": {"ownerReferences": [core.get().await?.as_owner()]}});
        merge(&mut infra, self.infra);
        Ok(Cluster { core, infra: self.api.create(infra).await? })
    }
}

impl Cluster {
    /// The Cluster's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Sets or clears `spec.paused`.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        self.core.patch(json!({"spec": {"paused": paused}})).await.map(drop)
    }

    /// Marks the Cluster's infrastructure as provisioned. A running [`FakeCore`](super::FakeCore) does this
    /// automatically.
    pub async fn mark_provisioned(&self) -> Result<()> {
        mark_provisioned(&self.core, &self.infra.get().await?).await
    }

    /// Waits until the Cluster says that its infrastructure is provisioned, and returns the Cluster.
    pub async fn until_provisioned(&self) -> Result<Object> {
        self.infra.until("is provisioned", super::is_provisioned).await?;
        self.core.until("has its infrastructure", has_infrastructure).await
    }

    /// Deletes the infrastructure object and then the Cluster, as Cluster API does, and waits for each. The
    /// caller must delete the machines first.
    pub async fn delete(&self) -> Result<()> {
        for object in [&self.infra, &self.core] {
            object.delete().await?;
            object.until_gone().await?;
        }
        Ok(())
    }
}

pub(super) fn has_infrastructure(core: &Object) -> bool {
    core["status"]["initialization"]["infrastructureProvisioned"] == true
}

/// Like Cluster API, this copies the endpoint only if the Cluster has none.
pub(super) async fn mark_provisioned(core: &Handle, infra: &Object) -> Result<()> {
    const HOST: &str = "/spec/controlPlaneEndpoint/host";
    let cluster = core.get().await?;
    if cluster.text(HOST).is_empty() && !infra.text(HOST).is_empty() {
        core.patch(json!({"spec": {"controlPlaneEndpoint": infra["spec"]["controlPlaneEndpoint"]}})).await?;
    }
    if !has_infrastructure(&cluster) {
        core.patch_status(json!({"initialization": {"infrastructureProvisioned": true}})).await?;
    }
    Ok(())
}

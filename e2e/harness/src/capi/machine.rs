//! A Machine with its infrastructure object and bootstrap data.

use anyhow::Result;
use serde_json::{Value, json};

use super::cluster::{Cluster, has_infrastructure};
use super::{CLUSTER_NAME_LABEL, MACHINE, manifest, reference_to};
use crate::{Api, Handle, Kind, Object, merge};

/// A Machine, its infrastructure object and its bootstrap Secret.
#[derive(Clone)]
pub struct Machine {
    /// The Machine.
    pub core: Handle,
    /// The provider's object.
    pub infra: Handle,
    /// The Secret, which exists once there is bootstrap data.
    pub bootstrap: Handle,
    api: Api,
}

/// A builder for a [`Machine`].
#[must_use]
pub struct MachineDraft {
    api: Api,
    cluster: Cluster,
    core: Value,
    infra: Value,
    bootstrap_data: Option<String>,
}

impl MachineDraft {
    /// A worker without bootstrap data. Both objects get this name.
    pub fn new(api: &Api, cluster: &Cluster, name: &str, infra_kind: Kind, infra_spec: &Value) -> Self {
        let config = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": name});
        let spec =
            json!({"clusterName": cluster.name(), "version": "v1.34.3", "bootstrap": {"configRef": config}});
        let draft = Self {
            api: api.clone(),
            cluster: cluster.clone(),
            core: manifest(MACHINE, name, &spec),
            infra: manifest(infra_kind, name, infra_spec),
            bootstrap_data: None,
        };
        draft.label(CLUSTER_NAME_LABEL, cluster.name())
    }

    /// Makes it a control-plane machine.
    pub fn control_plane(self) -> Self {
        self.label("cluster.x-k8s.io/control-plane", "")
    }

    /// Labels both objects.
    pub fn label(self, key: &str, value: &str) -> Self {
        let patch = json!({"metadata": {"labels": {key: value}}});
        self.core(patch.clone()).infra(patch)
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

    /// Merges a patch into the Machine.
    pub fn core(mut self, patch: Value) -> Self {
        merge(&mut self.core, patch);
        self
    }

    /// Sets the content of the bootstrap Secret.
    pub fn bootstrap_data(mut self, data: &str) -> Self {
        self.bootstrap_data = Some(data.to_owned());
        self
    }

    /// Leaves the Machine waiting for [`Machine::provide_bootstrap_data`].
    pub fn without_bootstrap_data(mut self) -> Self {
        self.bootstrap_data = None;
        self
    }

    /// Creates the Machine, its bootstrap data, then the infrastructure object, which it controls.
    pub async fn create(self) -> Result<Machine> {
        let mut core = json!({
            "metadata": {"ownerReferences": [self.cluster.core.get().await?.as_owner()]},
            "spec": {"infrastructureRef": reference_to(&self.infra)},
        });
        merge(&mut core, self.core);
        let core = self.api.create(core).await?;
        let bootstrap = self.api.object(Kind::SECRET, &format!("{}-bootstrap", core.name()));
        if let Some(data) = &self.bootstrap_data {
            provide_bootstrap_data(&self.api, &core, bootstrap.name(), data).await?;
        }
        let mut infra = json!({"metadata": {"ownerReferences": [core.get().await?.as_controller()]}});
        merge(&mut infra, self.infra);
        Ok(Machine { core, infra: self.api.create(infra).await?, bootstrap, api: self.api })
    }
}

impl Machine {
    /// The Machine's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Writes the bootstrap Secret and names it in the Machine.
    pub async fn provide_bootstrap_data(&self, data: &str) -> Result<()> {
        provide_bootstrap_data(&self.api, &self.core, self.bootstrap.name(), data).await
    }

    /// Waits until the Machine says that its infrastructure is provisioned, and returns the Machine.
    pub async fn until_provisioned(&self) -> Result<Object> {
        self.infra.until("is provisioned", super::is_provisioned).await?;
        self.core.until("has its infrastructure", has_infrastructure).await
    }

    /// Deletes the infrastructure object, the bootstrap data and the Machine, in Cluster API's order, and
    /// waits for each.
    pub async fn delete(&self) -> Result<()> {
        for object in [&self.infra, &self.bootstrap, &self.core] {
            object.delete().await?;
            object.until_gone().await?;
        }
        Ok(())
    }
}

async fn provide_bootstrap_data(api: &Api, core: &Handle, secret: &str, data: &str) -> Result<()> {
    let machine = core.get().await?;
    api.apply(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "cluster.x-k8s.io/secret",
        "metadata": {
            "name": secret,
            "labels": {CLUSTER_NAME_LABEL: machine["spec"]["clusterName"]},
            // In a real cluster, the Machine owns a bootstrap config, which owns the Secret.
            "ownerReferences": [machine.as_controller()],
        },
        "stringData": {"value": data, "format": "cloud-config"},
    }))
    .await?;
    core.patch(json!({"spec": {"bootstrap": {"dataSecretName": secret}}})).await?;
    core.patch_status(json!({"initialization": {"bootstrapDataSecretCreated": true}})).await.map(drop)
}

/// Like Cluster API, this does nothing until the infrastructure object has a provider ID.
pub(super) async fn mark_provisioned(core: &Handle, infra: &Object) -> Result<()> {
    let provider_id = infra.text("/spec/providerID");
    if !provider_id.is_empty() {
        core.patch(json!({"spec": {"providerID": provider_id}})).await?;
        let initialization = json!({"infrastructureProvisioned": true});
        core.patch_status(
            json!({"initialization": initialization, "addresses": infra["status"]["addresses"]}),
        )
        .await?;
    }
    Ok(())
}

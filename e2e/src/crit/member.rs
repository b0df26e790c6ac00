//! A Machine or MachinePool that no plane makes, with its CritConfig.

use anyhow::Result;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::document::{CONTROL_PLANE_CONFIG, CloudConfig, WORKER_CONFIG};
use super::kinds::{CRIT_CONFIG, MACHINE_POOL};
use super::{CONTROL_PLANE_LABEL, Crit, VERSION};
use crate::capi::{CLUSTER_NAME_LABEL, MACHINE, manifest, reference_to};
use crate::harness::{Api, Handle, Kind, merge};

/// A Machine or MachinePool and its CritConfig, which have the same name.
#[derive(Clone)]
pub struct Member {
    /// The Machine or MachinePool.
    pub core: Handle,
    /// The CritConfig.
    pub config: Handle,
    /// The Secret that the bootstrap data will be in.
    pub data: Handle,
}

/// A [`Member`] that is yet to be created.
#[must_use]
pub struct MemberDraft {
    api: Api,
    cluster: Cluster,
    core: Value,
    config: Value,
    infra: Option<Value>,
}

impl Crit {
    /// A worker Machine of [`VERSION`] with [`WORKER_CONFIG`].
    pub fn worker(&self, cluster: &Cluster, name: &str) -> MemberDraft {
        let infrastructure = self.infrastructure();
        let infra = manifest(infrastructure.machine, name, &infrastructure.spec);
        let config = manifest(CRIT_CONFIG, name, &json!({"config": WORKER_CONFIG}));
        let spec = json!({
            "clusterName": cluster.name(),
            "version": VERSION,
            "bootstrap": {"configRef": reference_to(&config)},
            "infrastructureRef": reference_to(&infra),
        });
        let core = manifest(MACHINE, name, &spec);
        let draft =
            MemberDraft { api: self.api.clone(), cluster: cluster.clone(), core, config, infra: Some(infra) };
        draft.label(CLUSTER_NAME_LABEL, cluster.name())
    }

    /// A MachinePool of such workers. Nothing plays its infrastructure.
    pub fn pool(&self, cluster: &Cluster, name: &str) -> MemberDraft {
        let mut draft = self.worker(cluster, name);
        let mut machine = draft.core["spec"].take();
        machine["infrastructureRef"]["kind"] = "RackMachinePool".into();
        draft.infra = None;
        let spec = json!({"clusterName": cluster.name(), "replicas": 2, "template": {"spec": machine}});
        draft.core(json!({"kind": MACHINE_POOL.kind, "spec": spec}))
    }
}

impl MemberDraft {
    /// Makes it a control-plane Machine with [`CONTROL_PLANE_CONFIG`].
    pub fn control_plane(self) -> Self {
        self.label(CONTROL_PLANE_LABEL, "").config(CONTROL_PLANE_CONFIG)
    }

    /// Labels both objects.
    pub fn label(self, key: &str, value: &str) -> Self {
        let patch = json!({"metadata": {"labels": {key: value}}});
        self.core(patch.clone()).patch(patch)
    }

    /// Sets crit's configuration.
    pub fn config(self, config: &str) -> Self {
        self.spec(json!({"config": config}))
    }

    /// Merges these fields into the CritConfig's spec; `null` removes one.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.config["spec"], fields);
        self
    }

    /// Merges a patch into the whole CritConfig.
    pub fn patch(mut self, patch: Value) -> Self {
        merge(&mut self.config, patch);
        self
    }

    /// Merges a patch into the Machine or MachinePool.
    pub fn core(mut self, patch: Value) -> Self {
        merge(&mut self.core, patch);
        self
    }

    /// Creates the objects. Played core then makes the Machine or MachinePool the others' controller.
    pub async fn create(self) -> Result<Member> {
        if let Some(infra) = self.infra {
            self.api.create(infra).await?;
        }
        let config = self.api.create(self.config).await?;
        let mut core = json!({"metadata": {"ownerReferences": [self.cluster.core.get().await?.as_owner()]}});
        merge(&mut core, self.core);
        let data = self.api.object(Kind::SECRET, config.name());
        Ok(Member { core: self.api.create(core).await?, config, data })
    }
}

impl Member {
    /// Its name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Waits until the CritConfig is `Ready`, and returns its data.
    pub async fn until_data(&self) -> Result<CloudConfig> {
        self.config.until_true("Ready").await?;
        CloudConfig::of(&self.data.get().await?)
    }
}

//! A worker pool in either generation: a MachinePool, or an entry of a ClusterDeployment's `spec.compute`.

use std::ops::Deref;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::aws::REGION;
use super::installer::INSTANCE_TYPE;
use super::kinds::{MACHINE_AUTOSCALER, MACHINE_POOL, MACHINE_SET, POOL_LABEL};
use super::{Cluster, Generation};
use crate::harness::{Handle, Object, eventually, merge};

/// A pool that is yet to be created. By default it has five replicas, and names no zones.
#[must_use]
pub struct PoolDraft {
    pool: Pool,
    spec: Value,
    metadata: Value,
}

/// A pool. It derefs to the object that the controller works on: the MachinePool, or the ClusterDeployment.
pub struct Pool {
    /// Its cluster.
    pub cluster: Cluster,
    name: String,
    object: Handle,
}

impl Cluster {
    /// A pool of this cluster.
    pub fn pool(&self, name: &str) -> PoolDraft {
        let object = match self.generation {
            Generation::V1 => self.hub.object(MACHINE_POOL, &format!("{}-{name}", self.name())),
            Generation::V1alpha1 => self.deployment.clone(),
        };
        let aws = json!({"type": INSTANCE_TYPE, "rootVolume": {"size": 120, "type": "gp3"}});
        PoolDraft {
            spec: json!({"name": name, "replicas": 5, "platform": {"aws": aws}}),
            metadata: json!({"name": object.name()}),
            pool: Pool { cluster: self.clone(), name: name.to_owned(), object },
        }
    }

    async fn edit_compute(&self, edit: impl FnOnce(&mut Vec<Value>)) -> Result<()> {
        let mut compute = self.deployment.get().await?.items("/spec/compute").cloned().collect();
        edit(&mut compute);
        self.deployment.patch(json!({"spec": {"compute": compute}})).await.map(drop)
    }
}

impl PoolDraft {
    /// Merges these changes into its spec.
    pub fn spec(mut self, changes: Value) -> Self {
        merge(&mut self.spec, changes);
        self
    }

    /// Merges these changes into its `platform.aws`.
    pub fn aws(mut self, changes: Value) -> Self {
        merge(&mut self.spec["platform"]["aws"], changes);
        self
    }

    /// Lists the zones of these letters.
    pub fn zones(self, zones: &[&str]) -> Self {
        self.aws(json!({"zones": zones.iter().map(|zone| format!("{REGION}{zone}")).collect::<Vec<_>>()}))
    }

    /// Puts autoscaling in the place of replicas.
    pub fn autoscaling(self, min: i64, max: i64) -> Self {
        self.spec(json!({"replicas": null, "autoscaling": {"minReplicas": min, "maxReplicas": max}}))
    }

    /// Merges these changes into a MachinePool's metadata.
    pub fn metadata(mut self, changes: Value) -> Self {
        merge(&mut self.metadata, changes);
        self
    }

    /// Gives a MachinePool the annotation `hive.openshift.io/<name>`.
    pub fn annotated(self, name: &str, value: &str) -> Self {
        self.metadata(json!({"annotations": {format!("hive.openshift.io/{name}"): value}}))
    }

    /// Creates it.
    pub async fn create(self) -> Result<Pool> {
        let Self { mut pool, mut spec, metadata } = self;
        let cluster = &pool.cluster;
        if cluster.generation == Generation::V1alpha1 {
            cluster.edit_compute(|compute| compute.push(spec)).await?;
        } else {
            spec["clusterDeploymentRef"] = json!({"name": cluster.name()});
            let (api_version, kind) = (MACHINE_POOL.api_version, MACHINE_POOL.kind);
            let manifest =
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
            pool.object = cluster.hub.create(manifest).await?;
        }
        Ok(pool)
    }

    /// Creates it, and waits until it has [this spread](Pool::until_spread).
    pub async fn synced(self, spread: &str) -> Result<Pool> {
        let pool = self.create().await?;
        pool.until_spread(spread).await.map(|_| pool)
    }
}

impl Pool {
    /// Merges these changes into its spec.
    pub async fn edit(&self, changes: Value) -> Result<()> {
        if self.cluster.generation == Generation::V1 {
            return self.patch(json!({"spec": changes})).await.map(drop);
        }
        let edit = |compute: &mut Vec<Value>| {
            if let Some(entry) = compute.iter_mut().find(|entry| entry["name"] == self.name) {
                merge(entry, changes);
            }
        };
        self.cluster.edit_compute(edit).await
    }

    /// Deletes the MachinePool without waiting, or takes the entry out.
    pub async fn remove(&self) -> Result<()> {
        match self.cluster.generation {
            Generation::V1 => self.delete().await,
            Generation::V1alpha1 => {
                self.cluster.edit_compute(|compute| compute.retain(|entry| entry["name"] != self.name)).await
            }
        }
    }

    /// The set with the generated name for the zone of this letter.
    pub fn set(&self, zone: &str) -> Handle {
        self.cluster.remote.api.object(MACHINE_SET, &self.cluster.set_name(&self.name, zone))
    }

    /// The MachineAutoscaler of [that set](Self::set).
    pub fn autoscaler(&self, zone: &str) -> Handle {
        self.cluster.remote.api.object(MACHINE_AUTOSCALER, self.set(zone).name())
    }

    /// The sets that have its label, by zone.
    pub async fn sets(&self) -> Result<Vec<Object>> {
        let mut sets = self.cluster.sets().await?;
        sets.retain(|set| set["metadata"]["labels"][POOL_LABEL] == self.name);
        sets.sort_by_key(zone_of);
        Ok(sets)
    }

    /// The zone and the replicas of each of its sets: `a=2 b=2 c=1`.
    pub async fn spread(&self) -> Result<String> {
        let sets = self.sets().await?;
        let shares: Vec<_> =
            sets.iter().map(|set| format!("{}={}", zone_of(set), set["spec"]["replicas"])).collect();
        Ok(shares.join(" "))
    }

    /// Waits until it has this [spread](Self::spread), and returns its sets.
    pub async fn until_spread(&self, spread: &str) -> Result<Vec<Object>> {
        let what = format!("the pool {} has the sets {spread:?}", self.name);
        eventually(&what, async || self.spread().await, |now| now == spread).await?;
        self.sets().await
    }

    /// Waits until the MachineAutoscalers with its label have these zones and bounds: `a=1..3 b=0..2`.
    pub async fn until_bounds(&self, bounds: &str) -> Result<()> {
        let observe = async || {
            let all = self.cluster.remote.api.list(MACHINE_AUTOSCALER).await?;
            let its = all.iter().filter(|scaler| scaler["metadata"]["labels"][POOL_LABEL] == self.name);
            let describe = |scaler: &Object| {
                let (zone, spec) = (scaler.name().rsplit(REGION).next().unwrap_or_default(), &scaler["spec"]);
                format!("{zone}={}..{}", spec["minReplicas"], spec["maxReplicas"])
            };
            Ok(its.map(describe).collect::<Vec<_>>().join(" "))
        };
        let what = format!("the pool {} has the autoscalers {bounds:?}", self.name);
        eventually(&what, observe, |now| now == bounds).await.map(drop)
    }

    /// Waits until a failure that mentions `text` is reported, and returns the message. A MachinePool must
    /// have this condition False. A v1alpha1 ClusterDeployment has only events, and an earlier one counts.
    pub async fn until_failed(&self, condition: &str, text: &str) -> Result<String> {
        if self.cluster.generation == Generation::V1alpha1 {
            let what = format!("reports a failure that mentions {text:?}");
            let reported = self.until_event(&what, |event| {
                event.is_warning && event.reason == "ReconcileFailed" && event.note.contains(text)
            });
            return Ok(reported.await?.note);
        }
        let message = |pool: &Object| {
            let condition = pool.condition(condition);
            (condition.status == "False" && condition.message.contains(text)).then_some(condition.message)
        };
        let what = format!("has {condition} False, with a message that mentions {text:?}");
        message(&self.until(&what, |pool| message(pool).is_some()).await?).context(what)
    }
}

impl Deref for Pool {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.object
    }
}

/// A set's providerSpec.
pub fn provider_spec(set: &Object) -> &Value {
    &set["spec"]["template"]["spec"]["providerSpec"]["value"]
}

/// A set's zone, without the region.
pub fn zone_of(set: &Object) -> String {
    provider_spec(set)["placement"]["availabilityZone"].as_str().unwrap_or_default().replace(REGION, "")
}

//! Blocks all writes while Hive's own controller may be running, and while Hive is in maintenance mode.
//!
//! Two controllers would undo each other's writes, including those to a pool's status.

use std::fmt::{self, Display};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use keelson_core::{Cache, Failure, Key, LazyCache, Pass, Reconciled};

use crate::api::config::{CONFIG_NAME, CONTROLLER, HiveConfig, HiveConfigSpec, names_controller};

const STATEFUL_SET: &str = "hive-machinepool";
/// Until July 2024, Hive ran the controller in this Deployment, together with its other controllers.
const DEPLOYMENT: &str = "hive-controllers";

#[derive(Clone)]
pub struct Interlock {
    pub configs: Cache<HiveConfig>,
    pub stateful_sets: LazyCache<StatefulSet>,
    /// The namespace whose StatefulSets are watched.
    pub hive_namespace: String,
}

/// Why nothing may be written.
#[derive(Debug, PartialEq)]
pub enum Blocker {
    Maintenance,
    SwitchedOn,
    /// The StatefulSet has no replicas, but there is no HiveConfig that keeps it that way.
    Unconfigured(Key),
    StatefulSetRuns(Key),
    DeploymentRuns(Key),
}

impl Interlock {
    pub async fn blocker<K: Reconciled>(&self, pass: &Pass<K>) -> Result<Option<Blocker>, Failure> {
        // The cached read only subscribes the object to changes. The decision uses a live read, because
        // maintenance mode must block writes before the cache has seen it.
        let key = Key::new("", CONFIG_NAME);
        pass.get(&self.configs, &key)?;
        let config = pass.fetch::<HiveConfig>(&key).await?;
        if config.as_ref().is_some_and(|config| config.spec.maintenance_mode) {
            return Ok(Some(Blocker::Maintenance));
        }

        let key = Key::new(&self.hive_namespace, STATEFUL_SET);
        let watched = pass.get_lazy(&self.stateful_sets, &key).await?;
        // This also covers a Hive that is moving to another namespace.
        if watched.as_deref().is_some_and(has_pods) {
            return Ok(Some(Blocker::StatefulSetRuns(key)));
        }
        match config {
            Some(config) => self.blocker_in_config(pass, &config.spec, watched).await,
            None => Ok(watched.map(|_| Blocker::Unconfigured(key))),
        }
    }

    async fn blocker_in_config<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        config: &HiveConfigSpec,
        watched: Option<Arc<StatefulSet>>,
    ) -> Result<Option<Blocker>, Failure> {
        let key = Key::new(config.namespace(), STATEFUL_SET);
        let stateful_set =
            if key.namespace == self.hive_namespace { watched } else { pass.fetch(&key).await? };
        if stateful_set.as_deref().is_some_and(has_pods) {
            return Ok(Some(Blocker::StatefulSetRuns(key)));
        }
        let unless_scaled_to_zero = (!config.scales_controller_to_zero()).then_some(Blocker::SwitchedOn);
        if stateful_set.is_some() {
            return Ok(unless_scaled_to_zero);
        }

        // Either this Hive is older than the StatefulSet, or its operator is about to recreate the
        // StatefulSet.
        let key = key.sibling(DEPLOYMENT);
        let deployment = pass.fetch::<Deployment>(&key).await?;
        let disabled = deployment.as_deref().map(disabled_controllers).unwrap_or_default();
        // An operator that deploys the StatefulSet always puts the controller last in this list. Older
        // operators never do.
        if disabled.last() == Some(&CONTROLLER) || deployment.is_none() && !config.disables_controller() {
            return Ok(unless_scaled_to_zero);
        }
        if !config.disables_controller() {
            return Ok(Some(Blocker::SwitchedOn));
        }
        let is_disabled = disabled.into_iter().any(names_controller);
        let runs = deployment.is_some_and(|deployment| !is_disabled || !is_rolled_out(&deployment));
        Ok(runs.then_some(Blocker::DeploymentRuns(key)))
    }
}

impl Blocker {
    /// The object that blocks the writes.
    pub fn subject(&self) -> String {
        match self {
            Self::Maintenance | Self::SwitchedOn => format!("HiveConfig {CONFIG_NAME}"),
            Self::Unconfigured(key) | Self::StatefulSetRuns(key) => format!("StatefulSet {key}"),
            Self::DeploymentRuns(key) => format!("Deployment {key}"),
        }
    }

    pub fn problem(&self) -> &'static str {
        match self {
            Self::Maintenance => "has maintenanceMode set",
            Self::SwitchedOn => "does not switch Hive's own controller off",
            Self::Unconfigured(_) => "exists without a HiveConfig that switches it off",
            Self::StatefulSetRuns(_) => "wants or has replicas",
            Self::DeploymentRuns(_) => "may have pods that run Hive's own controller",
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Maintenance => "wait for the maintenance to end",
            Self::SwitchedOn => {
                "give the controller machinepool 0 replicas there or, if Hive is from before July 2024, \
                 add remotemachineset to disabledControllers"
            }
            Self::Unconfigured(_) => "restore the HiveConfig, or delete the StatefulSet",
            Self::StatefulSetRuns(_) => "give the controller machinepool 0 replicas in HiveConfig",
            Self::DeploymentRuns(_) => "wait for Hive's operator to roll it out",
        }
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing is written while {} {}; {}", self.subject(), self.problem(), self.remedy())
    }
}

fn has_pods(controller: &StatefulSet) -> bool {
    controller.spec.as_ref().and_then(|spec| spec.replicas) != Some(0)
        || controller.status.as_ref().is_some_and(|status| status.replicas > 0)
}

fn disabled_controllers(deployment: &Deployment) -> Vec<&str> {
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let containers = pod.into_iter().flat_map(|pod| &pod.containers);
    let arguments = containers.flat_map(|container| container.args.iter().flatten());
    let list = arguments.skip_while(|argument| *argument != "--disabled-controllers").nth(1);
    list.into_iter().flat_map(|list| list.split(',')).collect()
}

/// Whether every pod runs the current template.
fn is_rolled_out(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation >= deployment.metadata.generation
            && status.replicas.unwrap_or(0) == status.updated_replicas.unwrap_or(0)
    })
}

#[cfg(test)]
mod tests {
    use keelson_core::testing::Bench;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::v1::MachinePool;

    /// What the interlock decides on a hub with this HiveConfig spec, and a StatefulSet of this size.
    async fn blocker(config: Option<Value>, replicas: Option<i32>) -> Option<Blocker> {
        let bench = Bench::default();
        if let Some(spec) = config {
            bench.api.insert::<HiveConfig>(json!({"metadata": {"name": CONFIG_NAME}, "spec": spec}));
        }
        if let Some(replicas) = replicas {
            let metadata = json!({"namespace": "hive", "name": STATEFUL_SET});
            bench.api.insert::<StatefulSet>(json!({"metadata": metadata, "spec": {"replicas": replicas}}));
        }
        let interlock = Interlock {
            configs: bench.cache().await.unwrap(),
            stateful_sets: bench.lazy_cache(),
            hive_namespace: "hive".into(),
        };
        let pool: MachinePool = serde_json::from_value(json!({"metadata": {}, "spec": {}})).unwrap();
        interlock.blocker(&bench.pass(pool)).await.unwrap()
    }

    #[tokio::test]
    async fn writes_are_blocked_unless_hives_controller_is_configured_off_and_has_no_pods() {
        let off =
            json!({"controllersConfig": {"controllers": [{"name": CONTROLLER, "config": {"replicas": 0}}]}});
        let key = || Key::new("hive", STATEFUL_SET);
        assert_eq!(blocker(None, None).await, None);
        assert_eq!(blocker(Some(off.clone()), Some(0)).await, None);
        assert_eq!(blocker(Some(off), Some(1)).await, Some(Blocker::StatefulSetRuns(key())));
        assert_eq!(blocker(Some(json!({})), Some(0)).await, Some(Blocker::SwitchedOn));
        assert_eq!(blocker(None, Some(0)).await, Some(Blocker::Unconfigured(key())));
        assert_eq!(blocker(Some(json!({"maintenanceMode": true})), None).await, Some(Blocker::Maintenance));
    }
}

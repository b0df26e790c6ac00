//! A pool on each platform, whose fields the sweep edits. The pool allows its providerSpec to be overridden.

use anyhow::{Result, bail};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, Editable, LifeCycle, Mask, Stage, Tally, facts_of};
use keelson_harness::{Kind, Object};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::life_cycle::REMOTE_NAMESPACE;
use crate::{Cluster, Hive, MACHINE_AUTOSCALER, MACHINE_POOL, Platform, Pool, Scenario};

/// `INDEX` is an index into [`Platform::ALL`].
pub struct EditCycle<const INDEX: usize> {
    cluster: Cluster,
    pool: OnceCell<Pool>,
}

impl<const INDEX: usize> EditCycle<INDEX> {
    const PLATFORM: Platform = Platform::ALL[INDEX];

    async fn pool(&self) -> Result<&Pool> {
        let draft = self.cluster.pool("batch").annotated("override-machinepool-platform", "true");
        self.pool.get_or_try_init(|| draft.create()).await
    }
}

impl<const INDEX: usize> LifeCycle for EditCycle<INDEX> {
    type Fixture = Hive;

    const NAME: &str = [
        "hive-aws",
        "hive-azure",
        "hive-gcp",
        "hive-ibmcloud",
        "hive-nutanix",
        "hive-openstack",
        "hive-vsphere",
    ][INDEX];
    const RECONCILED: &[Kind<'static>] = &[MACHINE_POOL];
    const OTHERS: &[Kind<'static>] = &[];
    const GENERATED: &[Mask] = &[REMOTE_NAMESPACE];
    const ACTORS: &[Actor] = &[];

    fn scenario() -> Scenario {
        Scenario::default()
    }

    async fn prepare(hive: &Hive, proxy: &FaultProxy) -> Result<Self> {
        let cluster = hive.cluster("alpha").on(Self::PLATFORM).create().await?;
        cluster.remote.connect(proxy);
        Ok(Self { cluster, pool: OnceCell::new() })
    }

    async fn begin(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        if stage == Stage::Delete { pool.remove().await } else { Ok(()) }
    }

    async fn finish(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        if stage == Stage::Delete {
            pool.until_gone().await
        } else {
            pool.until_true("Applied").await.map(drop)
        }
    }

    async fn rotate_credentials(&self, _: &Hive) -> Result<()> {
        bail!("{} gets edits, and no faults", Self::NAME)
    }

    async fn cloud_state(&self, _: &Hive) -> Result<Vec<String>> {
        let autoscalers = self.cluster.remote.api.list(MACHINE_AUTOSCALER).await?;
        Ok(self.cluster.sets().await?.iter().chain(&autoscalers).flat_map(facts_of).collect())
    }

    async fn tally(&self, _: &Hive) -> Result<Tally> {
        let changes = self.cluster.remote.changes();
        Ok(vec![("sets", changes.iter().filter(|change| change.starts_with("create machinesets")).count())])
    }

    async fn bystanders(&self, _: &Hive) -> Result<String> {
        Ok(self.cluster.deployment.get().await?["spec"].to_string())
    }
}

impl<const INDEX: usize> Editable for EditCycle<INDEX> {
    const EDITED: &[(Kind<'static>, &str)] = &[(MACHINE_POOL, "alpha-batch")];
    /// As in Hive, this condition stays Unknown until a spec has been refused.
    const HISTORY: &[&str] = &["[UnsupportedConfiguration]"];

    /// The fields that all platforms share are edited on AWS.
    fn edits(path: &str) -> bool {
        match path.strip_prefix("platform.") {
            Some(within) => within.split('.').next() == Some(Self::PLATFORM.key()),
            None => Self::PLATFORM == Platform::Aws,
        }
    }

    fn samples(&self, _: &Hive) -> Vec<Value> {
        let zones = Self::PLATFORM.listing(&["a", "b"]);
        let zones = zones.as_object().into_iter().flatten();
        let zones =
            zones.map(|(field, list)| (format!("platform.{}.{field}", Self::PLATFORM.key()), list.clone()));
        vec![
            zones.collect(),
            // The machines that there are already lie within these bounds, and a new pool starts with as many.
            json!({"autoscaling.minReplicas": 5, "autoscaling.maxReplicas": 9, "replicas": null}),
            json!({"taints[].effect": "NoSchedule"}),
            json!({"taints[].effect": "NoSchedule", "taints[].key": "a", "taints[].value": "b"}),
            json!({"platform.aws.metadataService.authentication": "Required"}),
            // The first other choice is Legacy, which means the same as none.
            json!({"platform.nutanix.bootType": "UEFI"}),
            json!({"platform.azure.osImageID": "publisher:offer:sku:1.0.0"}),
            json!({
                "platform.nutanix.dataDisks[].storageConfig.storageContainer.type": "uuid",
                "platform.nutanix.dataDisks[].storageConfig.storageContainer.uuid": "changed",
            }),
            json!({"platform.nutanix.gpus[].type": "DeviceID", "platform.nutanix.gpus[].deviceID": 2}),
            json!({"platform.nutanix.gpus[].type": "Name", "platform.nutanix.gpus[].name": "changed"}),
            json!({"platform.aws.spotMarketOptions.maxPrice": "0.5"}),
        ]
    }

    fn refusal(pool: &Object) -> Option<String> {
        Some(pool.condition("Applied"))
            .filter(|applied| applied.status == "False")
            .map(|applied| applied.message)
    }
}

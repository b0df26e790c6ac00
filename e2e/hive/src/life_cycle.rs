//! The life cycle that the sweep repeats. A pool is created with sets in two zones. One zone is then replaced
//! by a third and, in v1, autoscaling is turned on. Finally the pool is deleted.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Meddling, Stage, Tally, facts_of};
use keelson_harness::{Kind, Object};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::aws::REGION;
use crate::{
    Cluster, FINALIZER, Generation, Hive, MACHINE_AUTOSCALER, MACHINE_POOL, MACHINE_SET, Pool, Scenario,
    on_v1alpha1,
};

/// The name of a set that someone made by hand, and of its autoscaler.
const FOREIGN_SET: &str = "alpha-x7k2p-worker-by-hand";
/// Each remote cluster is a namespace of one API server.
pub const REMOTE_NAMESPACE: Mask = (r"remote-[a-z0-9]{5}", "<remote namespace>");
const SETS_REMOVED: Actor = Actor::Machines(Meddling::Removed);

pub struct HiveCycle<const IS_V1: bool> {
    cluster: Cluster,
    pool: OnceCell<Pool>,
}

impl<const IS_V1: bool> HiveCycle<IS_V1> {
    async fn pool(&self) -> Result<&Pool> {
        self.pool.get_or_try_init(|| self.cluster.pool("worker").zones(&["a", "b"]).create()).await
    }

    /// The hand-made set and its autoscaler, and then all other objects.
    async fn remote_objects(&self) -> Result<(Vec<Object>, Vec<Object>)> {
        let api = &self.cluster.remote.api;
        let all = [api.list(MACHINE_SET).await?, api.list(MACHINE_AUTOSCALER).await?].concat();
        Ok(all.into_iter().partition(|object| object.name() == FOREIGN_SET))
    }
}

impl<const IS_V1: bool> LifeCycle for HiveCycle<IS_V1> {
    type Fixture = Hive;

    const NAME: &str = if IS_V1 { "hive-v1" } else { "hive-v1alpha1" };
    const RECONCILED: &[Kind<'static>] =
        &[if IS_V1 { MACHINE_POOL } else { Generation::V1alpha1.cluster_deployment() }];
    const OTHERS: &[Kind<'static>] = &[];
    const GENERATED: &[Mask] = &[REMOTE_NAMESPACE];
    /// In v1alpha1 the reconciled object is the ClusterDeployment, which only Hive could bring back to life.
    const ACTORS: &[Actor] = if IS_V1 {
        &[Actor::Restored, Actor::RolledBack, Actor::Copied, SETS_REMOVED]
    } else {
        &[SETS_REMOVED]
    };
    const MACHINE_WRITES: Option<[&str; 2]> =
        Some(["remote:create:machinesets", "remote:delete:machinesets"]);

    fn scenario() -> Scenario {
        if IS_V1 { Scenario::default() } else { on_v1alpha1() }
    }

    async fn prepare(hive: &Hive, proxy: &FaultProxy) -> Result<Self> {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_set(FOREIGN_SET, "worker", "a", json!({})).await?;
        cluster.add_autoscaler(FOREIGN_SET, json!({}), 1..=3).await?;
        cluster.remote.connect(proxy);
        hive.aws.connect(proxy);
        Ok(Self { cluster, pool: OnceCell::new() })
    }

    async fn leave_as_go_did(&self, _: &Hive) -> Result<()> {
        for (zone, replicas) in [("a", 3), ("b", 2)] {
            let (name, size) =
                (self.cluster.set_name("worker", zone), json!({"spec": {"replicas": replicas}}));
            self.cluster.add_pools_set(&name, "worker", zone, size).await?;
        }
        let pool =
            self.cluster.pool("worker").zones(&["a", "b"]).metadata(json!({"finalizers": [FINALIZER]}));
        self.pool.get_or_try_init(|| pool.create()).await.map(drop)
    }

    async fn begin(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        let zones = ["a", "c"].map(|zone| format!("{REGION}{zone}"));
        let mut changes =
            json!({"replicas": 7, "labels": {"tier": "web"}, "platform": {"aws": {"zones": zones}}});
        if IS_V1 {
            (changes["replicas"], changes["autoscaling"]) =
                (json!(null), json!({"minReplicas": 7, "maxReplicas": 9}));
        }
        match stage {
            Stage::Create => Ok(()),
            Stage::Change => pool.edit(changes).await,
            Stage::Delete => pool.remove().await,
        }
    }

    async fn finish(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        pool.until_spread(["a=3 b=2", "a=4 c=3", ""][stage as usize]).await?;
        match stage {
            Stage::Change if IS_V1 => pool.until_bounds("a=4..5 c=3..4").await,
            Stage::Delete if IS_V1 => pool.until_gone().await,
            _ => Ok(()),
        }
    }

    async fn rotate_credentials(&self, hive: &Hive) -> Result<()> {
        let cluster = &self.cluster;
        hive.aws.revoke(&cluster.key);
        cluster.remote.rotate_token();
        cluster.set_cloud_secret(hive.aws.key(&hive.aws.account).as_data()).await?;
        cluster.set_kubeconfig(&cluster.remote.kubeconfig()).await
    }

    async fn meddle(&self, _: &Hive, _: Meddling) -> Result<()> {
        self.pool().await?.delete_sets().await
    }

    async fn cloud_state(&self, _: &Hive) -> Result<Vec<String>> {
        let (_, ours) = self.remote_objects().await?;
        Ok(ours.iter().flat_map(facts_of).collect())
    }

    /// Counts distinct names. The API server refuses a second set with the same name, so a duplicate would
    /// have another name.
    async fn tally(&self, _: &Hive) -> Result<Tally> {
        let changes = self.cluster.remote.changes();
        let names: BTreeSet<_> =
            changes.iter().filter(|change| change.starts_with("create machinesets")).collect();
        Ok(vec![("names of sets", names.len())])
    }

    async fn bystanders(&self, _: &Hive) -> Result<String> {
        Ok(format!("{:?}", self.remote_objects().await?.0))
    }
}

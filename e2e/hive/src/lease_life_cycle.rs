//! The life cycle of a pool in an old GCP cluster, which needs a name lease. The pool is created with sets in
//! two zones, one zone is replaced by a third, and the pool is deleted.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Meddling, Stage, Tally, facts_of, until_none};
use keelson_harness::{Handle, Kind};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::life_cycle::{HiveCycle, REMOTE_NAMESPACE};
use crate::{Cluster, Hive, MACHINE_POOL, NAME_LEASE, Platform, Pool, Scenario};

pub struct LeaseCycle {
    cluster: Cluster,
    /// The installer's set. Its name shows that the cluster uses leases.
    installers_set: Handle,
    pool: OnceCell<Pool>,
}

impl LeaseCycle {
    async fn pool(&self) -> Result<&Pool> {
        self.pool.get_or_try_init(|| self.cluster.pool("batch").zones(&["a", "b"]).create()).await
    }
}

impl LifeCycle for LeaseCycle {
    type Fixture = Hive;

    const NAME: &str = "hive-gcp-leases";
    const RECONCILED: &[Kind<'static>] = &[MACHINE_POOL];
    const OTHERS: &[Kind<'static>] = &[NAME_LEASE];
    const GENERATED: &[Mask] = &[REMOTE_NAMESPACE];
    const ACTORS: &[Actor] = &[Actor::Restored, Actor::Copied, Actor::Machines(Meddling::Removed)];
    const MACHINE_WRITES: Option<[&str; 2]> = HiveCycle::<true>::MACHINE_WRITES;
    const LOST_IN_RESTORE: &[&str] = &["MachinePoolNameLease alpha-x7k2p-a .metadata.ownerReferences"];

    fn scenario() -> Scenario {
        Scenario::default()
    }

    async fn prepare(hive: &Hive, proxy: &FaultProxy) -> Result<Self> {
        let cluster = hive.cluster("alpha").on(Platform::Gcp).create().await?;
        let installers_set = cluster.add_set("alpha-x7k2p-w-a", "worker", "a", json!({})).await?;
        cluster.remote.connect(proxy);
        hive.clouds.connect(proxy);
        Ok(Self { cluster, installers_set, pool: OnceCell::new() })
    }

    async fn begin(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        match stage {
            Stage::Create => Ok(()),
            Stage::Change => pool.edit_platform(Platform::Gcp.listing(&["a", "c"])).await,
            Stage::Delete => pool.remove().await,
        }
    }

    async fn finish(&self, hive: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        pool.until_spread(["a=3 b=2", "a=3 c=2", ""][stage as usize]).await?;
        if stage == Stage::Delete {
            pool.until_gone().await?;
            until_none(&hive.api, NAME_LEASE).await?;
        }
        Ok(())
    }

    async fn rotate_credentials(&self, hive: &Hive) -> Result<()> {
        hive.clouds.revoke_credentials();
        self.cluster.remote.rotate_token();
        self.cluster.set_cloud_secret(hive.clouds.new_secret(Platform::Gcp)?).await?;
        self.cluster.set_kubeconfig(&self.cluster.remote.kubeconfig()).await
    }

    async fn meddle(&self, _: &Hive, _: Meddling) -> Result<()> {
        self.pool().await?.delete_sets().await
    }

    async fn cloud_state(&self, _: &Hive) -> Result<Vec<String>> {
        let mut facts = Vec::new();
        for set in self.cluster.sets().await?.iter().filter(|set| set.name() != self.installers_set.name()) {
            facts.extend(facts_of(set));
        }
        Ok(facts)
    }

    /// A second lease would give the pool's sets other names.
    async fn tally(&self, _: &Hive) -> Result<Tally> {
        let changes = self.cluster.remote.changes();
        let names: BTreeSet<_> =
            changes.iter().filter(|change| change.starts_with("create machinesets")).collect();
        Ok(vec![("names of sets", names.len())])
    }

    async fn bystanders(&self, _: &Hive) -> Result<String> {
        Ok(format!("{:?}", self.installers_set.get().await?))
    }
}

//! The life cycle of a pool that lists no zones, on each cloud that is asked for them. The cloud offers two
//! zones. It then withdraws one, whose set must stay, and adds a third. Finally the pool is deleted.

use std::collections::HashMap;

use anyhow::Result;
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Stage, Tally, facts_of};
use keelson_harness::{Handle, Kind};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::clouds::{gcp_zone, ibm_zone, vm_size};
use crate::life_cycle::REMOTE_NAMESPACE;
use crate::{Cluster, Hive, MACHINE_POOL, Platform, Pool, Scenario};

/// `CLOUD` is an index into [`Platform::ALL`].
pub struct DiscoveryCycle<const CLOUD: usize> {
    cluster: Cluster,
    /// A set that someone made by hand.
    foreign_set: Handle,
    pool: OnceCell<Pool>,
}

impl<const CLOUD: usize> DiscoveryCycle<CLOUD> {
    const PLATFORM: Platform = Platform::ALL[CLOUD];

    async fn pool(&self) -> Result<&Pool> {
        self.pool.get_or_try_init(|| self.cluster.pool("batch").spec(json!({"replicas": 7})).create()).await
    }

    /// Makes the cloud offer the zone `a` and one more. On Azure and GCP the list has two pages.
    fn offer(hive: &Hive, other: &str) {
        let [first, second] = ["a", other].map(|letter| Self::PLATFORM.zone(letter));
        let list = match Self::PLATFORM {
            Platform::Azure => {
                let sizes = ["Standard_A4", "Standard_B2s", "Standard_D4s_v3"];
                sizes.map(|size| vm_size(size, &[&first, &second], &[], true)).into()
            }
            Platform::Gcp => {
                vec![gcp_zone(&first, "UP"), gcp_zone("us-central1-f", "DOWN"), gcp_zone(&second, "UP")]
            }
            Platform::IbmCloud => vec![ibm_zone(&first, "available"), ibm_zone(&second, "available")],
            _ => return hive.aws.hide_zones(vec![Self::PLATFORM.zone(if other == "b" { "c" } else { "b" })]),
        };
        hive.clouds.set_list(Self::PLATFORM, list);
    }
}

impl<const CLOUD: usize> LifeCycle for DiscoveryCycle<CLOUD> {
    type Fixture = Hive;

    const NAME: &str = ["hive-zones-aws", "hive-zones-azure", "hive-zones-gcp", "hive-zones-ibmcloud"][CLOUD];
    const RECONCILED: &[Kind<'static>] = &[MACHINE_POOL];
    const OTHERS: &[Kind<'static>] = &[];
    const GENERATED: &[Mask] = &[REMOTE_NAMESPACE];
    const ACTORS: &[Actor] = &[Actor::Restored, Actor::NamespaceDeleted];

    /// Only a poll can notice a new zone.
    fn scenario() -> Scenario {
        Scenario::default().flag("--poll-interval", "1s").flag("--cloud-cache-ttl", "1ms")
    }

    async fn prepare(hive: &Hive, proxy: &FaultProxy) -> Result<Self> {
        let cluster = hive.cluster("alpha").on(Self::PLATFORM).create().await?;
        let foreign_set = cluster.add_set("alpha-x7k2p-batch-by-hand", "worker", "a", json!({})).await?;
        Self::offer(hive, "b");
        cluster.remote.connect(proxy);
        hive.aws.connect(proxy);
        hive.clouds.connect(proxy);
        Ok(Self { cluster, foreign_set, pool: OnceCell::new() })
    }

    async fn begin(&self, hive: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        match stage {
            Stage::Create => {}
            Stage::Change => Self::offer(hive, "c"),
            Stage::Delete => pool.remove().await?,
        }
        Ok(())
    }

    async fn finish(&self, _: &Hive, stage: Stage) -> Result<()> {
        let pool = self.pool().await?;
        if stage == Stage::Delete {
            pool.until_gone().await?;
            // Hive destroys the cluster of a ClusterDeployment that is deleted.
            if self.cluster.deployment.find().await?.is_none() {
                pool.delete_sets().await?;
            }
        }
        pool.until_spread(["a=4 b=3", "a=3 b=2 c=2", ""][stage as usize]).await.map(drop)
    }

    async fn rotate_credentials(&self, hive: &Hive) -> Result<()> {
        hive.aws.revoke(&self.cluster.key);
        hive.clouds.revoke_credentials();
        let secret = match Self::PLATFORM {
            Platform::Aws => hive.aws.key(&hive.aws.account).as_data(),
            other => hive.clouds.new_secret(other)?,
        };
        self.cluster.set_cloud_secret(secret).await
    }

    async fn cloud_state(&self, _: &Hive) -> Result<Vec<String>> {
        let sets = self.cluster.sets().await?;
        Ok(sets.iter().filter(|set| set.name() != self.foreign_set.name()).flat_map(facts_of).collect())
    }

    /// A list that lacks a zone must cost no machine, even if a later pass puts that right.
    async fn tally(&self, _: &Hive) -> Result<Tally> {
        let writes = self.cluster.remote.writes();
        let (mut sizes, mut removed, mut deletions) = (HashMap::new(), 0, 0);
        for call in &writes {
            let name = call.body["metadata"]["name"].as_str().unwrap_or(&call.request.name);
            if let Some(size) = call.body["spec"]["replicas"].as_u64().map(usize::try_from).transpose()? {
                removed += sizes.insert(name, size).unwrap_or_default().saturating_sub(size);
            }
            deletions += usize::from(call.request.verb == "delete");
        }
        let is_alive = self.pool().await?.find().await?.is_some_and(|pool| !pool.is_deleting());
        Ok(vec![
            ("names of sets", sizes.len()),
            ("machines that were scaled away", removed),
            ("deletions of a live pool's sets", if is_alive { deletions } else { 0 }),
        ])
    }

    async fn bystanders(&self, _: &Hive) -> Result<String> {
        Ok(format!("{:?}", self.foreign_set.get().await?))
    }
}

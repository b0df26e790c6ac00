//! Remote clusters with pools, each of which has a set in each of three zones.

use anyhow::Result;
use keelson_harness::bench::{CloudCalls, Fleet};
use keelson_harness::{Kind, Object, Presence};
use serde_json::json;

use crate::{Hive, MACHINE_POOL};

pub struct HiveFleet;

impl Fleet for HiveFleet {
    type Fixture = Hive;

    const MEMBERS: &str = "pools";
    const KIND: Kind<'static> = MACHINE_POOL;
    const CLUSTER_SIZE: usize = 3;
    const HAS_REMOTE_CLUSTERS: bool = true;

    fn is_ready(pool: &Object) -> bool {
        pool.items("/status/machineSets").count() == 3
    }

    /// AWS is only read.
    fn cloud_calls(hive: &Hive) -> Result<CloudCalls> {
        let aws = CloudCalls::default().and(&hive.aws.calls(), |_| false);
        let remotes = hive.remotes().into_iter();
        Ok(remotes.fold(aws, |calls, remote| calls.and(&remote.calls(), |call| call.request.is_write())))
    }

    async fn silence_clusters(&self, hive: &Hive, count: usize) -> Result<()> {
        for remote in hive.remotes().iter().take(count) {
            remote.set_presence(Presence::Silent).await?;
        }
        Ok(())
    }

    async fn add_cluster(&self, hive: &Hive, name: &str, members: usize) -> Result<()> {
        // moto searches all of an account's subnets and tags for each call, so one account would not scale.
        let cluster = hive.cluster(name).in_account(&hive.aws.new_account()).over_http2().create().await?;
        for number in 0..members {
            // No controller creates Machines here, and a pool that waits for Machines is never idle.
            cluster.pool(&format!("pool-{number}")).spec(json!({"replicas": 0})).create().await?;
        }
        Ok(())
    }
}

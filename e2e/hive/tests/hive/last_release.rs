//! Pools that the last release built.

use anyhow::Result;
use keelson_e2e_hive::{Generation, MACHINE_AUTOSCALER, Scenario, in_both_generations};
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;
use keelson_harness::{Object, eventually};
use serde_json::{Value, json};

use crate::{SYNCED, node, taint};

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_pools_are_opened_with_no_change_in_the_cluster_and_can_be_edited_and_deleted() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        let is_v1 = hive.generation == Generation::V1;
        hive.controller.start_last_release().await?;
        let cluster = hive.cluster("alpha").create().await?;
        let spec = json!({"labels": {"tier": "web"}, "taints": [taint("gpu", "a10", "NoSchedule")]});
        let mut pools = vec![
            cluster.pool("worker").spec(spec).synced("a=2 b=2 c=1").await?,
            cluster.pool("unsized").spec(json!({"replicas": null})).synced("a=0 b=0 c=0").await?,
        ];
        if is_v1 {
            pools.push(cluster.pool("scaled").autoscaling(2, 7).create().await?);
            for pool in &pools {
                pool.until_true(SYNCED).await?;
            }
        }
        stop(hive).await?;
        let essentials =
            |set: &Object| json!([set["metadata"]["uid"], set["metadata"]["labels"], set["spec"]]);
        let observe = async || anyhow::Ok(cluster.sets().await?.iter().map(essentials).collect::<Value>());
        let (before, written) = (observe().await?, cluster.remote.writes().len());

        assert_eq!(plan(hive).await?, [""; 0]);
        hive.controller.start().await?;
        if is_v1 {
            for pool in &pools {
                pool.until("has its record", |pool| pool.annotation("keelson/machine-sets").is_some())
                    .await?;
            }
        } else {
            let is_marked = |set: &Object| set.annotation("keelson/cluster-deployment").is_some();
            eventually(
                "the sets are marked",
                async || cluster.sets().await,
                |sets| sets.iter().all(is_marked),
            )
            .await?;
        }
        hive.reconcile_again(&pools.iter().map(|pool| &**pool).collect::<Vec<_>>()).await?;

        assert_eq!(observe().await?, before);
        // A v1alpha1 hub has nowhere else to record whose the sets are.
        assert_eq!(cluster.remote.writes().len() - written, if is_v1 { 0 } else { 6 });

        // Every set changes its size, so the new spread shows that all of them have been patched.
        pools[0].edit(json!({"replicas": 9, "labels": null})).await?;
        for set in pools[0].until_spread("a=3 b=3 c=3").await? {
            assert_eq!(node(&set)["metadata"]["labels"]["tier"], Value::Null);
        }
        for pool in &pools {
            pool.remove().await?;
            pool.until_spread("").await?;
            if is_v1 {
                pool.until_gone().await?;
            }
        }
        assert_eq!(cluster.remote.api.list(MACHINE_AUTOSCALER).await?, []);
        Ok(())
    })
    .await
}

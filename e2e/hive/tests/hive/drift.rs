//! Changes that are made in the cluster, and not on the hub.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::remote::{Quirk, Remote};
use keelson_e2e_hive::{Pool, Scenario, in_both_generations, scenario};
use keelson_harness::{Presence, eventually};
use serde_json::json;

use crate::SYNCED;

fn watches(remote: &Remote) -> usize {
    remote.calls().iter().filter(|call| call.request.verb == "watch").count()
}

async fn ensure_repaired(pool: &Pool) -> Result<()> {
    pool.set("a").patch(json!({"spec": {"replicas": 9}})).await?;
    pool.until_spread("a=2 b=2 c=1").await?;
    pool.set("b").delete().await?;
    pool.until_spread("a=2 b=2 c=1").await?;
    pool.cluster.add_pools_set("duplicate-in-c", "worker", "c", json!({})).await?;
    pool.until_spread("a=2 b=2 c=1").await.map(drop)
}

#[tokio::test]
async fn one_watch_for_each_cluster_repairs_drift_and_outlasts_an_outage() -> Result<()> {
    in_both_generations(
        |scenario| scenario.flag("--poll-interval", "0").flag("--unready-poll-interval", "1h"),
        async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            let remote = &pool.cluster.remote;
            pool.cluster.pool("infra").synced("a=2 b=2 c=1").await?;

            ensure_repaired(&pool).await?;
            assert_eq!(watches(remote), 1);

            remote.set_presence(Presence::Refusing).await?;
            pool.set("c").patch(json!({"spec": {"replicas": 0}})).await?;
            remote.set_presence(Presence::Up).await?;
            pool.until_spread("a=2 b=2 c=1").await.map(drop)
        },
    )
    .await
}

#[tokio::test]
async fn without_watches_hives_poll_interval_finds_the_drift() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        hive.controller.set_flag("--watch-remotes", "false").set_env("MACHINEPOOL_POLL_INTERVAL", "200ms");
        hive.controller.start().await?;
        let pool = hive.synced_pool("alpha").await?;

        ensure_repaired(&pool).await?;

        assert_eq!(watches(&pool.cluster.remote), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_that_is_not_ready_is_polled_sooner() -> Result<()> {
    Scenario::default()
        .flag("--watch-remotes", "false")
        .flag("--unready-poll-interval", "200ms")
        .run(async |hive| {
            let pool = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).create().await?;
            pool.until_true(SYNCED).await?;

            pool.set("a").patch_status(json!({"replicas": 5, "readyReplicas": 5})).await?;

            pool.until("is ready", |pool| pool["status"]["machineSets"][0]["readyReplicas"] == 5)
                .await
                .map(drop)
        })
        .await
}

#[tokio::test]
async fn a_set_without_replicas_gets_its_share() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_pools_set(&cluster.set_name("worker", "a"), "worker", "a", json!({})).await?;
        cluster.remote.set_quirk(Some(Quirk::NoDefaultReplicas));

        cluster.pool("worker").zones(&["a"]).synced("a=5").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_clusters_watch_ends_with_its_last_pool_and_while_it_hibernates() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let cluster = &pool.cluster;
        let until_open = async |count| {
            let open = async || Ok(cluster.remote.open_watches());
            eventually(&format!("{count} watches are open"), open, |open| *open == count).await
        };
        until_open(1).await?;

        for (state, watches) in [("Hibernating", 0), ("Running", 1)] {
            cluster.deployment.patch(json!({"spec": {"powerState": state}})).await?;
            until_open(watches).await?;
        }
        pool.remove().await?;

        until_open(0).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn another_writer_that_undoes_every_repair_is_reported_and_causes_no_hot_loop() -> Result<()> {
    in_both_generations(
        |scenario| scenario.flag("--retry-interval", "1h"),
        async |hive| {
            let pool =
                hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).synced("a=5").await?;
            let undo = async || pool.set("a").patch(json!({"spec": {"replicas": 9}})).await;
            for _ in 0..9 {
                undo().await?;
                pool.until_spread("a=5").await?;
            }

            undo().await?;

            pool.until_failed(SYNCED, "keeps undoing it").await?;
            assert_eq!(pool.cluster.remote.writes().len(), 10);
            pool.edit(json!({"replicas": 4})).await?;
            pool.until_spread("a=4").await.map(drop)
        },
    )
    .await
}

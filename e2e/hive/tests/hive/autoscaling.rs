//! Turning autoscaling on and off.

use anyhow::Result;
use keelson_e2e_hive::remote::Quirk;
use keelson_e2e_hive::{MACHINE_AUTOSCALER, MACHINE_SET, POOL_LABEL, Pool, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use serde_json::json;

use crate::SYNCED;

async fn autoscale(pool: &Pool, min: i64, max: i64) -> Result<()> {
    pool.edit(json!({"replicas": null, "autoscaling": {"minReplicas": min, "maxReplicas": max}})).await
}

#[tokio::test]
async fn autoscaling_is_turned_on_resized_and_turned_off() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let remote = &pool.cluster.remote;
        assert_eq!(remote.cluster_autoscaler.find().await?, None);

        autoscale(&pool, 4, 11).await?;

        pool.until_bounds("a=2..4 b=1..4 c=1..3").await?;
        let status = pool.until_reason("NotEnoughReplicas", "EnoughReplicas").await?["status"].clone();
        assert_eq!(pool.spread().await?, "a=2 b=2 c=1", "counts within the bounds stay");
        let last = &status["machineSets"][2];
        assert_eq!(["minReplicas", "replicas", "maxReplicas"].map(|field| &last[field]), [1, 1, 3]);
        let name = pool.cluster.set_name("worker", "a");
        let target = json!({"apiVersion": MACHINE_SET.api_version, "kind": MACHINE_SET.kind, "name": name});
        assert_eq!(pool.autoscaler("a").get().await?["spec"]["scaleTargetRef"], target);
        let cluster_autoscaler = remote.cluster_autoscaler.get().await?;
        assert_eq!(cluster_autoscaler["spec"]["scaleDown"]["enabled"], true);
        assert_eq!(cluster_autoscaler["spec"]["balanceSimilarNodeGroups"], true);

        // One count is within its bounds, as the autoscaler would set it. The other two are outside them.
        for (zone, replicas) in [("a", 4), ("b", 9), ("c", 0)] {
            pool.set(zone).patch(json!({"spec": {"replicas": replicas}})).await?;
        }
        pool.until_spread("a=4 b=4 c=1").await?;

        autoscale(&pool, 0, 2).await?;
        pool.until_bounds("a=0..1 b=0..1").await?;
        pool.until_spread("a=1 b=1 c=0").await?;

        pool.edit(json!({"replicas": 6, "autoscaling": null})).await?;

        pool.until_spread("a=2 b=2 c=2").await?;
        pool.until_bounds("").await?;
        pool.until_reason("NotEnoughReplicas", "Initialized").await?;
        assert_eq!(remote.cluster_autoscaler.get().await?, cluster_autoscaler);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_new_set_starts_at_its_minimum_and_its_autoscaler_is_deleted_with_its_zone() -> Result<()> {
    scenario(async |hive| {
        let draft = hive.cluster("alpha").create().await?.pool("worker").zones(&["a", "b"]);
        let pool = draft.autoscaling(3, 8).synced("a=2 b=1").await?;
        pool.until_bounds("a=2..4 b=1..4").await?;

        pool.edit(json!({"platform": {"aws": {"zones": ["us-east-2b"]}}})).await?;

        pool.until_spread("b=3").await?;
        pool.until_bounds("b=3..8").await
    })
    .await
}

#[tokio::test]
async fn autoscalers_that_an_administrator_made_keep_all_but_their_bounds() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.remote.add_cluster_autoscaler(json!({"scaleDown": {"enabled": false}})).await?;
        let same_name = cluster.add_autoscaler(&cluster.set_name("worker", "a"), json!({}), 1..=2).await?;
        let others = cluster.add_autoscaler("theirs", json!({POOL_LABEL: "other"}), 1..=2).await?;
        let before = [others.get().await?, cluster.remote.cluster_autoscaler.get().await?];

        let pool = cluster.pool("worker").zones(&["a"]).autoscaling(3, 7).create().await?;

        pool.until_true(SYNCED).await?;
        let corrected = same_name.get().await?;
        assert_eq!([&corrected["spec"]["minReplicas"], &corrected["spec"]["maxReplicas"]], [3, 7]);

        pool.remove().await?;

        pool.until_gone().await?;
        assert_eq!(same_name.get().await?, corrected);
        assert_eq!([others.get().await?, cluster.remote.cluster_autoscaler.get().await?], before);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_without_the_autoscalers_kinds_serves_pools_of_a_fixed_size() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.remote.set_quirk(Some(Quirk::NoAutoscalerCrds));

        let pool = cluster.pool("worker").create().await?;
        pool.until_true(SYNCED).await?;
        autoscale(&pool, 3, 6).await?;

        pool.until_failed(SYNCED, "lacks that kind").await?;
        assert_eq!(pool.get().await?.condition(SYNCED).reason, "MachineAutoscalerSyncFailed");
        pool.remove().await?;
        pool.until_gone().await?;
        assert_eq!(cluster.sets().await?, []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_refused_cluster_autoscaler_is_reported_and_tried_again() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let refusal =
            cluster.remote.inject(calls("create", "clusterautoscalers").instead(Outcome::Status(403)));

        let pool = cluster.pool("worker").autoscaling(3, 6).create().await?;

        pool.until_reason(SYNCED, "ClusterAutoscalerSyncFailed").await?;
        refusal.clear();
        pool.until_true(SYNCED).await?;
        cluster.remote.cluster_autoscaler.get().await?;
        assert_eq!(cluster.remote.api.list(MACHINE_AUTOSCALER).await?.len(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn sets_are_created_even_if_the_autoscalers_cannot_be_listed() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.remote.inject(calls("list", "machineautoscalers").instead(Outcome::Status(503)));

        let pool = cluster.pool("worker").synced("a=2 b=2 c=1").await?;

        pool.until_reason(SYNCED, "MachineAutoscalerSyncFailed").await.map(drop)
    })
    .await
}

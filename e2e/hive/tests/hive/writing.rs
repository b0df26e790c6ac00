//! Writes to a cluster that fail, race with others, or are cut short.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{FINALIZER, POOL_LABEL, Scenario, in_both_generations, scenario};
use keelson_harness::api_fault::{Outcome, calls, nth_create};
use keelson_harness::{ApiProxy, eventually};
use serde_json::json;

use crate::SYNCED;

#[tokio::test]
async fn creates_come_before_deletes_and_a_failed_create_stops_the_later_writes() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a", "b"]).synced("a=3 b=2").await?;
        let refusal = cluster.remote.inject(calls("create", "machinesets").instead(Outcome::Status(500)));

        pool.edit(json!({"platform": {"aws": {"zones": ["us-east-2b", "us-east-2c"]}}})).await?;

        refusal.wait_for_hits(3).await?;
        pool.until_failed(SYNCED, "refused by a fault").await?;
        assert_eq!(pool.spread().await?, "a=3 b=2");
        refusal.clear();
        pool.until_spread("b=3 c=2").await?;
        let changes = cluster.remote.changes();
        let expected = [("create", "c"), ("patch", "b"), ("delete", "a")]
            .map(|(verb, zone)| format!("{verb} machinesets {}", pool.set(zone).name()));
        assert_eq!(changes[changes.len() - 3..], expected);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_lost_reply_and_a_kill_between_two_creates_still_make_three_sets() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.remote.inject(nth_create("machinesets", 1).after_work(Outcome::Cut));
        let trap = cluster.remote.inject(nth_create("machinesets", 1).hold_reply());

        let pool = cluster.pool("worker").create().await?;
        trap.wait_for_hits(1).await?;
        assert_eq!(pool.spread().await?, "a=2 b=2");
        hive.controller.restart().await?;

        pool.until_spread("a=2 b=2 c=1").await?;
        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(cluster.remote.writes().len(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn with_two_workers_a_pool_overtakes_a_stuck_one_and_each_keeps_its_own_sets() -> Result<()> {
    Scenario::default()
        .flag("--machinepool-concurrency", "2")
        .flag("--remote-timeout", "1h")
        .flag("--reconcile-timeout", "1h")
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let trap = cluster.remote.inject(nth_create("machinesets", 1).hold_reply());
            let stuck = cluster.pool("worker").create().await?;
            trap.wait_for_hits(1).await?;

            let other = cluster.pool("infra").synced("a=2 b=2 c=1").await?;
            assert_eq!(stuck.spread().await?, "a=2");
            hive.controller.restart().await?;

            stuck.until_spread("a=2 b=2 c=1").await?;
            hive.reconcile_again(&[&stuck, &other]).await?;
            assert_eq!(cluster.remote.writes().len(), 6);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_pool_that_is_deleted_while_the_controller_is_down_loses_the_sets_of_an_unfinished_pass()
-> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let trap = cluster.remote.inject(nth_create("machinesets", 1).hold_reply());
        let pool = cluster.pool("worker").create().await?;
        trap.wait_for_hits(1).await?;
        hive.controller.kill().await?;
        assert_eq!(pool.get().await?.finalizers(), [FINALIZER]);

        pool.remove().await?;
        hive.controller.start().await?;

        pool.until_gone().await?;
        assert_eq!(cluster.sets().await?, []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_set_that_loses_its_label_after_it_was_read_is_neither_changed_nor_deleted() -> Result<()> {
    let unwatched = |scenario: Scenario| scenario.flag("--watch-remotes", "false");
    in_both_generations(unwatched, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a", "b"]).synced("a=3 b=2").await?;
        hive.controller.kill().await?;
        pool.edit(json!({"replicas": 3, "platform": {"aws": {"zones": ["us-east-2a"]}}})).await?;
        let list = cluster.remote.inject(calls("list", "machinesets").times(1).hold_reply());
        hive.controller.start().await?;
        list.wait_for_hits(1).await?;

        let detached = pool.set("b").patch(json!({"metadata": {"labels": {POOL_LABEL: null}}})).await?;
        list.clear();

        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(pool.set("b").get().await?, detached);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_autoscalers_count_is_not_overwritten_by_an_edit_that_was_decided_before_it() -> Result<()> {
    Scenario::default()
        .flag("--watch-remotes", "false")
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let pool = cluster.pool("worker").zones(&["a"]).autoscaling(1, 9).create().await?;
            pool.until_true(SYNCED).await?;
            let list = cluster.remote.inject(calls("list", "machinesets").times(1).hold_reply());
            pool.edit(json!({"autoscaling": {"minReplicas": 2}})).await?;
            list.wait_for_hits(1).await?;

            pool.set("a").patch(json!({"spec": {"replicas": 7}})).await?;
            list.clear();

            pool.until_bounds("a=2..9").await?;
            assert_eq!(pool.spread().await?, "a=7");
            assert!(pool.events().await?.iter().all(|event| !event.is_warning), "a conflict is routine");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_pause_or_an_edit_that_the_cache_has_not_seen_still_stops_a_write() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let proxy = ApiProxy::interpose(hive).await?;
        let (paused, grown) = (hive.synced_pool("paused").await?, hive.synced_pool("grown").await?);
        hive.reconcile_again(&[&paused, &grown]).await?;
        proxy.freeze_watches();

        paused.cluster.annotate("syncset-pause", Some("true")).await?;
        grown.edit(json!({"replicas": 9})).await?;
        for pool in [&paused, &grown] {
            pool.set("a").patch(json!({"spec": {"replicas": 3}})).await?;
        }

        grown.until_spread("a=3 b=3 c=3").await?;
        let is_of_a = |change: &String| change.starts_with("patch") && change.ends_with("2a");
        assert!(!grown.cluster.remote.changes().iter().any(is_of_a), "the set was shrunk to an old size");
        let checked = async || {
            let calls = hive.controller.api_calls()?;
            Ok(calls.iter().any(|call| call.verb == "get" && call.name == "paused"))
        };
        eventually("the live cluster has been read", checked, |is_read| *is_read).await?;
        proxy.thaw_watches();
        hive.reconcile_again(&[&paused]).await?;
        assert_eq!(paused.spread().await?, "a=3 b=2 c=1");
        Ok(())
    })
    .await
}

//! What the framework does when others write during a pass.

use anyhow::Result;
use keelson_e2e_hive::{Scenario, scenario};
use keelson_harness::ApiProxy;
use keelson_harness::api_fault::{Outcome, calls, nth_create};
use keelson_harness::witness::{stop, until_logged};
use serde_json::{Value, json};

use crate::{GENERATED, SYNCED};

#[tokio::test]
async fn a_recreated_pool_does_not_get_the_status_from_a_pass_over_the_deleted_pool() -> Result<()> {
    Scenario::default()
        .flag("--remote-timeout", "1h")
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            pool.until_true(SYNCED).await?;
            stop(hive).await?;
            pool.set("a").patch_status(json!({"replicas": 2, "readyReplicas": 2})).await?;
            // The last read of a pass, after which it reports the new count.
            let read = pool.cluster.remote.inject(calls("list", "machines").times(1).hold_reply());
            hive.controller.start().await?;
            read.wait_for_hits(1).await?;

            pool.force_out().await?;
            let recreated = pool.cluster.pool("worker").autoscaling(3, 2).create().await?;
            read.clear();

            recreated.until_failed(GENERATED, "from 3 to 2").await?;
            assert_eq!(recreated.get().await?["status"]["machineSets"], Value::Null);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn conditions_that_others_write_survive_while_a_recorded_status_retries_its_conflicts() -> Result<()> {
    Scenario::default()
        .flag("--remote-timeout", "1h")
        .run(async |hive| {
            let proxy = ApiProxy::interpose(hive).await?;
            let cluster = hive.cluster("alpha").create().await?;
            let create = cluster.remote.inject(nth_create("machinesets", 1).hold_reply());
            let pool = cluster.pool("worker").zones(&["a"]).create().await?;
            let theirs = async |type_| pool.set_conditions(&[json!({"type": type_, "status": "True"})]).await;
            create.wait_for_hits(1).await?;

            theirs("BeforeTheWrite").await?;
            let write = proxy.inject(calls("patch", "machinepools/status").times(1).hold_reply());
            create.clear();
            write.wait_for_hits(1).await?;
            assert!(pool.get().await?.is("BeforeTheWrite"));
            let reread = proxy.inject(calls("get", "machinepools").times(1).hold_reply());
            write.clear();
            reread.wait_for_hits(1).await?;
            theirs("DuringTheRetry").await?;
            // Block later passes, so that only this pass can write the status.
            cluster.remote.inject(calls("list", "machinesets").hold_reply());
            reread.clear();

            let synced = pool.until_true(SYNCED).await?;
            assert!(synced.is("BeforeTheWrite") && synced.is("DuringTheRetry"), "{synced:?}");
            assert_eq!(synced["status"]["replicas"], 5);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_stale_pass_is_logged_and_repeated_conflicts_are_reported_on_the_pool() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).create().await?;
        pool.until_true(SYNCED).await?;
        let conflict =
            pool.cluster.remote.inject(calls("patch", "machinesets").instead(Outcome::Status(409)));

        pool.edit(json!({"replicas": 3})).await?;

        until_logged(&hive.controller, "the pass had read an outdated object, and is repeated").await?;
        let message = pool.until_failed(SYNCED, "each attempt meets a conflict").await?;
        assert!(message.contains(pool.set("a").name()), "{message}");

        conflict.clear();
        pool.edit(json!({"replicas": 4})).await?;
        pool.until_spread("a=4").await?;
        pool.until_true(SYNCED).await.map(drop)
    })
    .await
}

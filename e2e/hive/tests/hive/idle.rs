//! A converged pool causes no writes.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::aws::{Calls, Outcome, REQUEST_ID};
use keelson_e2e_hive::{Generation, in_both_generations, scenario};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use serde_json::json;

use crate::{GENERATED, SYNCED, taint};

#[tokio::test]
async fn resyncs_a_crash_and_a_plan_write_nothing_to_the_hub_or_the_cluster() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let taints = [taint("z", "", "NoSchedule"), taint("a", "1", "NoExecute")];
        let full = cluster.pool("full").spec(json!({"labels": {"z": "", "a": "1"}, "taints": taints}));
        let empty = cluster.pool("empty").spec(json!({"labels": {}, "taints": []}));
        let mut pools = vec![full.synced("a=2 b=2 c=1").await?, empty.synced("a=2 b=2 c=1").await?];
        if hive.generation == Generation::V1 {
            let scaled = cluster.pool("scaled").autoscaling(0, 2);
            pools.push(scaled.annotated("override-machinepool-platform", "true").create().await?);
            for pool in &pools {
                pool.until_true(SYNCED).await?;
            }
        }
        stop(hive).await?;
        let (token, changes) = (new_token(hive).await?, cluster.remote.changes());
        let objects: Vec<_> = pools.iter().map(|pool| &**pool).collect();

        hive.controller.set_flag("--poll-interval", "100ms").start().await?;
        until_passes(hive, &objects, 3).await?;
        hive.controller.restart().await?;
        let reads = cluster.remote.calls().len();
        until_passes(hive, &objects, 2).await?;

        assert!(cluster.remote.calls().len() > reads, "the passes did not look at the cluster");
        hive.controller.run(&["plan"]).await?.success()?;
        assert_eq!(cluster.remote.changes(), changes);
        ensure_only_read(&token)
    })
    .await
}

#[tokio::test]
async fn a_new_pool_costs_two_writes_to_itself_and_one_read_of_each_secret() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        pool.until_true(SYNCED).await?;

        hive.reconcile_again(&[&pool]).await?;

        let calls = hive.controller.api_calls()?;
        let writes = calls.iter().filter(|call| call.is_write() && call.resource != "events");
        // A nudge can make a write stale.
        let written: Vec<_> = writes.filter(|call| call.code != 409).map(|call| &call.resource).collect();
        assert_eq!(written, ["machinepools", "machinepools/status"]);
        let secret_reads = calls.iter().filter(|call| call.resource == "secrets" && call.verb == "get");
        assert_eq!(secret_reads.count(), 2);
        assert_eq!(pool.cluster.remote.writes().len(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failure_that_repeats_is_written_once() -> Result<()> {
    scenario(async |hive| {
        hive.aws.inject(Calls::all().instead(Outcome::Denied));
        let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;
        let message = pool.until_failed(GENERATED, "UnauthorizedOperation").await?;
        let before = pool.get().await?;

        until_passes(hive, &[&pool], 3).await?;

        assert!(!message.contains(REQUEST_ID), "{message}");
        assert_eq!(pool.get().await?, before);
        assert_eq!(pool.events().await?.len(), 1);
        Ok(())
    })
    .await
}

//! Empty or refused replies, which do not prove that a pool's sets are gone.

use anyhow::Result;
use keelson_e2e_hive::remote::Quirk;
use keelson_e2e_hive::{FINALIZER, MACHINE_AUTOSCALER, aws, scenario};
use keelson_harness::Presence;
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::backup::Backup;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{GENERATED, SYNCED};

const INCOMPLETE: &str = "the cluster's list lacks it";

#[tokio::test]
async fn an_empty_list_makes_no_second_set_even_after_a_restore() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_pools_set("installed", "worker", "a", json!({"spec": {"replicas": 5}})).await?;
        let pool = cluster.pool("worker").zones(&["a"]).create().await?;
        pool.until_true(SYNCED).await?;
        stop(hive).await?;
        Backup::of(&[&pool]).await?.restore(&hive.api).await?;

        cluster.remote.set_quirk(Some(Quirk::ListsNo("machinesets")));
        hive.controller.start().await?;

        pool.until_failed(SYNCED, INCOMPLETE).await?;
        cluster.remote.set_quirk(None);
        pool.until_true(SYNCED).await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_empty_list_or_a_refused_read_keeps_the_finalizer() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").autoscaling(3, 6).create().await?;
        pool.until_true(SYNCED).await?;
        let remote = &pool.cluster.remote;
        let refused_list = remote.inject(calls("list", "machinesets").instead(Outcome::Status(403)));
        let refused_get = remote.inject(calls("get", "machinesets").instead(Outcome::Status(403)));
        remote.set_quirk(Some(Quirk::ListsNo("machinesets")));

        pool.remove().await?;

        pool.until_failed(SYNCED, "list the remote MachineSets: the API server answered 403").await?;
        refused_list.clear();
        pool.until_failed(SYNCED, "is gone: the API server answered 403").await?;
        refused_get.clear();
        pool.until_failed(SYNCED, INCOMPLETE).await?;
        assert_eq!(pool.spread().await?, "a=1 b=1 c=1");

        remote.set_quirk(Some(Quirk::ListsNo("machineautoscalers")));
        pool.until_failed(SYNCED, "confirm that MachineAutoscaler").await?;
        assert_eq!(pool.get().await?.finalizers(), [FINALIZER]);

        remote.set_quirk(None);
        pool.until_gone().await?;
        assert_eq!([pool.cluster.sets().await?, remote.api.list(MACHINE_AUTOSCALER).await?], [[], []]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_whose_sets_are_really_gone_does_not_wait_for_them() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        pool.until_true(SYNCED).await?;
        stop(hive).await?;
        for zone in ["a", "b", "c"] {
            pool.set(zone).delete().await?;
        }
        pool.remove().await?;

        hive.controller.start().await?;

        pool.until_gone().await?;
        assert_eq!(pool.cluster.remote.writes().len(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_that_never_reached_its_cluster_can_always_be_deleted() -> Result<()> {
    scenario(async |hive| {
        let dead = hive.cluster("dead").subnets_in(&[]).create().await?;
        dead.remote.set_presence(Presence::Refusing).await?;
        let asleep =
            hive.cluster("asleep").subnets_in(&[]).with(json!({"spec": {"powerState": "Hibernating"}}));

        for cluster in [dead, asleep.create().await?] {
            let pool = cluster.pool("worker").create().await?;
            hive.reconcile_again(&[&pool]).await?;
            pool.remove().await?;
            pool.until_gone().await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn empty_replies_from_ec2_create_no_set_and_do_not_block_a_deletion() -> Result<()> {
    scenario(async |hive| {
        let worker = hive.synced_pool("alpha").await?;
        let changes = worker.cluster.remote.changes();
        let no_subnets = hive.aws.inject(aws::Calls::to("DescribeSubnets").instead(aws::Outcome::Empty));
        hive.aws.inject(aws::Calls::to("DescribeSecurityGroups").instead(aws::Outcome::Empty));

        let infra = worker.cluster.pool("infra").create().await?;

        infra.until_failed(GENERATED, "find a subnet").await?;
        no_subnets.clear();
        infra.until_failed(GENERATED, "security groups").await?;
        assert_eq!(worker.cluster.remote.changes(), changes);
        worker.remove().await?;
        worker.until_gone().await?;
        assert_eq!(worker.cluster.sets().await?, []);
        Ok(())
    })
    .await
}

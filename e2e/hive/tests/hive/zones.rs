//! Zone discovery, and failures of EC2.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::aws::{Calls, Outcome};
use keelson_e2e_hive::{Generation, Scenario, in_both_generations};
use serde_json::json;

use crate::{GENERATED, SYNCED, provider_patch};

const ZONES: &str = "DescribeAvailabilityZones";

#[tokio::test]
async fn discovery_skips_edge_zones_and_zones_without_a_subnet_and_never_removes_a_set() -> Result<()> {
    in_both_generations(identity, async |hive| {
        hive.aws.add_edge_zone("us-east-2-chi-1a", "local-zone");
        hive.aws.add_edge_zone("us-east-2-wl1-chi-wlz-1", "wavelength-zone");
        hive.aws.set_page_size(1);
        let cluster = hive.cluster("alpha").subnets_in(&["a", "c"]).create().await?;
        // A pool could copy these sets' subnets, so only the type of their zones keeps it out of them.
        let subnet = provider_patch(&json!({"subnet": {"filters": null, "id": "subnet-0e"}}));
        cluster.add_set("local", "worker", "-chi-1a", subnet.clone()).await?;
        cluster.add_set("wavelength", "worker", "-wl1-chi-wlz-1", subnet).await?;
        // This set's subnet has a name that EC2 does not know, so it cannot be copied.
        cluster.add_set("stranded", "worker", "b", json!({})).await?;

        let pool = cluster.pool("worker").synced("a=3 c=2").await?;

        let asked = &hive.aws.calls_to(ZONES)[0];
        assert_eq!((asked.filter("zone-type"), asked.filter("state")), (vec!["availability-zone"], vec![]));
        cluster.pool("edge").zones(&["-chi-1a"]).synced("-chi-1a=5").await?;

        cluster.vpc.subnet("b", "alpha-x7k2p-private-us-east-2b").await?;
        // Edit only once. Repeated edits would keep making the pass stale before it can write.
        pool.patch(json!({"metadata": {"labels": {"keelson.example/edited": "once"}}})).await?;
        // A MachinePool knows the order of its zones, and a new one comes last.
        pool.until_spread(if hive.generation == Generation::V1 { "a=2 b=1 c=2" } else { "a=2 b=2 c=1" })
            .await?;

        hive.aws.inject(Calls::to("DescribeSubnets").instead(Outcome::Empty));
        pool.edit(json!({"replicas": 6})).await?;
        pool.until_spread("a=2 b=2 c=2").await?;
        assert!(cluster.remote.writes().iter().all(|call| call.request.verb != "delete"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_running_pool_moves_to_no_zone_whose_subnet_may_not_be_looked_up() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&["a", "c"]).create().await?;
        let pool = cluster.pool("worker").synced("a=3 c=2").await?;

        hive.aws.inject(Calls::to("DescribeSubnets").instead(Outcome::Denied));
        hive.reconcile_again(&[&pool]).await?;

        assert_eq!(pool.spread().await?, "a=3 c=2");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failed_or_empty_answer_from_ec2_changes_and_deletes_nothing() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let doomed = pool.cluster.pool("doomed").zones(&["a"]).synced("a=5").await?;
        let before = pool.cluster.remote.changes();
        let mut fault = hive.aws.inject(Calls::to(ZONES).instead(Outcome::Empty));
        hive.reconcile_again(&[&pool]).await?;

        pool.edit(json!({"replicas": 3})).await?;
        if hive.generation == Generation::V1alpha1 {
            // In v1alpha1, one pool's failure blocks the whole ClusterDeployment.
            doomed.remove().await?;
        }

        pool.until_failed(GENERATED, "zone").await?;
        hive.reconcile_again(&[&pool]).await?;
        for (outcome, code) in [
            (Outcome::Denied, "UnauthorizedOperation"),
            (Outcome::Throttled, "RequestLimitExceeded"),
            (Outcome::Broken, "InternalError"),
        ] {
            std::mem::replace(&mut fault, hive.aws.inject(Calls::to(ZONES).instead(outcome))).clear();
            pool.until_failed(GENERATED, code).await?;
        }
        assert_eq!(pool.cluster.remote.changes(), before);

        fault.clear();

        pool.until_spread("a=1 b=1 c=1").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn replies_are_cached_but_never_shared_with_another_account() -> Result<()> {
    Scenario::default()
        .flag("--aws-cache-ttl", "1h")
        .run(async |hive| {
            let alpha = hive.cluster("alpha").subnets_in(&["a", "b"]).create().await?;
            let pool = alpha.pool("worker").synced("a=3 b=2").await?;
            hive.reconcile_again(&[&pool]).await?;
            let asked = hive.aws.calls();

            pool.edit(json!({"replicas": 2})).await?;
            pool.until_spread("a=1 b=1").await?;
            alpha.pool("infra").synced("a=3 b=2").await?;

            assert_eq!(hive.aws.calls(), asked);

            // With the same infra ID, the requests to EC2 are the same too.
            let metadata = json!({"spec": {"clusterMetadata": {"infraID": alpha.infra}}});
            let account = hive.aws.new_account();
            let beta =
                hive.cluster("beta").in_account(&account).subnets_in(&[]).with(metadata).create().await?;
            beta.vpc.subnet("c", "alpha-x7k2p-private-us-east-2c").await?;
            beta.vpc.security_group("alpha-x7k2p-worker-sg").await?;
            beta.pool("worker").synced("c=5").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_failure_is_not_cached_and_a_call_to_ec2_times_out() -> Result<()> {
    Scenario::default()
        .flag("--aws-cache-ttl", "1h")
        .flag("--aws-timeout", "1s")
        .run(async |hive| {
            let empty = hive.aws.inject(Calls::to(ZONES).times(1).instead(Outcome::Empty));
            let hang = hive.aws.inject(Calls::all().instead(Outcome::Hang));
            let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;

            pool.until_failed(GENERATED, "--aws-timeout").await?;

            hang.clear();
            pool.until_true(SYNCED).await?;
            assert_eq!((empty.hits(), pool.spread().await?.as_str()), (1, "a=2 b=2 c=1"));
            Ok(())
        })
        .await
}

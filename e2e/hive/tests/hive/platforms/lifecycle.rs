//! Creating, scaling, autoscaling, moving and deleting a pool.

use anyhow::Result;
use keelson_e2e_hive::Platform::{Aws, Azure, Gcp, IbmCloud, Nutanix, OpenStack, Vsphere};
use keelson_e2e_hive::{MACHINE_AUTOSCALER, Platform, scenario};
use serde_json::json;

use super::{cluster_on, default_spread, for_each, set_names};
use crate::{APPLIED, GENERATED};

fn names_of_new_sets(platform: Platform) -> &'static str {
    match platform {
        Aws => "batch-us-east-2a batch-us-east-2b batch-us-east-2c",
        Azure => "batch-eastus1 batch-eastus2 batch-eastus3",
        Gcp => "batch-a batch-b batch-c",
        IbmCloud => "batch-1 batch-2 batch-3",
        Nutanix | Vsphere => "batch-0 batch-1 batch-2",
        OpenStack => "batch-0",
    }
}

#[tokio::test]
async fn a_pool_is_created_scaled_autoscaled_and_deleted() -> Result<()> {
    scenario(async |hive| {
        for_each(&Platform::ALL, async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            let by_zone = |zonal, single| if platform == OpenStack { single } else { zonal };

            let pool = cluster.pool("batch").synced(default_spread(platform)).await?;

            assert_eq!(set_names(&pool).await?.join(" "), names_of_new_sets(platform));
            let applied = pool.until_true(APPLIED).await?;
            for condition in ["InvalidSubnets", "UnsupportedConfiguration"] {
                assert_eq!(
                    applied.condition(condition).status,
                    if platform == Aws { "False" } else { "Unknown" }
                );
            }

            pool.edit(json!({"replicas": 1})).await?;
            pool.until_spread(by_zone("a=1 b=0 c=0", "=1")).await?;

            pool.edit(json!({"replicas": null, "autoscaling": {"minReplicas": 4, "maxReplicas": 8}})).await?;
            pool.until_bounds(by_zone("a=2..3 b=1..3 c=1..2", "=4..8")).await?;
            pool.until_spread(by_zone("a=2 b=1 c=1", "=4")).await?;

            pool.remove().await?;
            pool.until_gone().await?;
            assert_eq!([cluster.sets().await?, cluster.remote.api.list(MACHINE_AUTOSCALER).await?], [[], []]);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_change_of_zones_keeps_the_set_of_a_zone_that_stays_and_creates_before_it_deletes() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Azure, Gcp, IbmCloud, Nutanix, Vsphere], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            let pool = cluster
                .pool("batch")
                .spec(json!({"replicas": 4}))
                .zones(&["a", "b"])
                .synced("a=2 b=2")
                .await?;
            let kept = pool.sets().await?.remove(1);

            // Hive would give c the index 0, which the set of a still has.
            pool.edit_platform(platform.listing(&["c", "b"])).await?;

            assert_eq!(pool.until_spread("b=2 c=2").await?[0], kept);
            let verbs: Vec<_> = cluster.remote.writes().into_iter().map(|call| call.request.verb).collect();
            assert_eq!(verbs, ["create", "create", "create", "delete"]);

            // Only Azure sorts the listed zones before it gives out the remainder.
            pool.edit(
                json!({"replicas": 4, "platform": {platform.key(): platform.listing(&["c", "b", "a"])}}),
            )
            .await?;
            pool.until_spread(if platform == Azure { "a=2 b=1 c=1" } else { "a=1 b=1 c=2" }).await?;
            assert_eq!(set_names(&pool).await?.join(" "), names_of_new_sets(platform));
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn only_ibm_cloud_and_nutanix_need_a_machine_in_each_autoscaled_set() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Azure, Gcp, IbmCloud, Nutanix, Vsphere], async |platform| {
            let pool = cluster_on(hive, platform).await?.pool("batch").autoscaling(2, 6).create().await?;

            if matches!(platform, IbmCloud | Nutanix) {
                pool.until_failed(GENERATED, "minReplicas must be at least 3").await?;
                let condition = pool.get().await?.condition("NotEnoughReplicas");
                assert_eq!((&*condition.status, &*condition.reason), ("True", "MinReplicasTooSmall"));
                assert_eq!(pool.cluster.remote.changes(), [""; 0]);
                pool.edit(json!({"autoscaling": {"minReplicas": 3}})).await?;
                pool.until_bounds("a=1..2 b=1..2 c=1..2").await?;
            } else {
                pool.until_bounds("a=1..2 b=1..2 c=0..2").await?;
            }

            pool.until_reason("NotEnoughReplicas", "EnoughReplicas").await.map(drop)
        })
        .await
    })
    .await
}

#[tokio::test]
async fn nutanix_creates_no_set_for_an_empty_share_and_one_set_without_domains() -> Result<()> {
    scenario(async |hive| {
        let cluster = cluster_on(hive, Nutanix).await?;

        let small = cluster.pool("small").spec(json!({"replicas": 2})).synced("a=1 b=1").await?;
        let plain = cluster.pool("plain").zones(&[]).synced("=5").await?;

        assert_eq!(set_names(&plain).await?, ["plain"]);
        assert_eq!(super::values(&plain, "/subnets").await?, json!([[{"type": "uuid", "uuid": "subnet-a"}]]));
        small.edit(json!({"replicas": 0})).await?;
        small.until_spread("a=0 b=0").await.map(drop)
    })
    .await
}

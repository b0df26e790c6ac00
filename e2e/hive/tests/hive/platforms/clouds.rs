//! Zone discovery on Azure, GCP and IBM Cloud, and what happens when those clouds misbehave.

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_hive::Platform::{Azure, Gcp, IbmCloud};
use keelson_e2e_hive::clouds::{Misbehaviour, TRACE_ID, gcp_zone, ibm_zone, vm_size};
use keelson_e2e_hive::{Hive, Platform, Pool, Scenario};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::inspection::doctor;
use keelson_harness::read_faults::{ReadFault, ReadPoint};
use keelson_harness::witness::stop;
use serde_json::json;

use super::{cluster_on, set_names, values};
use crate::{GENERATED, SYNCED};

/// Every pass asks the cloud again.
fn uncached() -> Scenario {
    Scenario::default().flag("--cloud-cache-ttl", "1ms")
}

/// A pool with discovered zones on each of the three clouds.
async fn discovered_pools(hive: &Hive) -> Result<Vec<Pool>> {
    let create = async |platform| {
        let pool = cluster_on(hive, platform).await?.pool("batch").synced("a=2 b=2 c=1").await?;
        pool.until_true(SYNCED).await.map(|_| pool)
    };
    try_join_all(Platform::WITH_REST_API.map(create)).await
}

async fn resize_all(pools: &[Pool], replicas: i64) -> Result<()> {
    try_join_all(pools.iter().map(|pool| pool.edit(json!({"replicas": replicas})))).await.map(drop)
}

async fn until_all(pools: &[Pool], spread: &str) -> Result<()> {
    try_join_all(pools.iter().map(|pool| pool.until_spread(spread))).await.map(drop)
}

#[tokio::test]
async fn an_error_or_an_odd_reply_is_named_and_changes_no_set() -> Result<()> {
    uncached()
        .run(async |hive| {
            let pools = discovered_pools(hive).await?;

            // The causes are for Azure, GCP and IBM Cloud. An empty cause means that the case does not apply.
            for (misbehaviour, causes) in [
                (Misbehaviour::Denied, ["403: AuthorizationFailed", "403: forbidden", "403: not_authorized"]),
                (
                    Misbehaviour::Throttled,
                    ["429: TooManyRequests", "403: rateLimitExceeded", "429: too_many_requests"],
                ),
                (Misbehaviour::BadGateway, ["HTTP 502"; 3]),
                (Misbehaviour::Empty, ["lists nothing"; 3]),
                (Misbehaviour::NotJson, ["not JSON"; 3]),
                (Misbehaviour::Redirect, ["HTTP 307"; 3]),
                (Misbehaviour::EndlessPages, ["more than 100 pages", "more than 100 pages", ""]),
                (Misbehaviour::ForeignNextLink, ["on another server", "", ""]),
            ] {
                hive.clouds.set_misbehaviour(Some(misbehaviour));
                if misbehaviour == Misbehaviour::Denied {
                    // Annotations trigger a pass and ask for no change.
                    hive.reconcile_again(&pools.iter().map(|pool| &**pool).collect::<Vec<_>>()).await?;
                }
                for (pool, cause) in pools.iter().zip(causes).filter(|(_, cause)| !cause.is_empty()) {
                    let message = pool.until_failed(GENERATED, cause).await?;
                    assert!(!message.contains(TRACE_ID), "{message}");
                }
            }

            assert!(pools.iter().all(|pool| pool.cluster.remote.writes().len() == 3));
            hive.clouds.set_misbehaviour(None);
            resize_all(&pools, 3).await?;
            until_all(&pools, "a=1 b=1 c=1").await
        })
        .await
}

#[tokio::test]
async fn discovery_appends_a_new_zone_and_never_removes_a_set() -> Result<()> {
    uncached()
        .run(async |hive| {
            let pools = discovered_pools(hive).await?;

            hive.clouds.set_list(Azure, vec![vm_size("Standard_D4s_v3", &["4", "2"], &[], true)]);
            hive.clouds
                .set_list(Gcp, vec![gcp_zone("us-central1-d", "UP"), gcp_zone("us-central1-b", "DOWN")]);
            hive.clouds.set_list(
                IbmCloud,
                vec![ibm_zone("us-south-4", "available"), ibm_zone("us-south-2", "impaired")],
            );
            resize_all(&pools, 7).await?;

            until_all(&pools, "a=2 b=2 c=2 d=1").await
        })
        .await
}

#[tokio::test]
async fn a_page_that_is_empty_once_costs_a_new_pool_no_zone() -> Result<()> {
    Scenario::default()
        .run(async |hive| {
            for (platform, nth) in [(Gcp, 1), (Azure, 2)] {
                let proxy = FaultProxy::default();
                proxy.reads().aims.push(ReadPoint {
                    stage: "Start".into(),
                    what: "ListZones".into(),
                    fault: ReadFault::Emptied,
                    nth,
                });
                hive.clouds.connect(&proxy);

                let pool = cluster_on(hive, platform).await?.pool("batch").synced("a=2 b=2 c=1").await?;

                assert_eq!(proxy.reads().hits().len(), 1);
                assert_eq!(pool.cluster.remote.writes().len(), 3);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_token_is_reused_until_it_is_rejected_and_a_pool_with_all_its_listed_zones_makes_no_call()
-> Result<()> {
    uncached()
        .run(async |hive| {
            let logins = || hive.clouds.calls().iter().filter(|call| call.is_login).count();
            let pools = discovered_pools(hive).await?;
            resize_all(&pools, 3).await?;
            until_all(&pools, "a=1 b=1 c=1").await?;
            assert_eq!(logins(), 3);

            hive.clouds.expire_tokens();
            for pool in &pools {
                pool.edit(json!({"replicas": 6})).await?;
                pool.until_spread("a=2 b=2 c=2").await?;
                assert!(pool.events().await?.iter().all(|event| !event.is_warning));
            }
            assert_eq!(logins(), 6);

            stop(hive).await?;
            for pool in &pools {
                pool.edit_platform(pool.cluster.platform.listing(&["a", "b", "c"])).await?;
                pool.cluster.set_cloud_secret(json!({})).await?;
            }
            let calls = hive.clouds.calls();
            resize_all(&pools, 3).await?;
            hive.controller.start().await?;
            until_all(&pools, "a=1 b=1 c=1").await?;
            assert_eq!(hive.clouds.calls(), calls);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn replies_are_cached_but_never_shared_with_other_credentials() -> Result<()> {
    Scenario::default()
        .run(async |hive| {
            let pools = discovered_pools(hive).await?;
            let calls = hive.clouds.calls();

            resize_all(&pools, 3).await?;
            until_all(&pools, "a=1 b=1 c=1").await?;
            assert_eq!(hive.clouds.calls(), calls);

            pools[2].cluster.set_cloud_secret(json!({"ibmcloud_api_key": "unknown"})).await?;
            pools[2].until_failed(GENERATED, "BXNIM0415E").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn listed_zones_are_used_unchecked_if_the_look_up_is_denied_but_not_if_it_is_throttled() -> Result<()> {
    uncached()
        .run(async |hive| {
            for platform in [Gcp, IbmCloud] {
                hive.clouds.set_misbehaviour(Some(Misbehaviour::Throttled));
                let pool = cluster_on(hive, platform).await?.pool("batch").zones(&["a"]).create().await?;
                pool.until_failed(GENERATED, "list the region's zones").await?;

                hive.clouds.set_misbehaviour(Some(Misbehaviour::Denied));

                pool.until_spread("a=5").await?;
                pool.until_event("warns", |event| event.is_warning && event.reason == "LookupDenied").await?;
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn azure_skips_restricted_zones_and_a_pool_without_zones_stays_so() -> Result<()> {
    uncached()
        .run(async |hive| {
            let cluster = cluster_on(hive, Azure).await?;

            let restricted =
                cluster.pool("small").platform(json!({"type": "standard_b2s"})).synced("a=3 c=2").await?;
            let regional = cluster.pool("old").platform(json!({"type": "Standard_A4"})).synced("=5").await?;

            assert_eq!(values(&restricted, "/acceleratedNetworking").await?, json!([null, null]));
            assert_eq!(set_names(&regional).await?, ["old-eastus"]);
            hive.clouds.set_list(Azure, vec![vm_size("Standard_A4", &["1", "2"], &[], false)]);
            regional.edit(json!({"replicas": 2})).await?;
            regional.until_spread("=2").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn doctor_tries_the_credentials_of_each_cloud() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            for platform in Platform::ALL {
                cluster_on(hive, platform).await?.pool("batch").create().await?;
            }
            assert_eq!(doctor(hive).await?.findings(), [""; 0]);

            hive.clouds.revoke_credentials();

            let finding = |platform: Platform| {
                format!("credentials: ClusterDeployment {}/{}", hive.namespace, platform.key())
            };
            assert_eq!(doctor(hive).await?.findings(), Platform::WITH_REST_API.map(finding));
            Ok(())
        })
        .await
}

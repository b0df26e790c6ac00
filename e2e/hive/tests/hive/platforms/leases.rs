//! Old GCP clusters, where one character stands for a pool in the names of its sets.

use anyhow::Result;
use keelson_e2e_hive::Platform::Gcp;
use keelson_e2e_hive::{Cluster, Hive, NAME_LEASE, Scenario, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::inspection::plan;
use keelson_harness::sweep::until_none;
use keelson_harness::{ApiProxy, Handle};
use serde_json::json;

use super::{cluster_on, set_names};
use crate::{GENERATED, SYNCED};

const DEPLOYMENT_LABEL: &str = "hive.openshift.io/cluster-deployment-name";
const POOL_OBJECT_LABEL: &str = "hive.openshift.io/machine-pool-name";
const NO_LEASES: &str = "NoMachinePoolNameLeasesAvailable";

/// A cluster whose installer named the workers `w`.
async fn old_cluster(hive: &Hive) -> Result<Cluster> {
    let cluster = cluster_on(hive, Gcp).await?;
    cluster.add_pools_set("gcp-x7k2p-w-a", "worker", "a", json!({})).await.map(|_| cluster)
}

async fn add_lease(hive: &Hive, name: &str, pool: &str) -> Result<Handle> {
    let metadata = json!({"name": name, "labels": {DEPLOYMENT_LABEL: "gcp", POOL_OBJECT_LABEL: pool}});
    hive.api
        .create(json!({"apiVersion": NAME_LEASE.api_version, "kind": NAME_LEASE.kind, "metadata": metadata}))
        .await
}

#[tokio::test]
async fn a_pool_gets_one_lease_which_a_plan_only_lists_and_which_is_deleted_with_the_pool() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = old_cluster(hive).await?;
            let batch = cluster.pool("batch").zones(&["b"]).create().await?;

            let planned = plan(hive).await?;
            assert_eq!(planned[0], format!("create MachinePoolNameLease {}/gcp-x7k2p-a", hive.namespace));
            assert!(planned[1].starts_with("create MachineSet gcp-x7k2p-a-b"), "{planned:?}");
            assert_eq!(hive.api.list(NAME_LEASE).await?, []);

            hive.controller.start().await?;
            batch.until_spread("b=5").await?;
            batch.edit_platform(Gcp.listing(&["b", "c"])).await?;
            batch.until_spread("b=3 c=2").await?;
            let worker = cluster.pool("worker").zones(&["a", "b"]).synced("a=3 b=2").await?;

            assert_eq!(
                [set_names(&batch).await?, set_names(&worker).await?],
                [["a-b", "a-c"], ["w-a", "w-b"]]
            );
            let leases = hive.api.list(NAME_LEASE).await?;
            let owners: Vec<_> =
                leases.iter().map(|lease| (lease.name(), lease.owner("MachinePool"))).collect();
            assert_eq!(owners, [("gcp-x7k2p-a", Some("gcp-batch")), ("gcp-x7k2p-w", Some("gcp-worker"))]);
            assert_eq!(
                leases[0]["metadata"]["labels"],
                json!({DEPLOYMENT_LABEL: "gcp", POOL_OBJECT_LABEL: "gcp-batch"})
            );

            batch.remove().await?;
            worker.remove().await?;
            until_none(&hive.api, NAME_LEASE).await
        })
        .await
}

#[tokio::test]
async fn an_existing_lease_is_used_and_a_lost_one_is_taken_again_by_the_pool_whose_sets_have_its_character()
-> Result<()> {
    scenario(async |hive| {
        let cluster = old_cluster(hive).await?;
        add_lease(hive, "gcp-x7k2p-k", "gcp-leased").await?;
        add_lease(hive, "misnamed", "gcp-broken").await?;
        cluster.add_pools_set("gcp-x7k2p-a-a", "restored", "a", json!({})).await?;

        let leased = cluster.pool("leased").zones(&["a"]).synced("a=5").await?;
        let new = cluster.pool("new").zones(&["b"]).synced("b=5").await?;
        let restored = cluster.pool("restored").zones(&["a", "b"]).synced("a=3 b=2").await?;

        assert_eq!([set_names(&leased).await?, set_names(&new).await?], [["k-a"], ["b-b"]]);
        assert_eq!(set_names(&restored).await?, ["a-a", "a-b"]);
        // The condition does not depend on which pass created the lease.
        assert_eq!(leased.until_true(SYNCED).await?.condition(NO_LEASES).reason, "MachinePoolNamesAvailable");
        let broken = cluster.pool("broken").zones(&["a"]).create().await?;
        broken.until_failed(GENERATED, "its lease misnamed is not named").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_pool_waits_for_a_free_character_and_creates_no_set_before_its_lease() -> Result<()> {
    scenario(async |hive| {
        let proxy = ApiProxy::interpose(hive).await?;
        let cluster = old_cluster(hive).await?;
        for character in ('a'..='z').chain('0'..='9').filter(|character| !"mw".contains(*character)) {
            add_lease(hive, &format!("gcp-x7k2p-{character}"), "gcp-other").await?;
        }

        let pool = cluster.pool("batch").zones(&["a"]).create().await?;

        assert_eq!(pool.until_true(NO_LEASES).await?.condition(NO_LEASES).reason, "OutOfMachinePoolNames");
        let refusal = proxy.inject(calls("create", "machinepoolnameleases").instead(Outcome::Status(500)));
        hive.api.object(NAME_LEASE, "gcp-x7k2p-7").delete().await?;
        pool.until_failed(SYNCED, "create MachinePoolNameLease").await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);

        refusal.clear();
        assert_eq!(pool.until_true(SYNCED).await?.condition(NO_LEASES).reason, "MachinePoolNamesAvailable");
        assert_eq!(set_names(&pool).await?, ["7-a"]);
        Ok(())
    })
    .await
}

//! Which existing set stands for a zone. Most of these cases make Hive delete a set, or get stuck.

use anyhow::Result;
use keelson_e2e_hive::Platform::{Azure, Gcp, Nutanix, OpenStack, Vsphere};
use keelson_e2e_hive::{Cluster, Platform, Scenario, scenario, vsphere_domain};
use keelson_harness::Handle;
use keelson_harness::inspection::plan;
use serde_json::{Value, json};

use super::{cluster_on, for_each, set_names, values};
use crate::{APPLIED, GENERATED, SYNCED, provider_patch};

/// A set of the pool `worker` with one replica. `name` follows the infra ID.
async fn add_set(cluster: &Cluster, name: &str, zone: &str, spec: Value) -> Result<Handle> {
    cluster.add_pools_set(&format!("{}-{name}", cluster.infra), "worker", zone, provider_patch(&spec)).await
}

fn replicas(count: i64) -> Value {
    json!({"replicas": count})
}

#[tokio::test]
async fn a_takeover_deletes_no_set_and_an_unreadable_set_stops_the_pass() -> Result<()> {
    scenario(async |hive| {
        for_each(&Platform::ALL[1..], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            let (draft, surplus_zone, kept_zone) = match platform {
                OpenStack => (cluster.pool("worker"), "", ""),
                _ => (cluster.pool("worker").zones(&["c", "b"]), "a", "b"),
            };
            add_set(&cluster, "worker-0", kept_zone, json!({})).await?;
            let surplus = add_set(&cluster, "worker-9", surplus_zone, json!({"kind": "Other"})).await?;

            let pool = draft.create().await?;

            pool.until_failed(SYNCED, &format!("read MachineSet {}", surplus.name())).await?;
            // In the other order, a pass could find neither set, and would rightly go on.
            add_set(&cluster, "worker-8", surplus_zone, json!({})).await?;
            surplus.delete().await?;
            pool.until_failed(GENERATED, "worker-8 has the pool's label").await?;
            assert_eq!(cluster.remote.changes(), [""; 0]);

            cluster.remote.api.handle(&cluster.sets().await?[1]).delete().await?;
            pool.until_true(SYNCED).await.map(drop)
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_pool_that_hive_cannot_give_a_new_first_domain_gets_it_under_a_free_index() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Nutanix, Vsphere], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            add_set(&cluster, "worker-0", "b", json!({})).await?;
            add_set(&cluster, "worker-2", "a", json!({})).await?;

            let pool = cluster
                .pool("worker")
                .spec(replicas(3))
                .zones(&["c", "a", "b"])
                .synced("a=1 b=1 c=1")
                .await?;

            assert_eq!(set_names(&pool).await?, ["worker-2", "worker-0", "worker-1"]);
            assert_eq!(cluster.remote.writes().len(), 1);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn an_old_set_in_no_domain_stands_for_the_only_domain_and_is_never_replaced() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Nutanix, Vsphere], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            let old = match platform {
                Nutanix => json!({"failureDomain": null}),
                _ => json!({"apiVersion": "vsphereprovider.openshift.io/v1beta1", "workspace": {"datastore": "short"}}),
            };
            add_set(&cluster, "worker", "a", old).await?;

            let pool = cluster.pool("worker").spec(replicas(1)).zones(&["a"]).create().await?;

            pool.until_true(SYNCED).await?;
            if platform == Vsphere {
                pool.edit_platform(platform.listing(&["a", "b"])).await?;
                pool.until_failed(GENERATED, "is in none of the cluster's failure domains").await?;
            }
            assert_eq!(cluster.remote.changes(), [""; 0]);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_vsphere_pool_with_its_own_resource_pool_gets_back_the_set_that_hive_deleted_and_keeps_both()
-> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = cluster_on(hive, Vsphere).await?;
            add_set(&cluster, "worker-0", "a", json!({"workspace": {"resourcePool": "/dc/own"}})).await?;
            let draft = cluster.pool("worker").spec(replicas(2)).zones(&["a", "b"]);
            let pool = draft.platform(json!({"resourcePool": "/dc/own/"})).create().await?;

            let planned = plan(hive).await?;
            assert!(matches!(&planned[..], [only] if only.starts_with("create MachineSet vsphere-x7k2p-worker-1")), "{planned:?}");
            hive.controller.start().await?;

            pool.until_spread("a=1 b=1").await?;
            hive.reconcile_again(&[&pool]).await?;
            assert_eq!(values(&pool, "/workspace/resourcePool").await?, json!(["/dc/own", "/dc/own"]));
            assert_eq!(cluster.remote.writes().len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn vsphere_domains_that_share_a_datastore_are_told_apart_by_their_resource_pools() -> Result<()> {
    scenario(async |hive| {
        let mut domains = ["a", "b"].map(vsphere_domain);
        domains[1]["topology"]["datastore"] = domains[0]["topology"]["datastore"].clone();
        let changes =
            json!({"spec": {"platform": {"vsphere": {"infrastructure": {"failureDomains": domains}}}}});
        let cluster = hive.cluster("shared").on(Vsphere).with(changes).create().await?;
        let pool = cluster.pool("batch").zones(&["a"]).create().await?;
        pool.until_true(APPLIED).await?;

        // Naming another resource pool does not replace the set.
        pool.edit_platform(json!({"resourcePool": "/dc/own"})).await?;
        pool.until_failed(APPLIED, "workspace.resourcePool").await?;
        assert_eq!(cluster.remote.writes().len(), 1);

        pool.edit_platform(json!({"resourcePool": null, "zones": ["fd-b"]})).await?;

        pool.until_true(APPLIED).await?;
        assert_eq!(values(&pool, "/workspace/resourcePool").await?, json!(["/dc/host/fd-b/Resources"]));
        assert_eq!(set_names(&pool).await?, ["batch-1"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn openstack_sets_that_the_installer_spread_over_zones_are_kept_and_share_the_replicas() -> Result<()> {
    scenario(async |hive| {
        let cluster = cluster_on(hive, OpenStack).await?;
        add_set(&cluster, "worker-0", "b", json!({})).await?;
        add_set(&cluster, "worker-1", "a", json!({"rootVolume": {"availabilityZone": "one"}})).await?;
        add_set(&cluster, "worker-2", "a", json!({"rootVolume": {"availabilityZone": "two"}})).await?;

        let pool = cluster.pool("worker").spec(replicas(3)).create().await?;

        pool.until_true(SYNCED).await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);
        pool.edit(replicas(5)).await?;
        pool.until_spread("a=2 a=1 b=2").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_azure_set_is_matched_in_any_subnet_and_of_several_the_one_in_the_pools_subnet_stays() -> Result<()>
{
    scenario(async |hive| {
        let cluster = cluster_on(hive, Azure).await?;
        add_set(&cluster, "worker-eastus1", "a", json!({"subnet": "first"})).await?;
        let pool = cluster.pool("worker").spec(replicas(1)).zones(&["a"]).create().await?;
        pool.until_true(SYNCED).await?;

        add_set(&cluster, "second", "a", json!({"subnet": "second"})).await?;

        pool.until_failed(GENERATED, "none is in the subnet azure-x7k2p-worker-subnet").await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);
        pool.edit_platform(json!({"computeSubnet": "second"})).await?;
        pool.until_spread("a=1").await?;
        assert_eq!(set_names(&pool).await?, ["second"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_os_stream_label_is_never_written_changed_or_removed() -> Result<()> {
    const STREAM: &str = "machineconfiguration.openshift.io/osstream";
    scenario(async |hive| {
        let cluster = cluster_on(hive, Gcp).await?;
        let labels = json!({"labels": {STREAM: "rhel-9"}});
        let changes = json!({"metadata": labels, "spec": {"template": {"metadata": labels}}});
        cluster.add_pools_set("of-hive", "worker", "a", changes).await?;
        let draft =
            cluster.pool("worker").zones(&["a", "b"]).spec(json!({"machineLabels": {STREAM: "other"}}));

        let pool = draft.synced("a=3 b=2").await?;
        pool.patch_status(json!({"ownedMachineLabels": [STREAM]})).await?;
        pool.edit(json!({"replicas": 2, "machineLabels": null})).await?;

        for (set, expected) in pool.until_spread("a=1 b=1").await?.iter().zip([Some("rhel-9"), None]) {
            let streams = [&set["metadata"], &set["spec"]["template"]["metadata"]]
                .map(|it| it["labels"][STREAM].as_str());
            assert_eq!(streams, [expected; 2]);
        }
        Ok(())
    })
    .await
}

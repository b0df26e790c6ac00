//! Starting on pools that Hive has synced.

use anyhow::Result;
use keelson_e2e_hive::{
    Cluster, FINALIZER, Hive, POOL_LABEL, Pool, Scenario, in_both_generations, on_v1alpha1,
};
use keelson_harness::backup::Backup;
use keelson_harness::inspection::plan;
use keelson_harness::preview::preview_as_reader;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{SYNCED, node_patch, provider_patch, taint};

#[tokio::test]
async fn pools_that_hive_has_synced_get_no_remote_write_until_one_drifts() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let (first, second) = (taint("a", "1", "NoSchedule"), taint("b", "2", "NoExecute"));
            for (zone, replicas) in [("a", 2), ("b", 2), ("c", 1)] {
                // The installer's names, an older instance type, and taints in Hive's random order.
                let mut changes = node_patch(&json!({
                    "metadata": {"labels": {"tier": "", "added": "by hand"}},
                    "taints": [second, first],
                    "providerSpec": {"value": {"instanceType": "m4.large"}},
                }));
                changes["spec"]["replicas"] = json!(replicas);
                cluster
                    .add_pools_set(&format!("alpha-x7k2p-worker-use2{zone}"), "worker", zone, changes)
                    .await?;
            }
            add_autoscaled_set(&cluster).await?;
            let own = json!({"finalizers": [FINALIZER]});
            let worker =
                cluster.pool("worker").spec(json!({"labels": {"tier": ""}, "taints": [first, second]}));
            let worker = worker.metadata(own.clone()).create().await?;
            let owned =
                [json!({"key": "a", "effect": "NoSchedule"}), json!({"key": "b", "effect": "NoExecute"})];
            worker
                .patch_status(
                    json!({"ownedLabels": ["tier"], "ownedTaints": owned, "controlledByReplica": 2}),
                )
                .await?;
            // This pool was synced by an older Hive, which did not record the labels that it applied.
            let batch = cluster.pool("batch").zones(&["a"]).autoscaling(1, 9).metadata(own).create().await?;

            hive.controller.run(&["plan"]).await?.success()?;
            hive.controller.start().await?;

            assert_eq!(worker.until_true(SYNCED).await?["status"]["replicas"], 5);
            assert_eq!(batch.until_true(SYNCED).await?["status"]["replicas"], 4);
            hive.reconcile_again(&[&worker, &batch]).await?;
            assert_eq!(cluster.remote.changes(), [""; 0]);

            stop(hive).await?;
            let drifted = "alpha-x7k2p-worker-use2c";
            let set = cluster.sets().await?.into_iter().find(|set| set.name() == drifted).unwrap();
            cluster.remote.api.handle(&set).patch(json!({"spec": {"replicas": 3}})).await?;
            assert_eq!(plan(hive).await?, [format!("update MachineSet {drifted}: spec.replicas 3 -> 1")]);
            assert!(hive.controller.run(&["plan"]).await?.stdout.contains("pool) [destructive]\n\n"));
            hive.controller.start().await?;
            worker.until_spread("a=2 b=2 c=1").await?;
            hive.reconcile_again(&[&worker, &batch]).await?;
            assert_eq!(cluster.remote.changes(), [format!("patch machinesets {drifted}")]);
            Ok(())
        })
        .await
}

async fn add_autoscaled_set(cluster: &Cluster) -> Result<()> {
    let name = cluster.set_name("batch", "a");
    cluster.add_pools_set(&name, "batch", "a", json!({"spec": {"replicas": 4}})).await?;
    cluster.add_autoscaler(&name, json!({POOL_LABEL: "batch"}), 1..=9).await?;
    cluster.remote.add_cluster_autoscaler(json!({"scaleDown": {"enabled": true}})).await
}

#[tokio::test]
async fn v1alpha1_sets_are_adopted_by_name_and_get_only_labels_and_an_annotation() -> Result<()> {
    on_v1alpha1()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            for (zone, replicas) in [("a", 2), ("b", 2), ("c", 1)] {
                let mut changes =
                    provider_patch(&json!({"apiVersion": "awsproviderconfig.openshift.io/v1beta1"}));
                changes["spec"]["replicas"] = json!(replicas);
                cluster.add_set(&cluster.set_name("worker", zone), "worker", zone, changes).await?;
            }
            let pool = cluster.pool("worker").spec(json!({"labels": {}, "taints": []})).create().await?;
            let before = cluster.sets().await?;

            hive.controller.run(&["plan"]).await?.success()?;
            hive.controller.start().await?;

            let after = pool.until_spread("a=2 b=2 c=1").await?;
            hive.reconcile_again(&[&pool]).await?;
            for (before, after) in before.iter().zip(&after) {
                let mut labels = before["metadata"]["labels"].clone();
                labels[POOL_LABEL] = json!("worker");
                labels["hive.openshift.io/managed"] = json!("true");
                assert_eq!((&after["metadata"]["labels"], &after["spec"]), (&labels, &before["spec"]));
                assert_eq!(after["metadata"]["generation"], 1);
            }
            let patches: Vec<_> =
                after.iter().map(|set| format!("patch machinesets {}", set.name())).collect();
            assert_eq!(cluster.remote.changes(), patches);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_set_that_hive_made_in_a_local_zone_takes_no_replica_from_the_others() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        for (zone, replicas) in [("a", 2), ("b", 1), ("c", 1), ("-chi-1a", 1)] {
            let size = json!({"spec": {"replicas": replicas}});
            cluster.add_pools_set(&cluster.set_name("worker", zone), "worker", zone, size).await?;
        }
        cluster.pool("worker").create().await?;

        // moto cannot have a subnet in a Local Zone, so the preflight fails.
        let summary = &preview_as_reader(hive, &[], &[]).await?.plan["summary"];
        assert_eq!(["objects", "changes", "errors"].map(|count| &summary[count]), [1, 0, 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn default_zones_which_hive_ignored_remove_no_set_of_a_v1alpha1_pool() -> Result<()> {
    on_v1alpha1()
        .stopped()
        .run(async |hive| {
            let default = json!({"defaultMachinePlatform": {"zones": ["us-east-2c"]}});
            let cluster =
                hive.cluster("alpha").with(json!({"spec": {"platform": {"aws": default}}})).create().await?;
            for (zone, replicas) in [("a", 2), ("b", 2), ("c", 1)] {
                let size = json!({"spec": {"replicas": replicas}});
                cluster.add_set(&cluster.set_name("worker", zone), "worker", zone, size).await?;
            }
            cluster.pool("worker").create().await?;

            hive.controller.run(&["plan"]).await?.success().map(drop)
        })
        .await
}

/// Five replicas, as Hive spreads them if EC2 lists the zones as c, b, a.
async fn pool_in_ec2s_order(hive: &Hive) -> Result<Pool> {
    let cluster = hive.cluster("alpha").create().await?;
    for (zone, replicas) in [("c", 2), ("b", 2), ("a", 1)] {
        let size = json!({"spec": {"replicas": replicas}});
        cluster.add_pools_set(&cluster.set_name("worker", zone), "worker", zone, size).await?;
    }
    cluster.pool("worker").create().await
}

#[tokio::test]
async fn zones_keep_the_order_in_hives_status_through_a_restore() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let pool = pool_in_ec2s_order(hive).await?;
            let entry = |zone| json!({"name": pool.set(zone).name(), "replicas": 0, "minReplicas": 0, "maxReplicas": 0});
            pool.patch_status(json!({"machineSets": (["c", "b", "a"].map(entry))})).await?;

            assert_eq!(plan(hive).await?, [""; 0]);
            hive.controller.start().await?;
            pool.until_true(SYNCED).await?;
            assert_eq!(pool.cluster.remote.changes(), [""; 0]);

            stop(hive).await?;
            Backup::of(&[&pool]).await?.restore(&hive.api).await?;
            pool.edit(json!({"replicas": 4})).await?;
            hive.controller.start().await?;
            pool.until_spread("a=1 b=1 c=2").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn without_a_status_the_spread_itself_shows_which_zones_came_first() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        pool_in_ec2s_order(hive).await?;

        assert_eq!(plan(hive).await?, [""; 0]);
        Ok(())
    })
    .await
}

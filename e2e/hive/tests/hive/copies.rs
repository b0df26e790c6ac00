//! Copies of a pool or a ClusterDeployment. A copy reaches the same sets as its original.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{
    Cluster, FINALIZER, Generation, Hive, Pool, Scenario, in_both_generations, on_v1alpha1, scenario,
};
use keelson_harness::witness::stop;
use keelson_harness::{Handle, Object, merge};
use serde_json::{Value, json};

use crate::{GENERATED, SYNCED};

const CONFLICT: &str = "OwnershipConflict";

/// Creates an object from another's manifest and status, with these changes.
async fn copy(hive: &Hive, original: &Handle, changes: Value) -> Result<Handle> {
    let original = original.get().await?;
    let mut manifest = original.as_restored();
    manifest["status"] = original["status"].clone();
    merge(&mut manifest, changes);
    let status = manifest["status"].take();
    merge(&mut manifest, json!({"status": null}));
    let copy = hive.api.create(manifest).await?;
    if !status.is_null() {
        copy.patch_status(status).await?;
    }
    Ok(copy)
}

/// Copies a ClusterDeployment as `beta`. The copy uses the original's Secrets.
async fn copy_cluster(hive: &Hive, original: &Cluster, mut changes: Value) -> Result<Cluster> {
    changes["metadata"] = json!({"name": "beta"});
    let mut cluster = original.clone();
    cluster.deployment = copy(hive, &original.deployment, changes).await?;
    Ok(cluster)
}

/// The parts that a copy of a pool may lack. Every copy keeps the finalizer.
fn omissions() -> [Value; 4] {
    let bare = json!({"annotations": null});
    [json!({}), json!({"status": null}), json!({"metadata": bare}), json!({"metadata": bare, "status": null})]
}

/// Copies the pool for the ClusterDeployment `beta`, and asks for another size.
async fn copy_for_beta(hive: &Hive, pool: &Pool, mut changes: Value) -> Result<Handle> {
    changes["metadata"]["name"] = json!("beta-worker");
    changes["spec"] = json!({"clusterDeploymentRef": {"name": "beta"}, "autoscaling": null, "replicas": 0});
    copy(hive, pool, changes).await
}

async fn ensure_refused_and_deleted(copy: &Handle, other_claimant: &str) -> Result<()> {
    let synced = copy.until_reason(SYNCED, CONFLICT).await?.condition(SYNCED);
    assert!(synced.status == "False" && synced.message.contains(other_claimant), "{synced:?}");
    copy.delete().await?;
    copy.until_gone().await
}

/// The pool `worker` as Hive leaves it: its set names no ClusterDeployment.
async fn pool_synced_by_hive(hive: &Hive) -> Result<Pool> {
    let cluster = hive.cluster("alpha").create().await?;
    let name = cluster.set_name("worker", "a");
    cluster.add_pools_set(&name, "worker", "a", json!({"spec": {"replicas": 5}})).await?;
    cluster.pool("worker").zones(&["a"]).metadata(json!({"finalizers": [FINALIZER]})).create().await
}

#[tokio::test]
async fn a_pool_copied_under_another_name_is_refused_and_its_deletion_keeps_the_sets() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        pool.until_true(SYNCED).await?;
        let changes = pool.cluster.remote.changes();

        for mut omitted in omissions() {
            omitted["metadata"]["name"] = json!("alpha-worker-copy");
            omitted["spec"] = json!({"replicas": 0});
            let copy = copy(hive, &pool, omitted).await?;

            let is_refused =
                |copy: &Object| copy.condition(GENERATED).message.contains("named alpha-worker,");
            copy.until("names its original", is_refused).await?;
            copy.delete().await?;
            copy.until_gone().await?;
        }

        assert_eq!(pool.cluster.remote.changes(), changes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_of_a_copied_cluster_deployment_is_refused_and_its_deletion_keeps_the_sets() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").autoscaling(3, 6).create().await?;
        pool.until_true(SYNCED).await?;
        let changes = pool.cluster.remote.changes();
        copy_cluster(hive, &pool.cluster, json!({})).await?;

        for omitted in omissions() {
            let copy = copy_for_beta(hive, &pool, omitted).await?;
            ensure_refused_and_deleted(&copy, &format!("{}/alpha", hive.namespace)).await?;
        }

        hive.reconcile_again(&[&pool]).await?;
        assert!(pool.get().await?.is(SYNCED));
        assert_eq!(pool.cluster.remote.changes(), changes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn sets_that_hive_made_stay_with_the_pool_that_recorded_them() -> Result<()> {
    scenario(async |hive| {
        let pool = pool_synced_by_hive(hive).await?;
        pool.until_true(SYNCED).await?;
        copy_cluster(hive, &pool.cluster, json!({})).await?;

        for omitted in omissions() {
            let copy = copy_for_beta(hive, &pool, omitted).await?;
            ensure_refused_and_deleted(&copy, "alpha-worker").await?;
        }
        assert_eq!(pool.cluster.remote.changes(), [""; 0]);

        // A copy does not block the deletion of the original either.
        let copy = copy_for_beta(hive, &pool, json!({"metadata": {"annotations": null}})).await?;
        copy.until_reason(SYNCED, CONFLICT).await?;
        let set = pool.set("a").get().await?;
        pool.remove().await?;
        pool.until_gone().await?;
        assert!(pool.sets().await?.iter().all(|left| left["metadata"]["uid"] != set["metadata"]["uid"]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn of_two_pools_that_are_first_seen_together_neither_writes_until_one_is_gone() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let pool = pool_synced_by_hive(hive).await?;
            copy_cluster(hive, &pool.cluster, json!({})).await?;
            let copy = copy_for_beta(hive, &pool, json!({})).await?;

            hive.controller.start().await?;

            pool.until_failed(SYNCED, "beta-worker").await?;
            ensure_refused_and_deleted(&copy, "alpha-worker").await?;
            pool.until_true(SYNCED).await?;
            assert_eq!(pool.cluster.remote.changes(), [""; 0]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_copied_v1alpha1_cluster_deployment_neither_resizes_nor_deletes_the_sets() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            let changes = pool.cluster.remote.changes();

            let beta = copy_cluster(hive, &pool.cluster, json!({"spec": {"compute": []}})).await?;
            let copy = beta.pool("worker").spec(json!({"replicas": 0})).create().await?;

            copy.until_failed(SYNCED, &format!("ClusterDeployment {}/alpha", hive.namespace)).await?;
            hive.reconcile_again(&[&copy]).await?;
            assert_eq!(pool.cluster.remote.changes(), changes);
            pool.edit(json!({"replicas": 3})).await?;
            pool.until_spread("a=1 b=1 c=1").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn of_two_v1alpha1_cluster_deployments_that_are_first_seen_together_neither_writes() -> Result<()> {
    on_v1alpha1()
        .stopped()
        .run(async |hive| {
            let pool = pool_synced_by_hive(hive).await?;
            let beta = copy_cluster(hive, &pool.cluster, json!({"spec": {"compute": []}})).await?;

            hive.controller.start().await?;

            pool.until_failed(SYNCED, "/beta describes the same sets").await?;
            hive.reconcile_again(&[&beta.deployment]).await?;
            assert_eq!(pool.cluster.remote.changes(), [""; 0]);
            beta.deployment.delete().await?;
            pool.edit(json!({"replicas": 3})).await?;
            pool.until_spread("a=3").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_kubeconfig_for_the_wrong_cluster_changes_none_of_that_clusters_sets() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let alpha = hive.cluster("alpha").create().await?;
        alpha.add_pools_set("of-hive", "worker", "b", json!({})).await?;
        let beta = hive.cluster("beta").create().await?;
        beta.set_kubeconfig(&alpha.remote.kubeconfig()).await?;

        let pool = beta.pool("worker").zones(&["a"]).metadata(json!({"finalizers": [FINALIZER]}));
        let pool = pool.create().await?;

        pool.until_failed(SYNCED, "belongs to the cluster alpha-x7k2p").await?;
        pool.remove().await?;
        match hive.generation {
            Generation::V1 => pool.until_gone().await?,
            Generation::V1alpha1 => hive.reconcile_again(&[&pool]).await?,
        }
        assert_eq!(alpha.remote.changes(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_manifest_that_is_reused_for_another_pool_gets_sets_of_its_own() -> Result<()> {
    scenario(async |hive| {
        let worker = hive.synced_pool("alpha").await?;
        worker.until_true(SYNCED).await?;
        let before = worker.sets().await?;
        let renamed = json!({"metadata": {"name": "alpha-infra"}, "spec": {"name": "infra"}, "status": null});

        let infra = copy(hive, &worker, renamed.clone()).await?;

        infra.until_true(SYNCED).await?;
        assert_eq!(worker.cluster.sets().await?.len(), 6);
        infra.delete().await?;
        infra.until_gone().await?;
        assert_eq!(worker.cluster.sets().await?, before);

        // A copy that was never synced is deleted without contacting the cluster.
        stop(hive).await?;
        let infra = copy(hive, &worker, renamed).await?;
        infra.delete().await?;
        worker.cluster.set_kubeconfig(&json!({})).await?;
        hive.controller.start().await?;
        infra.until_gone().await
    })
    .await
}

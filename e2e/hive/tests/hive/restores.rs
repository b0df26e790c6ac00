//! Restores as Velero makes them: no status, no UID and no owners.

use anyhow::Result;
use keelson_e2e_hive::{Hive, MACHINE_AUTOSCALER, Pool, scenario};
use keelson_harness::backup::Backup;
use keelson_harness::witness::stop;
use keelson_harness::{Handle, Kind};
use serde_json::{Value, json};

use crate::{SYNCED, node};

async fn autoscaled_pool(hive: &Hive) -> Result<Pool> {
    let draft = hive.cluster("alpha").create().await?.pool("worker").autoscaling(4, 7);
    let pool = draft.spec(json!({"labels": {"tier": "web"}})).create().await?;
    pool.until_true(SYNCED).await.map(|_| pool)
}

async fn ensure_nothing_left(pool: &Pool) -> Result<()> {
    assert_eq!(pool.cluster.sets().await?, []);
    assert_eq!(pool.cluster.remote.api.list(MACHINE_AUTOSCALER).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_restored_pool_adopts_its_sets_with_no_write_and_removes_labels_added_after_the_backup()
-> Result<()> {
    scenario(async |hive| {
        let pool = autoscaled_pool(hive).await?;
        let cluster = &pool.cluster;
        let backup = Backup::of(&[&cluster.deployment, &pool]).await?;
        let restore = async || {
            stop(hive).await?;
            backup.restore(&hive.api).await?;
            hive.controller.start().await?;
            cluster.set_condition("Unreachable", "False").await?;
            pool.until_true(SYNCED).await
        };
        let changes = cluster.remote.changes();

        restore().await?;
        assert_eq!(cluster.remote.changes(), changes);

        pool.edit(json!({"labels": {"later": "1"}})).await?;
        pool.until("has applied it", |pool| pool["status"]["ownedLabels"] == json!(["later", "tier"]))
            .await?;
        restore().await?;
        for set in pool.sets().await? {
            assert_eq!(node(&set)["metadata"]["labels"], json!({"tier": "web"}));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_that_is_deleted_right_after_a_restore_deletes_its_sets() -> Result<()> {
    scenario(async |hive| {
        let pool = autoscaled_pool(hive).await?;
        stop(hive).await?;
        Backup::of(&[&pool.cluster.deployment, &pool]).await?.restore(&hive.api).await?;

        // Hive has not yet said that the restored cluster is reachable.
        pool.remove().await?;
        hive.controller.start().await?;

        pool.until_gone().await?;
        ensure_nothing_left(&pool).await
    })
    .await
}

/// Restores the pool, its ClusterDeployment and their Secrets into another namespace, and points the
/// controller there.
async fn restore_elsewhere(hive: &Hive, pool: &Pool) -> Result<Handle> {
    stop(hive).await?;
    let elsewhere = &hive.hive_namespace;
    for listed in hive.api.list(Kind::SECRET).await? {
        // An item of a list has no kind.
        let secret = hive.api.object(Kind::SECRET, listed.name()).get().await?;
        elsewhere.create(secret.as_restored()).await?;
    }
    let deployment = pool.cluster.deployment.get().await?;
    elsewhere.create(deployment.as_restored()).await?.patch_status(deployment["status"].clone()).await?;
    let restored = elsewhere.create(pool.get().await?.as_restored()).await?;
    hive.controller.set_flag("--namespace", restored.get().await?.text("/metadata/namespace"));
    hive.controller.start().await.map(|()| restored)
}

#[tokio::test]
async fn a_pool_in_another_namespace_inherits_the_sets_once_its_original_is_gone() -> Result<()> {
    scenario(async |hive| {
        let pool = autoscaled_pool(hive).await?;
        let specs =
            async || anyhow::Ok(pool.sets().await?.iter().map(|set| set["spec"].clone()).collect::<Value>());
        let before = specs().await?;

        let restored = restore_elsewhere(hive, &pool).await?;

        let refused = restored.until_reason(SYNCED, "OwnershipConflict").await?.condition(SYNCED);
        assert!(refused.message.contains(&format!("{}/alpha-worker", hive.namespace)), "{refused:?}");
        pool.force_out().await?;
        let new_deployment =
            format!("{}/alpha", restored.until_true(SYNCED).await?.text("/metadata/namespace"));
        assert_eq!(
            pool.set("a").get().await?.annotation("keelson/cluster-deployment"),
            Some(&*new_deployment)
        );
        assert_eq!(specs().await?, before);

        restored.delete().await?;
        restored.until_gone().await?;
        ensure_nothing_left(&pool).await
    })
    .await
}

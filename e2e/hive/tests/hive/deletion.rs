//! A MachinePool's finalizer.

use anyhow::Result;
use keelson_e2e_hive::remote::Call;
use keelson_e2e_hive::{FINALIZER, MACHINE_AUTOSCALER, POOL_LABEL, Pool, Scenario, scenario};
use keelson_harness::Presence;
use keelson_harness::api_fault::{Outcome, calls};
use serde_json::json;

use crate::{GENERATED, SYNCED, on_no_platform, provider_patch};

async fn until_released(pool: &Pool) -> Result<()> {
    pool.until("has no finalizer", |pool| pool.finalizers().is_empty()).await.map(drop)
}

#[tokio::test]
async fn a_deletion_makes_no_aws_call_and_does_not_wait_for_machines_to_drain() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a", "b"]).autoscaling(2, 4).create().await?;
        pool.until_true(SYNCED).await?;
        pool.set("a").patch(json!({"metadata": {"finalizers": ["keelson.example/draining"]}})).await?;
        cluster.remote.cluster_autoscaler.get().await?;
        let (asked, written) = (hive.aws.calls(), cluster.remote.changes().len());
        cluster.set_cloud_secret(json!({})).await?;

        pool.remove().await?;

        pool.until_gone().await?;
        let deletes = ["machinesets", "machineautoscalers"]
            .map(|kind| ["a", "b"].map(|zone| format!("delete {kind} {}", pool.set(zone).name())));
        assert_eq!(cluster.remote.changes()[written..], deletes.concat());
        let has_uid_precondition = |call: &Call| call.body["preconditions"]["uid"].is_string();
        assert!(cluster.remote.writes()[written..].iter().all(has_uid_precondition));
        assert!(pool.set("a").get().await?.is_deleting());
        assert_eq!(cluster.remote.api.list(MACHINE_AUTOSCALER).await?, []);
        assert_eq!(hive.aws.calls(), asked);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_finalizer_stays_until_the_sets_can_be_deleted() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let cluster = &pool.cluster;
        let ensure_blocked = async |cause: &str| {
            pool.until(&format!("says {cause:?}"), |pool| pool.condition(SYNCED).message.contains(cause))
                .await?;
            assert_eq!(
                (pool.get().await?.finalizers(), &*pool.spread().await?),
                (vec![FINALIZER], "a=2 b=2 c=1")
            );
            anyhow::Ok(())
        };
        cluster.annotate("syncset-pause", Some("true")).await?;

        pool.remove().await?;

        ensure_blocked("syncset-pause").await?;
        cluster.deployment.patch(json!({"spec": {"powerState": "Hibernating"}})).await?;
        cluster.annotate("syncset-pause", None).await?;
        ensure_blocked("hibernating").await?;

        // Hive's `Unreachable` condition may be out of date, so a deletion tries the cluster anyway.
        cluster.remote.set_presence(Presence::Refusing).await?;
        cluster.set_condition("Unreachable", "True").await?;
        cluster.deployment.patch(json!({"spec": {"powerState": "Running"}})).await?;
        pool.until_reason(SYNCED, "RemoteUnavailable").await?;
        ensure_blocked("list the remote MachineSets").await?;

        let refusal = cluster.remote.inject(calls("delete", "machinesets").instead(Outcome::Status(500)));
        cluster.remote.set_presence(Presence::Up).await?;
        ensure_blocked("delete MachineSet").await?;
        pool.until_reason(SYNCED, "MachineSetSyncFailed").await?;

        refusal.clear();
        pool.until_gone().await?;
        assert_eq!(cluster.sets().await?, []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_terminating_deleted_or_fake_cluster_releases_its_pools_and_gets_no_write() -> Result<()> {
    scenario(async |hive| {
        let (going, gone, fake) =
            tokio::try_join!(hive.synced_pool("going"), hive.synced_pool("gone"), hive.synced_pool("fake"))?;
        let deprovisioning = json!({"metadata": {"finalizers": ["hive.openshift.io/deprovision"]}});
        going.cluster.deployment.patch(deprovisioning).await?;
        fake.cluster.annotate("fake-cluster", Some("true")).await?;
        hive.reconcile_again(&[&fake]).await?;

        going.cluster.deployment.delete().await?;
        gone.cluster.deployment.delete().await?;
        fake.remove().await?;

        until_released(&going).await?;
        until_released(&gone).await?;
        fake.until_gone().await?;
        for pool in [going, gone, fake] {
            assert_eq!(pool.cluster.remote.writes().len(), 3);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn sets_are_detached_by_pausing_unlabelling_deleting_and_unpausing() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let cluster = &pool.cluster;

        cluster.annotate("syncset-pause", Some("true")).await?;
        for zone in ["a", "b"] {
            pool.set(zone).patch(json!({"metadata": {"labels": {POOL_LABEL: null}}})).await?;
        }
        pool.remove().await?;
        cluster.annotate("syncset-pause", None).await?;

        pool.until_gone().await?;
        let left: Vec<_> = cluster.sets().await?.iter().map(|set| set.name().to_owned()).collect();
        assert_eq!(left, ["a", "b"].map(|zone| cluster.set_name("worker", zone)));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_on_an_unsupported_platform_is_not_synced_but_its_deletion_is_finished() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").with(on_no_platform()).create().await?;
        let draft = |name| cluster.pool(name).spec(json!({"platform": {"aws": null, "gcp": {"type": "n2"}}}));
        let gcp = provider_patch(&json!({"kind": "GCPMachineProviderSpec", "placement": null}));
        cluster.add_pools_set("of-hive", "old", "a", gcp).await?;

        let new = draft("new").create().await?;
        let old = draft("old").metadata(json!({"finalizers": [FINALIZER]})).create().await?;

        for (pool, finalizers) in [(&new, 0), (&old, 1)] {
            let pool = pool.until_reason("UnsupportedConfiguration", "UnsupportedPlatform").await?;
            assert!(pool.is("UnsupportedConfiguration") && pool.finalizers().len() == finalizers, "{pool:?}");
        }
        assert_eq!(cluster.remote.calls().len(), 0);

        old.remove().await?;

        old.until_gone().await?;
        assert_eq!(cluster.remote.changes(), ["delete machinesets of-hive"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deleting_a_pool_that_was_renamed_to_another_pools_name_deletes_only_its_own_sets() -> Result<()> {
    scenario(async |hive| {
        let worker = hive.synced_pool("alpha").await?;
        let thief = worker.cluster.pool("thief").zones(&["a"]).synced("a=5").await?;
        let before = worker.sets().await?;
        thief.edit(json!({"name": "worker", "clusterDeploymentRef": {"name": "mistyped"}})).await?;
        thief.until_failed(GENERATED, "must be named").await?;

        thief.remove().await?;

        thief.until_gone().await?;
        assert_eq!(worker.cluster.sets().await?, before);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_conflict_is_retried_within_the_retry_interval_however_long_the_backoff() -> Result<()> {
    (Scenario::default().flag("--error-backoff-min", "1h").flag("--error-backoff-max", "1h"))
        .flag("--watch-remotes", "false")
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let pool = cluster.pool("worker").create().await?;
            pool.until_true(SYNCED).await?;
            let conflict = calls("delete", "machinesets").times(2).instead(Outcome::Status(409));
            let conflict = cluster.remote.inject(conflict);

            pool.delete().await?;

            pool.until_gone().await?;
            assert_eq!((conflict.hits(), cluster.sets().await?), (2, vec![]));
            Ok(())
        })
        .await
}

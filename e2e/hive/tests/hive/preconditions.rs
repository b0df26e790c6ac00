//! States of a ClusterDeployment in which its pools are left alone.

use anyhow::Result;
use keelson_e2e_hive::{Hive, on_v1alpha1, scenario};
use keelson_harness::Object;
use serde_json::{Value, json};

use crate::{APPLIED, SYNCED, on_no_platform};

const LOG_FIELDS: &str = "hive.openshift.io/additional-log-fields";

fn annotated(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("hive.openshift.io/{name}"): value}}})
}

fn unreachable(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Unreachable", "status": status}]}})
}

/// Creates a cluster and a pool for each state, checks that nothing is called, and returns the pools after
/// they have been reconciled.
async fn ensure_left_alone(hive: &Hive, states: impl Iterator<Item = Value>) -> Result<Vec<Object>> {
    let mut pools = Vec::new();
    for (index, state) in states.enumerate() {
        let cluster = hive.cluster(&format!("held-{index}")).subnets_in(&[]).with(state).create().await?;
        pools.push(cluster.pool("worker").create().await?);
    }
    hive.reconcile_again(&pools.iter().map(|pool| &**pool).collect::<Vec<_>>()).await?;
    let mut objects = Vec::new();
    for pool in &pools {
        assert_eq!(pool.cluster.remote.calls().len(), 0, "{}", pool.name());
        objects.push(pool.get().await?);
    }
    assert_eq!(hive.aws.calls(), []);
    Ok(objects)
}

async fn ensure_synced(hive: &Hive, states: impl IntoIterator<Item = Value>) -> Result<()> {
    for (index, state) in states.into_iter().enumerate() {
        let cluster = hive.cluster(&format!("open-{index}")).with(state).create().await?;
        cluster.pool("worker").synced("a=2 b=2 c=1").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_machine_pool_says_what_it_waits_for_and_makes_no_call() -> Result<()> {
    scenario(async |hive| {
        let cases = [
            (annotated("syncset-pause", "T"), "syncset-pause"),
            (annotated("reconcile-pause", "1"), "reconcile-pause"),
            (annotated("relocate", ""), "relocate"),
            (json!({"spec": {"installed": false}}), "installed"),
            (json!({"spec": {"clusterMetadata": null}}), "installed"),
            (annotated("fake-cluster", "true"), "fake"),
            (json!({"spec": {"powerState": "Hibernating"}}), "hibernating"),
            (unreachable("True"), "reachable"),
            (unreachable("Unknown"), "reachable"),
            (json!({"status": {"conditions": []}}), "reachable"),
        ];

        let pools = ensure_left_alone(hive, cases.iter().map(|(state, _)| state.clone())).await?;

        for (pool, (_, cause)) in pools.iter().zip(cases) {
            let synced = pool.condition(SYNCED);
            assert!(synced.status == "Unknown" && synced.message.contains(cause), "{pool:?}");
            assert_eq!(pool.items("/status/conditions").count(), 7);
            assert!(pool.condition(APPLIED).message.contains(cause), "{pool:?}");
            assert_eq!(pool.finalizers(), [""; 0], "{pool:?}");
        }
        ensure_synced(hive, [annotated("syncset-pause", "yes"), annotated("reconcile-pause", "false")]).await
    })
    .await
}

#[tokio::test]
async fn a_v1alpha1_cluster_has_its_own_preconditions() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let going = json!({"metadata": {"finalizers": ["hive.openshift.io/deprovision"]}});
            let going = hive.cluster("going").with(going).create().await?;
            going.deployment.delete().await?;
            going.pool("worker").create().await?;
            let states = [
                annotated("syncset-pause", "true"),
                unreachable("True"),
                json!({"spec": {"installed": false}, "status": {"installed": true}}),
                json!({"status": {"infraID": ""}}),
                on_no_platform(),
            ];

            ensure_left_alone(hive, states.into_iter()).await?;

            hive.reconcile_again(&[&going.deployment]).await?;
            assert_eq!(going.remote.changes(), [""; 0]);
            let on_no_platform = hive.api.object(hive.generation.cluster_deployment(), "held-4");
            on_no_platform
                .until_event("warns", |event| event.is_warning && event.reason == "UnsupportedPlatform")
                .await?;
            ensure_synced(hive, [annotated("syncset-pause", "True"), unreachable("Unknown")]).await
        })
        .await
}

#[tokio::test]
async fn a_pool_may_come_before_its_cluster_and_follows_it_from_then_on() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").with(json!({"spec": {"installed": false}})).create().await?;
        let manifest = cluster.deployment.get().await?;
        cluster.deployment.delete().await?;
        let pool = cluster.pool("worker").create().await?;
        pool.until("misses its cluster", |pool| pool.condition(SYNCED).message.contains("does not exist"))
            .await?;

        let metadata = json!({"name": "alpha", "annotations": {LOG_FIELDS: r#"{"team":"x"}"#}});
        let (api_version, kind) = (&manifest["apiVersion"], &manifest["kind"]);
        let again =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": manifest["spec"]});
        hive.api.create(again).await?.patch(json!({"spec": {"installed": true}})).await?;
        cluster.set_condition("Unreachable", "False").await?;

        let synced = pool.until_true(SYNCED).await?;
        assert_eq!(synced.annotation(LOG_FIELDS), Some(r#"{"team":"x"}"#));

        cluster.set_condition("Unreachable", "True").await?;
        cluster.annotate("additional-log-fields", None).await?;
        pool.until("has no log fields", |pool| pool.annotation(LOG_FIELDS).is_none()).await?;
        pool.edit(json!({"replicas": 3})).await?;
        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(
            pool.get().await?["status"]["machineSets"],
            synced["status"]["machineSets"],
            "an unreachable cluster's pool keeps its counts"
        );

        cluster.set_condition("Unreachable", "False").await?;
        pool.until_spread("a=1 b=1 c=1").await.map(drop)
    })
    .await
}

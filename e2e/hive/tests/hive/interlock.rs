//! Nothing is written while Hive's own controller may be running, or while Hive is in maintenance mode.
//!
//! A hub has only one HiveConfig, so a scenario that creates it needs a private hub.

use anyhow::Result;
use keelson_e2e_hive::{FINALIZER, HIVE_CONFIG, Hive, Pool, Scenario, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::inspection::doctor;
use keelson_harness::{Api, ApiProxy, Handle, eventually};
use serde_json::{Value, json};

use crate::SYNCED;

const STATEFUL_SET: &str = "hive-machinepool";

fn on_own_hub() -> Scenario {
    Scenario::default().private(|_| {})
}

fn scaled_to(replicas: i64) -> Value {
    json!({"controllers": [{"name": "machinepool", "config": {"replicas": replicas}}]})
}

async fn add_config(hive: &Hive, spec: Value) -> Result<Handle> {
    let (api_version, kind) = (HIVE_CONFIG.api_version, HIVE_CONFIG.kind);
    let manifest =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "hive"}, "spec": spec});
    hive.api.cluster_scope().create(manifest).await
}

fn pod(disabled: &str) -> Value {
    let arguments = ["--disabled-controllers", disabled];
    json!({"containers": [{"name": "manager", "image": "registry.example/hive", "args": arguments}]})
}

async fn add_workload(api: &Api, kind: &str, name: &str, replicas: i64) -> Result<Handle> {
    let labels = json!({"control-plane": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("clustersync")});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    api.create(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})).await
}

/// Fails unless the pool is skipped for this cause. The pool must never have been synced.
async fn ensure_blocked(hive: &Hive, pool: &Pool, cause: &str) -> Result<()> {
    hive.reconcile_again(&[pool]).await?;
    assert_eq!(pool.cluster.remote.changes(), [""; 0]);
    assert_eq!(hive.controller.api_writes()?.iter().find(|call| call.resource != "events"), None);
    let log = hive.controller.logs()?;
    let last_ending = log.lines().rfind(|line| line.contains("the pass ended")).unwrap_or_default();
    assert!(last_ending.contains(cause), "{last_ending}");
    Ok(())
}

#[tokio::test]
async fn without_a_hive_config_nothing_is_written_while_hives_stateful_set_exists() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            add_workload(&hive.hive_namespace, "StatefulSet", "hive-clustersync", 1).await?;
            let hives_controller = add_workload(&hive.hive_namespace, "StatefulSet", STATEFUL_SET, 1).await?;
            let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;

            hive.controller.start().await?;

            let why =
                pool.until_event("says why", |event| event.is_warning && event.reason == "HiveIsActive");
            assert!(why.await?.note.contains(STATEFUL_SET));
            ensure_blocked(hive, &pool, "wants or has replicas").await?;
            assert_eq!(hive.controller.run(&["plan", "-o", "json"]).await?.json()?["summary"]["changes"], 3);
            let findings = doctor(hive).await?.findings();
            assert!(
                matches!(&findings[..], [only] if only.starts_with("go-controller: StatefulSet")),
                "{findings:?}"
            );

            hives_controller.patch(json!({"spec": {"replicas": 0}})).await?;
            ensure_blocked(hive, &pool, "without a HiveConfig").await?;

            hives_controller.delete().await?;
            pool.until_spread("a=2 b=2 c=1").await?;

            // Hive's controller starts again, so deletions are left to it as well.
            let hives_controller = add_workload(&hive.hive_namespace, "StatefulSet", STATEFUL_SET, 1).await?;
            hive.reconcile_again(&[&pool]).await?;
            pool.remove().await?;
            hive.reconcile_again(&[&pool]).await?;
            assert_eq!(pool.spread().await?, "a=2 b=2 c=1");

            hives_controller.delete().await?;
            pool.until_spread("").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn hive_must_be_switched_off_and_have_stopped_in_whichever_namespace_it_runs() -> Result<()> {
    on_own_hub()
        .run(async |hive| {
            let elsewhere = hive.api.within("default");
            let config = add_config(hive, json!({"targetNamespace": "default"})).await?;
            let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;

            // A missing StatefulSet proves nothing, because Hive's operator sometimes recreates it.
            ensure_blocked(hive, &pool, "does not switch").await?;
            assert_eq!(doctor(hive).await?.findings(), ["go-controller: HiveConfig hive"]);

            let controllers = add_workload(&elsewhere, "Deployment", "hive-controllers", 1).await?;
            let template = json!({"spec": pod("machinepool,clustersync,machinepool")});
            controllers.patch(json!({"spec": {"template": template}})).await?;
            config.patch(json!({"spec": {"disabledControllers": ["machinepool"]}})).await?;
            ensure_blocked(hive, &pool, "does not switch").await?;

            let hives_controller = add_workload(&elsewhere, "StatefulSet", STATEFUL_SET, 0).await?;
            ensure_blocked(hive, &pool, "does not switch").await?;

            hives_controller.patch_status(json!({"replicas": 1})).await?;
            config.patch(json!({"spec": {"controllersConfig": scaled_to(0)}})).await?;
            ensure_blocked(hive, &pool, "StatefulSet default/hive-machinepool").await?;

            hives_controller.patch_status(json!({"replicas": 0})).await?;
            pool.until_spread("a=2 b=2 c=1").await?;
            assert_eq!(doctor(hive).await?.findings(), [""; 0]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_hive_without_the_stateful_set_must_have_rolled_out_the_disabled_controller() -> Result<()> {
    on_own_hub()
        .run(async |hive| {
            let controllers =
                add_workload(&hive.api.within("default"), "Deployment", "hive-controllers", 1).await?;
            let report = async |generation, pods| {
                let status =
                    json!({"observedGeneration": generation, "replicas": pods, "updatedReplicas": 1});
                controllers.patch_status(status).await
            };
            report(1, 1).await?;
            let config =
                add_config(hive, json!({"targetNamespace": "default", "controllersConfig": scaled_to(0)}))
                    .await?;
            let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;
            ensure_blocked(hive, &pool, "does not switch").await?;

            config.patch(json!({"spec": {"disabledControllers": ["remotemachineset"]}})).await?;
            ensure_blocked(hive, &pool, "Deployment default/hive-controllers").await?;

            controllers
                .patch(json!({"spec": {"template": {"spec": pod("remotemachineset,clustersync")}}}))
                .await?;
            ensure_blocked(hive, &pool, "Deployment default/hive-controllers").await?;
            report(2, 2).await?;
            ensure_blocked(hive, &pool, "Deployment default/hive-controllers").await?;

            report(2, 1).await?;
            pool.until_spread("a=2 b=2 c=1").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn in_maintenance_nothing_is_written_even_before_the_cache_has_seen_it() -> Result<()> {
    on_own_hub()
        .flag("--remote-timeout", "1h")
        .run(async |hive| {
            let proxy = ApiProxy::interpose(hive).await?;
            let config = add_config(hive, json!({"controllersConfig": scaled_to(0)})).await?;
            let (deleted, orphaned) = (hive.synced_pool("alpha").await?, hive.synced_pool("beta").await?);
            hive.reconcile_again(&[&deleted, &orphaned]).await?;
            let events = async || Ok(deleted.events().await?.len() + orphaned.events().await?.len());
            eventually("each create has its event", events, |count| *count == 6).await?;
            proxy.freeze_watches_of("hiveconfigs");
            let list = deleted.cluster.remote.inject(calls("list", "machineautoscalers").hold_reply());
            deleted.remove().await?;
            list.wait_for_hits(1).await?;
            let written = hive.controller.api_writes()?.len();

            config.patch(json!({"spec": {"maintenanceMode": true}})).await?;
            list.clear();
            orphaned.cluster.deployment.delete().await?;
            let new = deleted.cluster.pool("new").create().await?;

            hive.reconcile_again(&[&deleted, &orphaned, &new]).await?;
            assert_eq!(deleted.cluster.sets().await?.len(), 3);
            assert_eq!(orphaned.get().await?.finalizers(), [FINALIZER]);
            assert_eq!(hive.controller.api_writes()?[written..], []);

            proxy.thaw_watches();
            config.patch(json!({"spec": {"maintenanceMode": false}})).await?;
            deleted.until_gone().await?;
            new.until_true(SYNCED).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn nothing_is_written_while_the_hive_config_cannot_be_read() -> Result<()> {
    scenario(async |hive| {
        let proxy = ApiProxy::interpose(hive).await?;
        let refusal = proxy.inject(calls("get", "hiveconfigs").instead(Outcome::Status(403)));

        let pool = hive.cluster("alpha").create().await?.pool("worker").create().await?;

        ensure_blocked(hive, &pool, "read HiveConfig hive").await?;
        refusal.clear();
        pool.until_true(SYNCED).await.map(drop)
    })
    .await
}

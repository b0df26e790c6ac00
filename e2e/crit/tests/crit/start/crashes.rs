//! A first start that is interrupted ends with as many Machines as were asked for, and nothing else.

use anyhow::Result;
use keelson_e2e_crit::{Crit, NEXT_VERSION, Plane, Scenario, scenario};
use keelson_harness::api_fault::{Calls, Outcome, calls, nth_create};
use keelson_harness::witness::until_passes;
use keelson_harness::{ApiProxy, eventually};
use serde_json::{Value, json};

use super::{cluster_with_credentials, count_objects, ensure_order, until_all_created};

/// The nine create calls that three Machines need, each with a name to use for its Cluster.
fn creates() -> impl Iterator<Item = (String, Calls)> {
    let resources = ["rackmachines", "critconfigs", "machines"];
    (1..=3).flat_map(move |n| resources.map(|resource| (format!("{resource}-{n}"), nth_create(resource, n))))
}

/// Orphans are never deleted in this set-up, so a scenario would notice them.
fn without_orphan_scans() -> Scenario {
    Scenario::default().flag("--orphan-age", "1h").flag("--health-poll-interval", "1h").stopped()
}

async fn assert_complete(crit: &Crit, plane: &Plane) -> Result<()> {
    until_all_created(plane).await?;
    assert_eq!(count_objects(crit, &plane.cluster).await?, [3; 3], "{}", plane.name());
    for machine in plane.machines().await? {
        crit.infra_of(&machine).get().await?;
        crit.config_of(&machine).get().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_restart_after_any_create_completes_the_machines() -> Result<()> {
    without_orphan_scans()
        .run(async |crit| {
            crit.hosts.hold_boots();
            let proxy = ApiProxy::interpose(crit).await?;
            crit.controller.start().await?;
            for (name, create) in creates() {
                let held = proxy.inject(create.hold_reply());
                let plane = crit.plane(&cluster_with_credentials(crit, &name).await?).create().await?;
                held.wait_for_hits(1).await?;

                crit.controller.kill().await?;
                assert_eq!(plane.get().await?.finalizers(), ["crit.controlplane.cluster.x-k8s.io"]);
                held.clear();
                crit.controller.start().await?;

                assert_complete(crit, &plane).await?;
                plane.cluster.set_paused(true).await?;
            }
            ensure_order(crit, &"+++".repeat(9)).await
        })
        .await
}

#[tokio::test]
async fn a_cut_reply_to_any_create_makes_nothing_twice() -> Result<()> {
    without_orphan_scans()
        .run(async |crit| {
            crit.hosts.hold_boots();
            let proxy = ApiProxy::interpose(crit).await?;
            crit.controller.start().await?;
            for (name, create) in creates() {
                let cut = proxy.inject(create.after_work(Outcome::Cut));

                let plane = crit.plane(&cluster_with_credentials(crit, &name).await?).create().await?;

                assert_complete(crit, &plane).await?;
                assert_eq!(cut.hits(), 1, "{name}");
            }
            ensure_order(crit, &"+++".repeat(9)).await
        })
        .await
}

#[tokio::test]
async fn frozen_watches_make_no_more_machines() -> Result<()> {
    scenario(async |crit| {
        let proxy = ApiProxy::interpose(crit).await?;
        let first = proxy.inject(nth_create("rackmachines", 1).hold_reply());
        let plane = crit.plane(&cluster_with_credentials(crit, "alpha").await?).create().await?;
        first.wait_for_hits(1).await?;

        proxy.freeze_watches();
        first.clear();

        assert_complete(crit, &plane).await?;
        until_passes(crit, &[&plane], 3).await?;
        crit.controller.kill().await?;
        proxy.thaw_watches();
        crit.controller.start().await?;
        plane.until_converged().await?;
        assert_eq!(count_objects(crit, &plane.cluster).await?, [3; 3]);
        ensure_order(crit, "+++").await
    })
    .await
}

#[tokio::test]
async fn a_refused_machine_is_reported_and_its_parts_are_deleted_after_the_spec_changes() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        let proxy = ApiProxy::interpose(crit).await?;
        let refusal = proxy.inject(calls("create", "machines").skip(1).instead(Outcome::Status(500)));
        let plane = crit.plane(&cluster_with_credentials(crit, "alpha").await?).create().await?;

        refusal.wait_for_hits(3).await?;

        plane
            .until_event("warns", |event| event.is_warning && event.reason == "FailedInitialization")
            .await?;
        assert_eq!(count_objects(crit, &plane.cluster).await?, [2, 2, 1]);

        plane.set_version(NEXT_VERSION).await?;
        plane.until_machines("the first has gone", <[_]>::is_empty).await?;
        refusal.clear();

        until_all_created(&plane).await?;
        let count = async || count_objects(crit, &plane.cluster).await;
        eventually("only the Machines' own parts are left", count, |counts| *counts == [3; 3]).await?;
        assert_complete(crit, &plane).await?;
        ensure_order(crit, "+-x+++").await
    })
    .await
}

#[tokio::test]
async fn a_machine_that_the_cache_has_not_seen_still_counts() -> Result<()> {
    scenario(async |crit| {
        let proxy = ApiProxy::interpose(crit).await?;
        let cluster = cluster_with_credentials(crit, "alpha").await?;
        let plane = crit.plane(&cluster).external_etcd().replicas(1).create().await?;
        plane.until_converged().await?;
        crit.hosts.hold_boots();
        proxy.freeze_watches_of("machines");
        crit.add_machine_as_go_did(&plane, None).await?;

        plane.patch(json!({"spec": {"replicas": 2}})).await?;

        plane.until("counts both", |plane| plane["status"]["replicas"] == 2).await?;
        until_passes(crit, &[&plane], 3).await?;
        ensure_order(crit, "++").await
    })
    .await
}

#[tokio::test]
async fn polling_a_converged_plane_lists_nothing() -> Result<()> {
    (Scenario::default().flag("--orphan-age", "1h"))
        .run(async |crit| {
            let plane =
                crit.plane(&cluster_with_credentials(crit, "alpha").await?).replicas(1).create().await?;
            plane.until_converged().await?;
            let lists = |resource: &str| {
                let mut calls = crit.controller.api_calls()?;
                calls.retain(|call| {
                    call.verb == "list" && call.resource == resource && call.uri.contains("labelSelector")
                });
                anyhow::Ok(calls.len())
            };
            until_passes(crit, &[&plane], 2).await?;
            let when_converged = lists("machines")?;

            until_passes(crit, &[&plane], 3).await?;

            assert_eq!(
                [lists("machines")?, lists("critconfigs")?, lists("rackmachines")?],
                [when_converged, 1, 1]
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_interrupted_create_leaves_the_same_ledger_as_any_other() -> Result<()> {
    without_orphan_scans()
        .run(async |crit| {
            crit.hosts.hold_boots();
            let proxy = ApiProxy::interpose(crit).await?;
            crit.controller.start().await?;
            let faults = [
                ("refused", nth_create("machines", 1).instead(Outcome::Status(500))),
                ("cut", nth_create("machines", 1).after_work(Outcome::Cut)),
            ];
            for (name, fault) in faults {
                proxy.inject(fault);

                let cluster = cluster_with_credentials(crit, name).await?;
                let plane = crit.plane(&cluster).external_etcd().replicas(1).create().await?;

                let started = until_all_created(&plane).await?;
                let ledger: Value =
                    serde_json::from_str(started.annotation("keelson/ledger").unwrap_or_default())?;
                let fields = json!([ledger["serial"], ledger["departedAt"], ledger["unfinished"]]);
                assert_eq!(fields, json!([1, null, null]), "{name}");
            }
            Ok(())
        })
        .await
}

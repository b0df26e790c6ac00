//! What proves that a device is gone, and what may block a deletion.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_packet::metal::{Calls, Failure, HELD, Operation, Outcome, Settings};
use keelson_e2e_packet::{Scenario, scenario};
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;
use serde_json::json;

use super::{FINALIZER, INTENT, annotated, another_pass, creating, provider_id, running, seed, until_error};

fn denied() -> Outcome {
    Outcome::api_error(403, "You are not authorized to view this device")
}

#[tokio::test]
async fn by_default_an_unlisted_device_is_waited_for_five_minutes() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        stop(packet).await?;
        let machine = packet.machine(&cluster, "worker").create().await?;
        packet.controller.unset_flag("--create-settle-time");

        // A plan compares the intent's stored time with the clock, so the test does not have to wait.
        for (minutes, creates) in [(2, 0), (5, 1)] {
            let sent = Timestamp::now() - Duration::from_mins(minutes);
            machine.infra.patch(annotated(INTENT, sent.to_string())).await?;
            assert_eq!(plan(packet).await?.len(), creates, "after {minutes} minutes");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_duplicate_that_is_listed_only_during_the_deletion_is_destroyed_too() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.lag_lists(HELD);
        packet.metal.inject(creating("worker").times(1).after_work(Outcome::Cut));
        let machine = packet.machine(&cluster, "worker").create().await?;
        machine.infra.until_true("Ready").await?;
        assert_eq!(packet.devices().len(), 2);

        let delete = packet.metal.inject(Calls::to(Operation::DeleteDevice).hold_reply());
        machine.infra.delete().await?;
        delete.wait_for_hits(1).await?;
        packet.metal.release_lists();
        delete.clear();

        machine.infra.until_gone().await?;
        assert_eq!(packet.devices().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_empty_search_neither_duplicates_nor_leaks_a_recorded_device() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.lag_lists(HELD);
        let (machine, device) = running(packet, &cluster, "worker").await?;
        let cleared = json!({"spec": {"providerID": null}});

        machine.infra.patch(cleared.clone()).await?;
        let named = machine.infra.until("names a device", |it| !it.text("/spec/providerID").is_empty());
        assert_eq!(named.await?.text("/spec/providerID"), provider_id(&device.id));

        stop(packet).await?;
        machine.infra.patch(cleared).await?;
        machine.infra.delete().await?;
        packet.controller.start().await?;
        machine.infra.until_gone().await?;
        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 1));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_deleted_device_that_answers_403_while_it_is_wiped_does_not_block_the_deletion() -> Result<()> {
    (Scenario::default().settings(Settings { deprovisioning: HELD, ..Settings::default() }))
        .run(async |packet| {
            let (machine, _) = running(packet, &packet.ready_cluster("alpha").await?, "worker").await?;
            let delete = packet.metal.inject(Calls::to(Operation::DeleteDevice).after_work(Outcome::Hang));
            machine.infra.delete().await?;
            delete.wait_for_hits(1).await?;

            let reads = packet.metal.inject(Calls::to(Operation::GetDevice).instead(denied()));
            delete.clear();

            machine.infra.until_gone().await?;
            assert!(reads.hits() > 0);
            assert_eq!(packet.devices()[0].state, "deprovisioning");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_403_is_checked_against_the_project_even_without_a_record_or_an_owner() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        stop(packet).await?;
        let id = packet.metal.add_device(&packet.project, seed(packet, "capp", "worker"))?;
        packet.metal.fail_provisioning(&id, Failure::Forbidden)?;
        let restored = json!({"metadata": {"finalizers": [FINALIZER], "ownerReferences": []}});
        let draft = packet.machine(&cluster, "worker").spec(json!({"providerID": provider_id(&id)}));
        let machine = draft.infra(restored).create().await?;
        cluster.core.delete().await?;

        packet.controller.start().await?;
        machine.delete().await
    })
    .await
}

#[tokio::test]
async fn deletion_ignores_the_project_of_a_packet_cluster_that_was_replaced() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (machine, _) = running(packet, &cluster, "worker").await?;
        stop(packet).await?;
        let anothers = packet.metal.add_project();
        packet.metal.inject(Calls::all().containing(&anothers).instead(denied()));
        let mut replacement = cluster.infra.get().await?.as_restored();
        replacement["spec"]["projectID"] = json!(anothers);
        cluster.infra.force_out().await?;
        packet.api.create(replacement).await?;
        packet.controller.start().await?;

        machine.delete().await?;

        assert_eq!(packet.devices().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn without_api_access_only_a_machine_that_never_requested_a_device_can_be_deleted() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        stop(packet).await?;
        let key = packet.metal.rotate_api_key();
        let guarded = json!({"metadata": {"finalizers": [FINALIZER]}});
        let by_go = packet.machine(&cluster, "by-go").infra(guarded).create().await?;
        let started = json!({
            "type": "InstanceReady", "status": "False", "severity": "Info", "reason": "InstanceProvisionStarted",
            "lastTransitionTime": "2024-07-18T00:00:00Z",
        });
        by_go.infra.patch_status(json!({"conditions": [started]})).await?;
        packet.metal.add_device(&packet.project, seed(packet, "capp", "by-go"))?;
        let silent = packet.machine(&cluster, "silent").create().await?;
        packet.controller.start().await?;
        until_error(&silent, "401").await?;
        until_error(&by_go, "401").await?;

        silent.delete().await?;
        by_go.infra.delete().await?;
        another_pass(&by_go).await?;
        assert_eq!(another_pass(&by_go).await?.finalizers(), [FINALIZER]);

        // A single empty search does not remove the finalizer either.
        let none = Outcome::Body(json!({"devices": []}));
        packet.metal.inject(Calls::to(Operation::ListDevices).times(2).instead(none));
        packet.controller.set_env("PACKET_API_KEY", &key).restart().await?;
        by_go.infra.until_gone().await?;
        assert_eq!(packet.devices().len(), 0);
        Ok(())
    })
    .await
}

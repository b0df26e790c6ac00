//! Gardener's contract: when an operation runs, and in which order its status is written.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{FindFirewalls, FindNetworks};
use keelson_e2e_metal::metal_stack::catalog::{LARGER_SIZE, NEXT_IMAGE};
use keelson_e2e_metal::metal_stack::{Calls, Outcome};
use keelson_e2e_metal::{FINALIZER, OPERATION, Scenario, VersionWatch, is_ready, operation, scenario};
use keelson_harness::api_fault::calls;
use keelson_harness::{ApiProxy, merge, witness};
use serde_json::json;

use crate::{NO_CODE, in_both_modes, until_next_pass};

#[tokio::test]
async fn processing_is_written_before_the_annotation_is_removed_and_foreign_status_fields_are_kept()
-> Result<()> {
    in_both_modes(async |gardener| {
        let time = "2026-01-01T00:00:00Z";
        let theirs = json!({
            "state": {"worker": 1},
            "resources": [{"name": "a", "resourceRef": {"apiVersion": "v1", "kind": "Secret", "name": "a"}}],
            "conditions": [{
                "type": "Healthy", "status": "True", "reason": "Checked", "message": "by another",
                "lastTransitionTime": time, "lastUpdateTime": time,
            }],
        });
        let shoot = gardener.shoot().asking_for("wait-for-state").status(theirs.clone()).create().await?;
        let mut watch = shoot.watch_versions().await?;

        for type_ in ["Create", "Reconcile"] {
            shoot.ask_for("reconcile").await?;

            let outline = VersionWatch::outline(&watch.until("is ready", is_ready).await?);
            let expected = ["Processing [reconcile]", "Processing", "Succeeded"].map(|end| format!("{type_} {end}"));
            assert_eq!(outline[1..], expected);
        }

        let mut status = shoot.get().await?["status"].clone();
        merge(&mut status, json!({"state": {"keelson": null}}));
        assert_eq!(json!({"state": status["state"], "resources": status["resources"], "conditions": status["conditions"]}), theirs);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_object_of_another_type_or_class_or_that_waits_for_its_state_gets_no_write() -> Result<()> {
    scenario(async |gardener| {
        let named = |name: &str| gardener.shoot().infra(json!({"metadata": {"name": name}}));
        let of_seed = gardener.shoot().infra(json!({"spec": {"class": "seed"}})).create().await?;
        let on_aws = named("aws").infra(json!({"spec": {"type": "aws"}})).create().await?;
        let waiting = named("waiting").asking_for("wait-for-state").create().await?;

        witness::nudge(gardener, &[&of_seed, &on_aws, &waiting]).await?;

        assert_eq!(gardener.controller.api_writes()?, []);
        assert!(gardener.metal.requests().is_empty());
        gardener.controller.set_flag("--extension-classes", "shoot,seed").restart().await?;
        of_seed.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn nothing_happens_not_even_a_deletion_until_a_failed_shoot_is_retried() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let set_state =
            async |state| shoot.change_shoot(json!({"status": {"lastOperation": {"state": state}}})).await;
        set_state("Failed").await?;
        let calls = gardener.metal.requests().len();

        shoot.ask_for("reconcile").await?;
        until_next_pass(gardener, &shoot).await?;
        shoot.delete().await?;
        until_next_pass(gardener, &shoot).await?;

        assert_eq!(shoot.get().await?.annotation(OPERATION), Some("reconcile"));
        assert_eq!(gardener.metal.requests().len(), calls);
        set_state("Processing").await?;
        shoot.until_gone().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn a_failure_is_retried_under_its_operation_and_written_once() -> Result<()> {
    in_both_modes(async |gardener| {
        let outage =
            gardener.metal.inject(Calls::to(FindNetworks).instead(Outcome::Error(500, "no database")));
        let shoot = gardener.shoot().create().await?;

        let description = shoot.until_error("no database", NO_CODE).await?;

        assert!(description.starts_with("Error reconciling infrastructure: "), "{description}");
        let failed = shoot.get().await?;
        assert_eq!((operation(&failed).as_str(), failed.finalizers()), ("Create Error", vec![FINALIZER]));
        gardener.until_more(FindNetworks, 3).await?;
        assert_eq!(shoot.get().await?, failed);
        outage.clear();
        assert_eq!(operation(&shoot.until_ready().await?), "Create Succeeded");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_request_that_arrives_during_a_pass_causes_another() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let slow = gardener.metal.inject(Calls::to(FindFirewalls).times(1).hold_reply());
        shoot.ask_for("reconcile").await?;
        slow.wait_for_hits(1).await?;

        shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;
        slow.clear();

        shoot.until_ready().await?;
        assert_eq!(gardener.firewall()?.size, LARGER_SIZE);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_crash_just_after_the_annotation_is_removed_does_not_lose_the_request() -> Result<()> {
    scenario(async |gardener| {
        let proxy = ApiProxy::interpose(gardener).await?;
        let shoot = gardener.shoot().ready().await?;
        let trap = proxy.inject(calls("patch", "infrastructures").times(1).hold_reply());
        shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
        trap.wait_for_hits(1).await?;
        assert_eq!(shoot.get().await?.annotation(OPERATION), None);

        gardener.controller.restart().await?;

        shoot.until_ready().await?;
        assert_eq!(gardener.firewall()?.image, NEXT_IMAGE);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn with_ignore_operation_annotation_edits_of_the_spec_and_the_cluster_trigger_a_reconcile() -> Result<()>
{
    Scenario::default()
        .flag("--ignore-operation-annotation", "true")
        .without_core()
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;

            shoot.patch(json!({"spec": {"providerConfig": {"firewall": {"size": LARGER_SIZE}}}})).await?;
            shoot.until_ready().await?;
            assert_eq!(gardener.firewall()?.size, LARGER_SIZE);

            gardener.metal.free_machine(&gardener.firewall()?.id)?;
            until_next_pass(gardener, &shoot).await?;
            assert_eq!(gardener.firewalls(), []);
            shoot.change_shoot(json!({"spec": {"purpose": "production"}})).await?;
            gardener.until_firewalls::<1>().await.map(drop)
        })
        .await
}

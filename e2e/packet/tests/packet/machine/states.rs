//! How a machine's status follows its device, and when the device counts as lost.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, DeviceSeed, Failure, Operation, Outcome, Settings};
use keelson_e2e_packet::{Scenario, scenario};
use serde_json::json;

use super::{another_pass, assert_instance, device_ids, requeue, running, until_error, until_failed};

#[tokio::test]
async fn a_machine_follows_its_device_through_every_state_that_is_not_final() -> Result<()> {
    let scenario = Scenario::default().settings(Settings::held());
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let machine = packet.machine(&cluster, "worker").create().await?;
            let id = packet.device_of(&machine).await?.id;
            let mut was_active = false;
            for (state, status, reason) in [
                ("queued", "False", "InstanceProvisionStarted"),
                ("provisioning", "False", "InstanceProvisionStarted"),
                ("active", "True", "Ready"),
                ("powering_off", "False", "InstanceNotReady"),
                ("inactive", "False", "InstanceStopped"),
                ("powering_on", "False", "InstanceNotReady"),
                ("reinstalling", "False", "InstanceNotReady"),
                ("hibernating", "Unknown", "InstanceNotReady"),
                ("active", "True", "Ready"),
            ] {
                packet.metal.set_device_state(&id, state)?;
                // An active device is not polled, so the test must requeue the machine.
                if state == "powering_off" {
                    requeue(&machine).await?;
                }
                let infra =
                    machine.infra.until(state, |infra| infra["status"]["instanceStatus"] == state).await?;
                assert_instance(&infra, status, reason);
                assert!(state != "hibernating" || infra.condition("Ready").message.contains(state));
                was_active |= state == "active";
                assert_eq!(infra["status"]["initialization"]["provisioned"] == true, was_active, "{infra:?}");
            }

            let own = packet.device_of(&machine).await?.addresses;
            let addresses = json!([
                {"type": "ExternalIP", "address": own[0].address},
                {"type": "ExternalIP", "address": own[1].address},
                {"type": "InternalIP", "address": own[2].address},
            ]);
            assert_eq!(machine.infra.get().await?["status"]["addresses"], addresses);
            let state = packet.kubectl(&["get", "pma", "worker", "--no-headers"]).await?.success()?.stdout;
            assert_eq!(state.split_whitespace().nth(2), Some("active"), "{state}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_lost_device_fails_its_machine_permanently_and_is_not_replaced() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        for (name, loss, reason, start) in [
            ("not-found", Some(Failure::NotFound), "InstanceNotFound", "failed to find device"),
            ("forbidden", Some(Failure::Forbidden), "InstanceProvisionFailed", "device failed to provision"),
            ("failed", Some(Failure::StaysFailed), "InstanceProvisionFailed", "device failed to provision"),
            ("deprovisioning", None, "InstanceTerminated", "failed to keep device"),
        ] {
            let (machine, device) = running(packet, &cluster, name).await?;
            match loss {
                Some(failure) => packet.metal.fail_provisioning(&device.id, failure)?,
                None => packet.metal.set_device_state(&device.id, name)?,
            }
            requeue(&machine).await?;

            let message = until_failed(&machine, "UpdateError", reason).await?;
            assert!(message.starts_with(start), "{message}");
            let calls = || packet.metal.requests().iter().filter(|call| call.contains(&device.id)).count();
            let before = calls();
            assert_instance(&another_pass(&machine).await?, "False", reason);
            assert_eq!(calls(), before);
            machine.delete().await?;
        }
        let left: Vec<_> = packet.devices().into_iter().map(|device| device.state).collect();
        assert_eq!((left, packet.metal.devices_created()), (vec!["deprovisioning".to_owned()], 4));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_running_machine_stays_ready_through_errors_that_prove_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        // The device is on the second page of the project's list.
        for _ in 0..100 {
            packet.metal.add_device(&packet.project, DeviceSeed::default())?;
        }
        let (machine, _) = running(packet, &cluster, "worker").await?;
        let (read, list) = (Calls::to(Operation::GetDevice), Calls::to(Operation::ListDevices));
        let denied = || Outcome::api_error(403, "You are not authorized to view this device");
        for (reading, second_page, shown) in [
            (Outcome::Error(401, "Invalid token".into()), None, "401"),
            (Outcome::RetryAfter(Duration::ZERO), None, "429"),
            (Outcome::api_error(500, "Oops"), None, "Oops"),
            (Outcome::Html(404), None, "HTTP 404"),
            (Outcome::Html(403), None, "HTTP 403"),
            (Outcome::Cut, None, "no reply"),
            (Outcome::Body(json!({})), None, "cannot use the reply"),
            (denied(), None, "not authorized"),
            (denied(), Some(Outcome::api_error(403, "Slow down")), "Slow down"),
            (denied(), Some(Outcome::Body(json!({"devices": []}))), "the list is incomplete"),
        ] {
            packet.metal.clear_faults();
            if let Some(outcome) = second_page {
                packet.metal.inject(list.clone().containing("page=2").instead(outcome));
            }
            packet.metal.inject(read.clone().instead(reading));
            requeue(&machine).await?;
            assert_instance(&until_error(&machine, shown).await?, "True", "Ready");
        }
        packet.metal.clear_faults();
        assert_instance(&machine.infra.until_true("Synced").await?, "True", "Ready");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_location_that_differs_from_the_devices_is_reported_and_changes_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (machine, device) = running(packet, &cluster, "worker").await?;
        for (spec, shown) in [
            (json!({"metro": "sv"}), "spec.metro is sv, but the device is in da"),
            (json!({"metro": null, "facility": "da6"}), "spec.facility is da6, but the device is in da11"),
        ] {
            machine.infra.patch(json!({"spec": spec})).await?;
            assert_instance(&until_error(&machine, shown).await?, "True", "Ready");
        }
        machine.infra.patch(json!({"spec": {"facility": "da11"}})).await?;
        machine.infra.until_true("Synced").await?;
        assert_eq!(device_ids(packet), [device.id]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_foreign_condition_is_kept_and_a_pass_that_changes_nothing_writes_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (machine, device) = running(packet, &cluster, "worker").await?;
        let foreign = json!({
            "type": "Audited", "status": "False", "severity": "Info", "reason": "Pending", "message": "Soon",
            "lastTransitionTime": "2024-01-01T00:00:00Z",
        });
        machine.infra.patch_status(json!({"conditions": [foreign]})).await?;
        packet.metal.set_device_state(&device.id, "inactive")?;
        requeue(&machine).await?;
        machine.infra.until_reason("Ready", "InstanceStopped").await?;
        let before = another_pass(&machine).await?;
        assert!(before.items("/status/conditions").any(|condition| *condition == foreign), "{before:?}");

        let polls = packet.metal.inject(Calls::to(Operation::GetDevice).skip(2).hold_reply());
        polls.wait_for_hits(1).await?;
        assert_eq!(machine.infra.get().await?, before);
        Ok(())
    })
    .await
}

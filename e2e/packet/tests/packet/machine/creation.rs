//! Create requests that are refused, or whose outcome is unknown.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_packet::metal::Outcome;
use keelson_e2e_packet::{Scenario, scenario};
use serde_json::json;

use super::{
    INTENT, another_pass, assert_instance, creates, creating, until_error, until_failed, until_ready,
};

#[tokio::test]
async fn a_create_that_took_effect_is_not_repeated_whatever_became_of_its_reply() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let mut machines = Vec::new();
        for (name, outcome) in [
            ("cut", Outcome::Cut),
            ("unreadable", Outcome::Unreadable),
            ("empty", Outcome::Empty),
            ("no-device", Outcome::Body(json!({}))),
            ("server-error", Outcome::api_error(500, "Oops")),
            ("bad-gateway", Outcome::Html(502)),
            ("proxy-404", Outcome::Html(404)),
        ] {
            packet.metal.inject(creating(name).after_work(outcome));
            machines.push(packet.machine(&cluster, name).create().await?);
        }

        for machine in &machines {
            until_ready(packet, machine).await?;
            assert_eq!(creates(packet, machine.name()).len(), 1, "{}", machine.name());
            assert_eq!(machine.infra.get().await?.annotation(INTENT), None);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_create_is_repeated_only_after_the_settle_time_or_the_wait_that_the_api_asks_for() -> Result<()> {
    const WAIT: Duration = Duration::from_secs(2);
    let scenario = Scenario::default().flag("--create-settle-time", "2s");
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            // Create all objects while the controller is down, so that no watch event requeues a machine
            // early.
            packet.controller.kill().await?;
            let mut machines = Vec::new();
            for (name, outcome) in [
                ("cut", Outcome::Cut),
                ("unavailable", Outcome::api_error(503, "Try later")),
                ("retry-after", Outcome::RetryAfter(WAIT)),
                ("rate-limit", Outcome::RateLimitReset(WAIT)),
            ] {
                packet.metal.inject(creating(name).times(1).instead(outcome));
                machines.push(packet.machine(&cluster, name).create().await?);
            }
            packet.controller.start().await?;

            for machine in &machines {
                until_ready(packet, machine).await?;
                let requests = creates(packet, machine.name());
                assert_eq!(requests.len(), 2, "{}", machine.name());
                assert!(requests[1].arrived - requests[0].arrived >= WAIT, "{}", machine.name());
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_transient_refusal_is_shown_and_retried() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let mut machines = Vec::new();
        for (name, outcome, shown) in [
            ("unauthorized", Outcome::Error(401, "Invalid token".into()), "Invalid token"),
            ("forbidden", Outcome::api_error(403, "Access denied"), "Access denied"),
            ("throttled", Outcome::RetryAfter(Duration::ZERO), "too many requests"),
            ("quota", Outcome::api_error(422, "Project server limit reached"), "limit reached"),
        ] {
            packet.metal.inject(creating(name).instead(outcome));
            machines.push((packet.machine(&cluster, name).create().await?, shown));
        }
        packet.metal.set_stock("da", "m3.large.x86", 0)?;
        let large = packet.machine(&cluster, "no-stock").spec(json!({"machineType": "m3.large.x86"}));
        machines.push((large.create().await?, "no provisionable m3.large.x86 servers"));

        for (machine, shown) in &machines {
            let infra = until_error(machine, shown).await?;
            assert_instance(&infra, "False", "InstanceProvisionStarted");
            assert!(infra.condition("Ready").message.contains(shown), "{infra:?}");
        }

        packet.metal.clear_faults();
        packet.metal.set_stock("da", "m3.large.x86", 1)?;
        for (machine, _) in &machines {
            until_ready(packet, machine).await?;
            machine.infra.until_true("Synced").await?;
        }
        assert_eq!(packet.metal.devices_created(), machines.len());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_invalid_request_fails_the_machine_permanently_and_it_can_still_be_deleted() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let draft = packet.machine(&cluster, "worker").spec(json!({"machineType": "z9.huge"}));
        let machine = draft.create().await?;

        let message = until_failed(&machine, "CreateError", "InstanceProvisionFailed").await?;
        assert!(message.starts_with("failed to create machine worker"), "{message}");
        assert!(message.contains("is not a valid plan"), "{message}");

        let calls = packet.metal.requests().iter().filter(|request| request.contains("worker")).count();
        assert_eq!(another_pass(&machine).await?.annotation(INTENT), None);
        assert_eq!(
            packet.metal.requests().iter().filter(|request| request.contains("worker")).count(),
            calls
        );
        assert_eq!(creates(packet, "worker").len(), 1);
        machine.delete().await
    })
    .await
}

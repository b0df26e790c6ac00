//! Leader election between replicas, and shutdown.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation};
use keelson_e2e_packet::{Packet, Scenario, scenario};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_logged};
use keelson_harness::{Handle, Kind, eventually};
use serde_json::json;

fn elected(lease_duration: &str, renew_deadline: &str) -> Scenario {
    Scenario::default()
        .flag("--leader-elect", "true")
        .flag("--leader-elect-lease-duration", lease_duration)
        .flag("--leader-elect-renew-deadline", renew_deadline)
        .flag("--leader-elect-retry-period", "200ms")
}

fn lease(packet: &Packet) -> Handle {
    packet.api.within(&packet.installation.namespace).object(Kind::LEASE, &packet.namespace)
}

#[tokio::test]
async fn only_the_leader_acts_and_it_hands_the_lease_over_on_sigterm() -> Result<()> {
    // The lease lasts longer than any wait here, so the standby can lead only if the leader releases the
    // lease.
    elected("1h", "30m")
        .run(async |packet| {
            until_logged(&packet.controller, "leading").await?;
            let token = new_token(packet).await?;
            let standby = packet.controller.replica();
            standby.start().await?;

            let cluster = packet.ready_cluster("alpha").await?;
            packet.machine(&cluster, "first").create().await?.until_provisioned().await?;
            let plan = packet.controller.run(&["plan"]).await?.success()?;
            assert_eq!(plan.stdout.split_once("\n\n").unwrap().1, "2 objects: no changes.\n");
            ensure_only_read(&token)?;

            stop(packet).await?;
            packet.machine(&cluster, "second").create().await?.until_provisioned().await?;
            assert_eq!(lease(packet).get().await?["spec"]["leaseTransitions"], 1);
            assert_eq!(packet.metal.devices_created(), 2);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_controller_stands_by_while_the_go_controller_holds_the_shared_lease() -> Result<()> {
    elected("1h", "30m")
        .stopped()
        .run(async |packet| {
            let lease = json!({
                "apiVersion": Kind::LEASE.api_version,
                "kind": Kind::LEASE.kind,
                "metadata": {"name": "controller-leader-election-capp"},
                "spec": {"holderIdentity": "go", "leaseDurationSeconds": 3600},
            });
            let lease = packet.api.within(&packet.installation.namespace).create(lease).await?;
            let cluster = packet.cluster("alpha").create().await?;

            packet.controller.unset_flag("--leader-election-id").start().await?;

            let tries =
                async || Ok(packet.controller.api_calls()?.iter().filter(|c| c.name == lease.name()).count());
            eventually("it has read the lease three times", tries, |tries| *tries >= 3).await?;
            ensure_only_read(packet.controller.identity())?;
            lease.patch(json!({"spec": {"holderIdentity": ""}})).await?;
            cluster.until_provisioned().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_exits_and_changes_nothing() -> Result<()> {
    elected("8s", "7s")
        .run(async |packet| {
            until_logged(&packet.controller, "leading").await?;
            packet.controller.freeze()?;
            let standby = packet.controller.replica();
            standby.start().await?;
            until_logged(&standby, "leading").await?;
            standby.kill().await?;
            // The standby is dead, so only the old leader could reconcile this cluster.
            let cluster = packet.cluster("alpha").create().await?;
            let untouched = cluster.infra.get().await?;

            packet.controller.thaw()?;

            assert_eq!(packet.controller.exit_code().await?, 1);
            assert!(packet.controller.process()?.log()?.contains("lost the lease"));
            assert_eq!(cluster.infra.get().await?, untouched);
            assert!(packet.metal_changes().is_empty());
            assert_eq!(lease(packet).get().await?["spec"]["leaseTransitions"], 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn shutdown_lets_a_create_in_flight_record_its_provider_id() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let create = packet.metal.inject(Calls::to(Operation::CreateDevice).hold_reply());
        let machine = packet.machine(&cluster, "worker").create().await?;
        create.wait_for_hits(1).await?;

        packet.controller.terminate()?;
        until_logged(&packet.controller, "shutting down").await?;
        create.clear();

        assert_eq!(packet.controller.exit_code().await?, 0);
        let stored = machine.infra.get().await?;
        assert_eq!(stored.text("/spec/providerID"), format!("equinixmetal://{}", packet.devices()[0].id));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn shutdown_times_out_and_the_next_start_finds_the_device() -> Result<()> {
    Scenario::default()
        .flag("--shutdown-timeout", "100ms")
        .flag("--metal-timeout", "1h")
        .flag("--reconcile-timeout", "1h")
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let create = packet.metal.inject(Calls::to(Operation::CreateDevice).hold_reply());
            let machine = packet.machine(&cluster, "worker").create().await?;
            create.wait_for_hits(1).await?;

            stop(packet).await?;
            packet.controller.start().await?;

            machine.until_provisioned().await?;
            assert_eq!(packet.metal.devices_created(), 1);
            Ok(())
        })
        .await
}

//! Faults between a create and the recording of its result: lost replies, lagging lists and kills.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, HELD, Operation, Outcome};
use keelson_e2e_packet::{Packet, Scenario, scenario};
use keelson_harness::capi::Machine;

use super::{FINALIZER, FOREVER, another_pass, creates, creating, requeue, until_ready};

/// Returns two machines whose devices exist but are neither recorded nor listed.
///
/// The reply to the first create was lost. The controller was killed during the second create, and is left
/// stopped.
async fn interrupted(packet: &Packet) -> Result<[Machine; 2]> {
    let cluster = packet.ready_cluster("alpha").await?;
    packet.metal.lag_lists(HELD);
    packet.metal.inject(creating("lost").after_work(Outcome::Cut));
    let lost = packet.machine(&cluster, "lost").create().await?;
    lost.infra.until_reason("Ready", "InstanceProvisionStarted").await?;
    another_pass(&lost).await?;

    let held = packet.metal.inject(creating("killed").hold_reply());
    let killed = packet.machine(&cluster, "killed").create().await?;
    held.wait_for_hits(1).await?;
    packet.controller.kill().await?;
    packet.metal.clear_faults();
    assert_eq!(packet.devices().len(), 2);
    Ok([lost, killed])
}

#[tokio::test]
async fn a_lost_reply_or_a_kill_leaves_one_device_even_if_lists_lag() -> Result<()> {
    let scenario = Scenario::default().flag("--create-settle-time", FOREVER);
    scenario
        .run(async |packet| {
            let machines = interrupted(packet).await?;
            packet.controller.start().await?;
            for machine in &machines {
                let infra = another_pass(machine).await?;
                assert!(infra.condition("Ready").message.contains("an earlier create request"), "{infra:?}");
            }

            packet.metal.release_lists();
            for machine in &machines {
                requeue(machine).await?;
                until_ready(packet, machine).await?;
            }
            assert_eq!(packet.metal.requests_to(Operation::CreateDevice).len(), 2);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_deleted_after_a_lost_reply_or_a_kill_stays_until_its_device_is_found() -> Result<()> {
    let scenario = Scenario::default().flag("--create-settle-time", FOREVER);
    scenario
        .run(async |packet| {
            let machines = interrupted(packet).await?;
            for machine in &machines {
                machine.infra.delete().await?;
                machine.core.delete().await?;
            }
            packet.controller.start().await?;
            for machine in &machines {
                assert_eq!(another_pass(machine).await?.finalizers(), [FINALIZER]);
            }

            packet.metal.release_lists();
            packet.controller.restart().await?;
            for machine in &machines {
                machine.infra.until_gone().await?;
            }
            assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 2));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_deleted_while_its_create_is_in_flight_leaves_no_device() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.lag_lists(HELD);
        let successful = packet.metal.inject(creating("fruitful").hold_reply());
        let hung = packet.metal.inject(creating("fruitless").instead(Outcome::Hang));
        for (name, fault) in [("fruitful", successful), ("fruitless", hung)] {
            let machine = packet.machine(&cluster, name).create().await?;
            fault.wait_for_hits(1).await?;
            machine.infra.delete().await?;
            fault.clear();
            machine.infra.until_gone().await?;
            assert_eq!(creates(packet, name).len(), 1);
        }
        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 1));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_controller_recovers_from_a_create_that_times_out_and_from_a_kill_during_a_delete() -> Result<()>
{
    // On a busy machine other calls may time out too. That is harmless, because they are retried.
    let scenario = Scenario::default().flag("--metal-timeout", "3s");
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            packet.metal.inject(creating("worker").after_work(Outcome::Hang));
            let machine = packet.machine(&cluster, "worker").create().await?;
            until_ready(packet, &machine).await?;

            let held = packet.metal.inject(Calls::to(Operation::DeleteDevice).hold_reply());
            machine.infra.delete().await?;
            held.wait_for_hits(1).await?;
            packet.controller.restart().await?;

            machine.infra.until_gone().await?;
            assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_new_device_that_cannot_be_read_yet_is_not_treated_as_lost() -> Result<()> {
    let scenario = Scenario::default().flag("--create-settle-time", FOREVER);
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let read = Calls::to(Operation::GetDevice);
            let unseen = packet.metal.inject(read.instead(Outcome::api_error(404, "Not found")));
            let machine = packet.machine(&cluster, "worker").create().await?;
            unseen.wait_for_hits(1).await?;
            let infra = another_pass(&machine).await?;
            assert!(infra["status"]["failureReason"].is_null(), "{infra:?}");

            unseen.clear();
            requeue(&machine).await?;
            until_ready(packet, &machine).await.map(drop)
        })
        .await
}

//! Machines on reserved hardware.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_packet::metal::ReservationState::{self, Free, InUse, Wiping};
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{Packet, scenario};
use keelson_harness::capi::{Cluster, Machine};
use serde_json::json;

use super::{assert_instance, creating, orders, until_error, until_failed, until_ready};

const UNKNOWN: &str = "00000000-0000-4000-8000-000000000000";

fn reserve(packet: &Packet, state: ReservationState) -> Result<String> {
    let id = packet.metal.add_reservation(&packet.project, "da11", "c3.small.x86")?;
    packet.metal.set_reservation_state(&id, state)?;
    Ok(id)
}

async fn reserved(packet: &Packet, cluster: &Cluster, name: &str, list: &str) -> Result<Machine> {
    packet.machine(cluster, name).spec(json!({"hardwareReservationID": list})).create().await
}

/// The reservation ID in each create request so far. It is empty for an on-demand request.
fn tried(packet: &Packet, hostname: &str) -> Vec<String> {
    let orders = orders(packet, hostname);
    orders.iter().map(|order| order["hardware_reservation_id"].as_str().unwrap_or_default().into()).collect()
}

#[tokio::test]
async fn one_reservation_or_a_list_is_used_in_a_metro_as_in_a_facility() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let busy = reserve(packet, InUse)?;
        for (place, location) in
            [("metro", json!({"metro": "da"})), ("facility", json!({"facility": "da11"}))]
        {
            for form in ["single", "next", "list"] {
                let (name, free) = (format!("{place}-{form}"), reserve(packet, Free)?);
                let (list, expected) = match form {
                    "single" => (free.clone(), vec![&*free]),
                    "next" => ("next-available".into(), vec!["next-available"]),
                    _ => (format!(" {busy} ,,{UNKNOWN}, {free},"), vec![&*busy, UNKNOWN, &*free]),
                };
                let draft = packet.machine(&cluster, &name).spec(location.clone());
                let machine = draft.spec(json!({"hardwareReservationID": list})).create().await?;

                assert_eq!(until_ready(packet, &machine).await?.reservation.as_ref(), Some(&free), "{name}");
                assert_eq!(tried(packet, &name), expected);
            }
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_waits_for_reserved_hardware_and_never_falls_back_to_on_demand() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let wiping = reserve(packet, Wiping)?;
        let listed = reserved(packet, &cluster, "listed", &format!("{wiping},{UNKNOWN}")).await?;
        let any = json!({"hardwareReservationID": "next-available", "metro": "sv"});
        let any = packet.machine(&cluster, "any").spec(any).create().await?;
        let unknown_reservation = reserved(packet, &cluster, "hopeless", UNKNOWN).await?;

        for (machine, text) in [(&listed, "Server is not provisionable"), (&any, "no available hardware")] {
            let infra = until_error(machine, text).await?;
            assert_instance(&infra, "False", "InstanceProvisionStarted");
            assert!(infra.condition("Ready").message.contains(text), "{infra:?}");
        }
        until_failed(&unknown_reservation, "CreateError", "InstanceProvisionFailed").await?;
        assert_eq!(packet.metal.devices_created(), 0);

        packet.metal.set_reservation_state(&wiping, Free)?;
        let added = packet.metal.add_reservation(&packet.project, "sv", "c3.small.x86")?;
        assert_eq!(until_ready(packet, &listed).await?.reservation, Some(wiping));
        assert_eq!(until_ready(packet, &any).await?.reservation, Some(added));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_list_of_nothing_but_commas_orders_no_server_on_demand() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = reserved(packet, &cluster, "worker", " , ,").await?;

        machine
            .infra
            .until("has been reconciled", |infra| !infra.condition("Ready").reason.is_empty())
            .await?;
        assert_eq!(tried(packet, "worker"), [""; 0]);
        let message = until_failed(&machine, "CreateError", "InstanceProvisionFailed").await?;
        assert!(message.contains("spec.hardwareReservationID"), "{message}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_next_reservation_is_not_tried_after_a_lost_reply_or_throttling() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        for (name, fault, attempts) in [
            ("cut", creating("cut").times(1).after_work(Outcome::Cut), 1),
            ("gateway", creating("gateway").times(1).after_work(Outcome::Html(504)), 1),
            ("throttled", creating("throttled").times(1).instead(Outcome::RetryAfter(Duration::ZERO)), 2),
            ("forbidden", creating("forbidden").times(1).instead(Outcome::api_error(403, "Denied")), 2),
        ] {
            let (first, second) = (reserve(packet, Free)?, reserve(packet, Free)?);
            packet.metal.inject(fault);
            let machine = reserved(packet, &cluster, name, &format!("{first},{second}")).await?;

            until_ready(packet, &machine).await?;
            assert_eq!(tried(packet, name), vec![first; attempts], "{name}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_long_list_is_narrowed_to_free_reservations_but_others_are_still_tried() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let mut ids = (0..200).map(|_| reserve(packet, InUse)).collect::<Result<Vec<_>>>()?;
        ids.push(reserve(packet, Free)?);
        until_ready(packet, &reserved(packet, &cluster, "long", &ids.join(",")).await?).await?;
        assert_eq!(tried(packet, "long"), ids[200..]);

        let none_free = Outcome::Body(json!({"hardware_reservations": []}));
        for (name, hint) in [("stale", none_free), ("broken", Outcome::Html(502))] {
            let fault = packet.metal.inject(Calls::to(Operation::ListReservations).instead(hint));
            let free = reserve(packet, Free)?;
            let machine = reserved(packet, &cluster, name, &format!("{},{free}", ids[..3].join(","))).await?;
            assert_eq!(until_ready(packet, &machine).await?.reservation, Some(free));
            assert!(fault.hits() > 0);
            fault.clear();
        }
        Ok(())
    })
    .await
}

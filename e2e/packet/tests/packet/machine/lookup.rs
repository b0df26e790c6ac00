//! Finding a device that exists already, by provider ID or by tags.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, DeviceSeed, Operation, Outcome};
use keelson_e2e_packet::scenario;
use keelson_harness::Event;
use serde_json::json;

use super::{OLD_PREFIX, device_ids, provider_id, running, seed, until_error, until_ready};

#[tokio::test]
async fn a_provider_id_of_either_form_is_kept_and_needs_no_search_or_bootstrap_data() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let mut machines = Vec::new();
        for scheme in ["equinixmetal", "packet"] {
            let id =
                format!("{scheme}://{}", packet.metal.add_device(&packet.project, DeviceSeed::default())?);
            let draft = packet.machine(&cluster, scheme).spec(json!({"providerID": id}));
            let machine = draft.without_bootstrap_data().create().await?;
            assert_eq!(machine.infra.until_true("Ready").await?.text("/spec/providerID"), id);
            machines.push(machine);
        }
        assert_eq!(packet.metal.requests_to(Operation::ListDevices).len(), 0);

        for machine in machines {
            machine.delete().await?;
        }
        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_device_is_adopted_under_either_prefix_and_on_any_page_but_only_with_all_three_tags() -> Result<()>
{
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let add = |seed| packet.metal.add_device(&packet.project, seed);
        let mut unrelated = Vec::new();
        for (prefix, name) in [("capp", "new"), (OLD_PREFIX, "old")] {
            for index in 0..105 {
                let mut other = DeviceSeed { hostname: "unrelated".into(), ..seed(packet, prefix, name) };
                // Change the cluster tag or the namespace tag, in turn.
                other.tags[index % 2 * 2].push('x');
                unrelated.push(add(other)?);
            }
            let own = add(seed(packet, prefix, name))?;

            let (machine, device) = running(packet, &cluster, name).await?;
            assert_eq!(device.id, own);
            machine.delete().await?;
        }
        assert_eq!((device_ids(packet), packet.metal.devices_created()), (unrelated, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn of_several_devices_the_oldest_undeleted_one_is_used_and_all_are_destroyed() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let add = |prefix, state: &str, year| {
            let created_at = format!("{year}-01-01T00:00:00Z").parse()?;
            let seed = DeviceSeed { state: state.into(), created_at, ..seed(packet, prefix, "worker") };
            packet.metal.add_device(&packet.project, seed)
        };
        let leaving = add("capp", "deprovisioning", 2020)?;
        let (younger, oldest) = (add("capp", "active", 2022)?, add(OLD_PREFIX, "active", 2021)?);
        let machine = packet.machine(&cluster, "worker").create().await?;

        assert_eq!(machine.infra.until_true("Ready").await?.text("/spec/providerID"), provider_id(&oldest));
        let names_it = |event: &Event| event.is_warning && event.note.contains(&younger);
        machine.infra.until_event("names the duplicate", names_it).await?;

        machine.delete().await?;
        assert_eq!((device_ids(packet), packet.metal.devices_created()), (vec![leaving], 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_search_that_fails_creates_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let mut machines = Vec::new();
        for (name, outcome) in [
            ("server-error", Outcome::api_error(500, "Oops")),
            ("forbidden", Outcome::api_error(403, "Denied")),
            ("proxy-404", Outcome::Html(404)),
            ("proxy-200", Outcome::Html(200)),
            ("no-list", Outcome::Body(json!({}))),
            ("short-list", Outcome::Body(json!({"devices": [], "meta": {"total": 1, "last_page": 1}}))),
        ] {
            packet.metal.add_device(&packet.project, seed(packet, OLD_PREFIX, name))?;
            let search =
                Calls::to(Operation::ListDevices).containing(format!("{OLD_PREFIX}:machine-uid:{name}"));
            packet.metal.inject(search.instead(outcome));
            let machine = packet.machine(&cluster, name).create().await?;
            until_error(&machine, "failed to search for the machine's device").await?;
            machines.push(machine);
        }

        packet.metal.clear_faults();
        for machine in &machines {
            until_ready(packet, machine).await?;
        }
        assert_eq!(packet.metal.devices_created(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_second_packet_machine_with_the_same_owner_neither_adopts_nor_destroys_the_first_ones_device()
-> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (first, device) = running(packet, &cluster, "worker").await?;
        let owner = first.core.get().await?.as_controller();
        let same_owner = json!({"metadata": {"ownerReferences": [owner]}});
        let second = packet.machine(&cluster, "second").infra(same_owner).create().await?;

        until_error(&second, &format!("PacketMachine {}/worker has it", packet.namespace)).await?;
        second.delete().await?;
        assert_eq!((device_ids(packet), packet.metal.devices_created()), (vec![device.id], 1));
        Ok(())
    })
    .await
}

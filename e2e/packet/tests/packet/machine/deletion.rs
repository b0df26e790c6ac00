//! Deleting a machine leaks nothing, does not hang, and destroys no other machine's device.

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_packet::metal::{Calls, HELD, Operation, Outcome, Settings};
use keelson_e2e_packet::{Scenario, scenario};
use keelson_harness::Object;
use serde_json::json;

use super::{
    FINALIZER, FOREVER, OLD_PREFIX, another_pass, assert_instance, creating, device_ids, provider_id,
    requeue, running, seed, until_error, until_ready,
};

#[tokio::test]
async fn deletion_waits_for_provisioning_to_end_but_not_for_the_wipe() -> Result<()> {
    let scenario = Scenario::default().settings(Settings::held());
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let machine = packet.machine(&cluster, "worker").create().await?;
            let device = packet.device_of(&machine).await?;
            machine.infra.delete().await?;

            let is_refused =
                |infra: &Object| infra.condition("Ready").message.contains("finished provisioning");
            assert_instance(
                &machine.infra.until("says why it waits", is_refused).await?,
                "False",
                "Deleting",
            );
            packet.metal.set_device_state(&device.id, "active")?;

            machine.infra.until_gone().await?;
            assert_eq!(packet.devices()[0].state, "deprovisioning");
            let deletes = packet.metal.requests_to(Operation::DeleteDevice);
            assert!(deletes.iter().all(|request| request.parameter("force_delete") == Some("true")));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_finalizer_stays_through_replies_that_do_not_prove_the_device_gone() -> Result<()> {
    use Operation::{DeleteDevice, GetDevice, ListDevices};
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let denied = || Outcome::api_error(403, "You are not authorized to view this device");
        let mut machines = Vec::new();
        for (name, operation, outcome, shown) in [
            ("read-403", GetDevice, denied(), "not authorized"),
            ("read-500", GetDevice, Outcome::api_error(500, "Oops"), "Oops"),
            ("read-page", GetDevice, Outcome::Html(404), "HTTP 404"),
            ("read-nothing", GetDevice, Outcome::Body(json!({})), "cannot use the reply"),
            ("delete-403", DeleteDevice, denied(), "not authorized"),
            ("delete-422", DeleteDevice, Outcome::api_error(422, "Device is locked"), "locked"),
            ("delete-page", DeleteDevice, Outcome::Html(404), "HTTP 404"),
            ("delete-200", DeleteDevice, Outcome::Html(200), "not 204"),
            ("search-500", ListDevices, Outcome::api_error(500, "Oops"), "failed to search"),
        ] {
            let (machine, device) = running(packet, &cluster, name).await?;
            let target = if operation == ListDevices { name } else { &device.id };
            packet.metal.inject(Calls::to(operation).containing(target).instead(outcome));
            machine.infra.delete().await?;

            machine.infra.until_reason("Ready", "Deleting").await?;
            let infra = until_error(&machine, shown).await?;
            assert_instance(&infra, "False", "Deleting");
            assert_eq!(infra.finalizers(), [FINALIZER]);
            machines.push(machine);
        }

        packet.metal.clear_faults();
        for machine in machines {
            machine.infra.until_gone().await?;
        }
        assert_eq!(packet.devices().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_delete_that_took_effect_counts_whatever_its_reply() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        for (name, outcome) in [("cut", Outcome::Cut), ("not-found", Outcome::api_error(404, "Not found"))] {
            let (machine, device) = running(packet, &cluster, name).await?;
            packet.metal.inject(Calls::to(Operation::DeleteDevice).containing(device.id).after_work(outcome));
            machine.delete().await?;
        }
        assert_eq!((packet.devices().len(), packet.metal.requests_to(Operation::DeleteDevice).len()), (0, 2));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deletion_needs_none_of_the_owners() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (recorded, _) = running(packet, &cluster, "recorded").await?;
        packet.controller.kill().await?;
        recorded.infra.patch(json!({"spec": {"providerID": null}})).await?;
        let guarded =
            |name| packet.machine(&cluster, name).infra(json!({"metadata": {"finalizers": [FINALIZER]}}));
        let id = packet.metal.add_device(&packet.project, seed(packet, OLD_PREFIX, "named"))?;
        let named = guarded("named").spec(json!({"providerID": provider_id(&id)})).create().await?;
        let unknown = guarded("unknown").create().await?;
        for machine in [&recorded, &named, &unknown] {
            machine.infra.delete().await?;
            machine.core.delete().await?;
        }
        cluster.infra.patch(json!({"metadata": {"finalizers": null}})).await?;
        cluster.delete().await?;

        packet.controller.start().await?;
        for machine in [&recorded, &named, &unknown] {
            machine.infra.until_gone().await?;
        }
        assert_eq!(packet.devices().len(), 0);
        let warns =
            unknown.infra.until_event("warns", |event| event.is_warning && event.reason == "DeviceUnknown");
        warns.await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_machine_that_never_recorded_its_device_destroys_it_by_its_tags() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let bystander = packet.metal.add_device(&packet.project, seed(packet, "capp", "worker-2"))?;
        packet.metal.add_device(&packet.project, seed(packet, OLD_PREFIX, "worker"))?;
        let machine = packet.machine(&cluster, "worker").without_bootstrap_data().create().await?;
        machine.infra.until_reason("Ready", "WaitingForBootstrapData").await?;

        machine.delete().await?;
        assert_eq!(device_ids(packet), [bystander]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_old_machine_does_not_destroy_the_device_that_its_replacement_has_just_requested() -> Result<()> {
    let scenario = Scenario::default().flag("--create-settle-time", FOREVER);
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let (old, lost) = running(packet, &cluster, "worker").await?;
            packet.metal.remove_device(&lost.id)?;
            packet.metal.lag_lists(HELD);
            packet.metal.inject(creating("successor").after_work(Outcome::Cut));
            let same_owner =
                json!({"metadata": {"ownerReferences": [old.core.get().await?.as_controller()]}});
            // This stands for a new Machine of the same name.
            old.core.patch(json!({"spec": {"infrastructureRef": {"name": "successor"}}})).await?;
            let successor = packet.machine(&cluster, "successor").infra(same_owner).create().await?;
            successor.infra.until_reason("Ready", "InstanceProvisionStarted").await?;
            another_pass(&successor).await?;
            packet.metal.release_lists();

            old.infra.delete().await?;
            old.infra.until_gone().await?;

            assert_eq!(packet.devices().len(), 1);
            requeue(&successor).await?;
            until_ready(packet, &successor).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn objects_deleted_in_any_order_all_disappear_and_leave_no_device() -> Result<()> {
    scenario(async |packet| {
        let sequences = (0..256_usize).map(|number| [0, 2, 4, 6].map(|shift| (number >> shift) & 3));
        let orders = sequences.filter(|order| (0..4).all(|index| order.contains(&index)));
        let runs = orders.enumerate().map(async |(run, order)| {
            let name = format!("run-{run}");
            let cluster = packet.cluster(&name).create().await?;
            let machine = packet.machine(&cluster, &name).create().await?;
            // Every second cluster is deleted before it is ready.
            if run % 2 == 0 {
                until_ready(packet, &machine).await?;
            }
            let objects = [&cluster.core, &cluster.infra, &machine.core, &machine.infra];
            for index in order {
                objects[index].delete().await?;
            }
            try_join_all(objects.map(async |object| object.until_gone().await)).await
        });
        assert_eq!(try_join_all(runs).await?.len(), 24);
        assert!(packet.devices().is_empty(), "{:#?}", packet.devices());
        Ok(())
    })
    .await
}

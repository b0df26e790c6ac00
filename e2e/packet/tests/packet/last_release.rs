//! Objects that the last release created are adopted without a mutating call, and can be deleted.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_packet::metal::{Calls, IpSeed, Operation, Outcome};
use keelson_e2e_packet::{Packet, Scenario};
use keelson_harness::backup::Backup;
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::eventually;
use keelson_harness::inspection::{doctor, plan};
use keelson_harness::witness::{nudge, stop};
use serde_json::json;

/// Starts the last release after the current second has ended. Metal's timestamps have whole seconds, and new
/// addresses must look newer than the objects.
async fn start_last_release(packet: &Packet) -> Result<()> {
    let second = Timestamp::now().as_second();
    eventually("the second is over", async || Ok(Timestamp::now().as_second()), |now| *now > second).await?;
    packet.controller.start_last_release().await
}

async fn leader_of(packet: &Packet, cluster: &Cluster) -> Result<Machine> {
    packet.machine(cluster, &format!("{}-leader", cluster.name())).control_plane().create().await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_fleet_is_adopted_unchanged_and_deletion_keeps_only_the_users_address() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let tag = "cluster-api-provider-packet:cluster-id:brought";
            let brought = packet.metal.add_ip(&packet.project, IpSeed::tagged([tag]))?;
            let mut fleet = Vec::new();
            for (name, vip_manager) in [("cpem", "CPEM"), ("kube-vip", "KUBE_VIP"), ("brought", "CPEM")] {
                let cluster = packet.cluster(name).spec(json!({"vipManager": vip_manager})).create().await?;
                fleet.push((leader_of(packet, &cluster).await?, cluster));
            }
            start_last_release(packet).await?;
            for (machine, _) in &fleet {
                machine.until_provisioned().await?;
            }
            stop(packet).await?;
            let changes = packet.metal_changes().len();
            assert_eq!((plan(packet).await?, doctor(packet).await?.findings()), (vec![], vec![]));

            packet.controller.start().await?;
            let objects: Vec<_> =
                fleet.iter().flat_map(|(machine, cluster)| [&cluster.infra, &machine.infra]).collect();
            nudge(packet, &objects).await?;
            for object in &objects {
                let opened = object.get().await?;
                assert!(opened.is("Ready") && opened.is("Synced"), "{opened:?}");
            }
            assert_eq!(packet.metal_changes().len(), changes);

            // A restore resets the objects' creation times, so the deletion must rely on the record from the
            // first pass.
            stop(packet).await?;
            Backup::of(&objects).await?.restore(&packet.api).await?;
            packet.controller.start().await?;
            for (machine, cluster) in &fleet {
                machine.delete().await?;
                cluster.delete().await?;
            }
            let left: Vec<_> = packet.ips().into_iter().map(|ip| ip.id).collect();
            assert_eq!((packet.devices().len(), left), (0, vec![brought.id]));
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_unfinished_creates_are_cleaned_up_despite_an_empty_list() -> Result<()> {
    (Scenario::default().flag("--create-settle-time", "1h").stopped())
        .run(async |packet| {
            let (built, unfinished) =
                (packet.cluster("built").create().await?, packet.cluster("unfinished").create().await?);
            let machine = leader_of(packet, &built).await?;
            let held = [
                Calls::to(Operation::ReserveIp).containing("unfinished"),
                Calls::to(Operation::CreateDevice),
            ]
            .map(|calls| packet.metal.inject(calls.hold_reply()));
            start_last_release(packet).await?;
            for call in &held {
                call.wait_for_hits(1).await?;
            }
            packet.controller.kill().await?;
            packet.metal.clear_faults();
            let none = Outcome::Body(json!({"ip_addresses": []}));
            let empty = packet.metal.inject(Calls::to(Operation::ListIps).instead(none));
            for object in [&machine.infra, &built.infra, &unfinished.infra] {
                object.delete().await?;
            }

            packet.controller.start().await?;
            machine.infra.until_gone().await?;
            nudge(packet, &[&built.infra, &unfinished.infra]).await?;
            empty.clear();
            packet.controller.restart().await?;

            built.infra.until_gone().await?;
            unfinished.infra.until_gone().await?;
            assert_eq!((packet.devices().len(), packet.ips().len()), (0, 0));
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn of_two_machines_that_it_let_share_a_device_the_original_keeps_it() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            packet.controller.start_last_release().await?;
            let cluster = packet.ready_cluster("alpha").await?;
            let machine = packet.machine(&cluster, "worker").create().await?;
            let original = machine.infra.until_true("Ready").await?;
            let metadata =
                ["annotations", "ownerReferences"].map(|field| (field, original["metadata"][field].clone()));
            let copied =
                json!({"metadata": serde_json::Value::from_iter(metadata), "spec": original["spec"]});
            let copy = packet.machine(&cluster, "copy").infra(copied).create().await?;
            copy.infra.until_true("Ready").await?;

            packet.controller.restart().await?;

            copy.infra.until_reason("Ready", "InstanceClaimed").await?;
            nudge(packet, &[&machine.infra]).await?;
            assert!(machine.infra.get().await?.is("Ready"));
            copy.delete().await?;
            assert_eq!(packet.devices().len(), 1);
            Ok(())
        })
        .await
}

//! Pausing, and what `clusterctl move` does to a machine.

use anyhow::Result;
use keelson_e2e_packet::scenario;
use keelson_harness::merge;
use serde_json::json;

use super::{FINALIZER, annotated, another_pass, creates, device_ids, running, until_ready};

const PAUSED: &str = "cluster.x-k8s.io/paused";
const FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

#[tokio::test]
async fn each_kind_of_pause_blocks_creation_and_deletion_until_it_ends() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        for name in ["by-cluster", "by-machine", "by-itself"] {
            let machine = packet.machine(&cluster, name).without_bootstrap_data().create().await?;
            let set_paused = async |paused: bool| {
                // The annotation pauses the object regardless of its value.
                let annotation = annotated(PAUSED, paused.then_some("false"));
                match name {
                    "by-cluster" => cluster.set_paused(paused).await,
                    "by-machine" => machine.core.patch(annotation).await.map(drop),
                    _ => machine.infra.patch(annotation).await.map(drop),
                }
            };
            set_paused(true).await?;
            machine.infra.until_true("Paused").await?;
            machine.provide_bootstrap_data("#cloud-config").await?;
            assert_eq!(another_pass(&machine).await?.finalizers(), [FINALIZER]);
            assert!(!packet.metal.requests().iter().any(|request| request.contains(name)), "{name}");
            set_paused(false).await?;
            let device = until_ready(packet, &machine).await?;
            assert_eq!(machine.infra.get().await?.condition("Paused").reason, "NotPaused");

            set_paused(true).await?;
            machine.infra.delete().await?;
            assert!(another_pass(&machine).await?.is("Paused"));
            assert_eq!(device_ids(packet), [device.id]);
            set_paused(false).await?;
            machine.infra.until_gone().await?;
            assert_eq!((packet.devices().len(), creates(packet, name).len()), (0, 1));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_moved_machine_keeps_its_device_and_its_copy_finds_it() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        for (name, lost) in [
            ("whole", json!({})),
            ("bare", json!({"metadata": {"annotations": null}, "spec": {"providerID": null}})),
        ] {
            let (machine, device) = running(packet, &cluster, name).await?;
            let original = machine.infra.get().await?;

            // The Cluster is not paused, so the annotation alone protects the device.
            machine.infra.patch(annotated(FOR_MOVE, "")).await?;
            machine.infra.delete().await?;
            machine.infra.until_gone().await?;
            let mut copy = original.0.clone();
            merge(&mut copy, lost);
            let assigned = json!({"uid": null, "resourceVersion": null, "managedFields": null});
            merge(&mut copy, json!({"metadata": assigned, "status": null}));
            packet.api.create(copy).await?;

            assert_eq!(until_ready(packet, &machine).await?.id, device.id);
            let moved = machine.infra.get().await?;
            assert_ne!(moved["metadata"]["uid"], original["metadata"]["uid"]);
            for field in ["addresses", "initialization", "instanceStatus"] {
                assert_eq!(moved["status"][field], original["status"][field]);
            }
        }
        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (2, 2));
        Ok(())
    })
    .await
}

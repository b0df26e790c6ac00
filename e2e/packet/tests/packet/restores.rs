//! Restores from a backup as Velero does them: without status, UID or owner references.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{Packet, scenario};
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::witness::stop;

async fn backup(cluster: &Cluster, machine: &Machine) -> Result<Backup> {
    Backup::of(&[&cluster.core, &cluster.infra, &machine.core, &machine.infra]).await
}

async fn restore(packet: &Packet, backup: &Backup) -> Result<()> {
    stop(packet).await?;
    backup.restore(&packet.api).await?;
    packet.controller.start().await
}

/// Deletes the machine and the cluster before Cluster API has restored their owner references.
async fn delete_while_paused(packet: &Packet, cluster: &Cluster, machine: &Machine) -> Result<()> {
    let changes = packet.metal_changes().len();
    machine.core.delete().await?;
    for object in [&machine.infra, &cluster.infra] {
        object.delete().await?;
        object.until_true("Paused").await?;
    }
    assert_eq!(packet.metal_changes().len(), changes);
    cluster.set_paused(false).await?;
    machine.infra.until_gone().await?;
    cluster.infra.until_gone().await
}

#[tokio::test]
async fn a_restored_cluster_changes_nothing_and_later_leaves_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "leader").control_plane().create().await?;
        machine.until_provisioned().await?;
        let changes = packet.metal_changes().len();

        restore(packet, &backup(&cluster, &machine).await?).await?;
        set_controller(&cluster.infra, &cluster.core).await?;
        set_controller(&machine.infra, &machine.core).await?;

        cluster.infra.until_true("Ready").await?;
        machine.infra.until_true("Ready").await?;
        assert_eq!(packet.metal_changes().len(), changes);
        machine.delete().await?;
        cluster.delete().await?;
        assert_eq!((packet.devices().len(), packet.ips().len()), (0, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn objects_deleted_during_a_paused_restore_still_release_their_resources() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "leader").control_plane().create().await?;
        machine.until_provisioned().await?;
        cluster.set_paused(true).await?;
        restore(packet, &backup(&cluster, &machine).await?).await?;

        delete_while_paused(packet, &cluster, &machine).await?;

        assert_eq!((packet.devices().len(), packet.ips().len()), (0, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_restored_from_before_its_create_still_destroys_its_device() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "worker").without_bootstrap_data().create().await?;
        machine.infra.until_reason("Ready", "WaitingForBootstrapData").await?;
        cluster.set_paused(true).await?;
        let early = backup(&cluster, &machine).await?;
        cluster.set_paused(false).await?;
        machine.provide_bootstrap_data("#cloud-config").await?;
        machine.until_provisioned().await?;
        restore(packet, &early).await?;

        delete_while_paused(packet, &cluster, &machine).await?;

        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 1));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_restored_from_before_its_request_releases_its_address_once_it_can_search() -> Result<()> {
    scenario(async |packet| {
        let refuse_lists = || {
            packet.metal.inject(Calls::to(Operation::ListIps).instead(Outcome::api_error(500, "unavailable")))
        };
        let outage = refuse_lists();
        let cluster = packet.cluster("alpha").create().await?;
        outage.wait_for_hits(1).await?;
        let early = Backup::of(&[&cluster.infra]).await?;
        outage.clear();
        cluster.until_provisioned().await?;
        let outage = refuse_lists();
        restore(packet, &early).await?;

        cluster.infra.delete().await?;

        outage.wait_for_hits(2).await?;
        outage.clear();
        cluster.infra.until_gone().await?;
        assert_eq!(packet.ips().len(), 0);
        Ok(())
    })
    .await
}

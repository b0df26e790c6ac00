//! When a PacketCluster is ignored or paused, and what its deletion does.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{Scenario, scenario};
use keelson_harness::capi::is_provisioned;
use keelson_harness::witness::until_passes;
use serde_json::{Value, json};

const RELEASE: &str = "keelson/release-elastic-ip";

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

#[tokio::test]
async fn a_cluster_that_is_unowned_filtered_out_or_managed_elsewhere_gets_no_write() -> Result<()> {
    let filtered = Scenario::default().flag("--watch-filter", "blue").flag("--sync-period", "100ms");
    filtered
        .run(async |packet| {
            let label = |value| json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": value}}});
            let blue = |name| packet.cluster(name).infra(label("blue"));
            let unowned =
                blue("unowned").infra(json!({"metadata": {"ownerReferences": []}})).create().await?;
            let managed =
                blue("managed").infra(annotated("cluster.x-k8s.io/managed-by", "")).create().await?;
            let green = packet.cluster("green").infra(label("green")).create().await?;
            let plain = packet.cluster("plain").create().await?;

            until_passes(packet, &[&unowned.infra, &managed.infra, &green.infra, &plain.infra], 2).await?;
            assert_eq!(packet.controller.api_writes()?, []);
            assert!(packet.metal.requests().is_empty());

            let owner = unowned.core.get().await?.as_owner();
            unowned.infra.patch(json!({"metadata": {"ownerReferences": [owner]}})).await?;
            green.infra.patch(label("blue")).await?;
            unowned.until_provisioned().await?;
            green.until_provisioned().await?;
            managed.delete().await
        })
        .await
}

#[tokio::test]
async fn a_pause_blocks_creation_and_deletion_until_it_is_lifted() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.cluster("alpha").core(json!({"spec": {"paused": true}}));
        let cluster = cluster.create().await?;
        assert!(!is_provisioned(&cluster.infra.until_true("Paused").await?));
        assert!(packet.metal.requests().is_empty());

        cluster.set_paused(false).await?;
        assert_eq!(cluster.infra.until_true("Ready").await?.condition("Paused").reason, "NotPaused");

        cluster.infra.patch(annotated("cluster.x-k8s.io/paused", "false")).await?;
        cluster.infra.delete().await?;
        let held = cluster.infra.until("is paused in its deletion", |c| {
            let paused = c.condition("Paused");
            c.is_deleting()
                && c.is("Paused")
                && paused.observed_generation == c["metadata"]["generation"].as_i64()
        });
        assert!(held.await?.is("Ready"));
        assert_eq!(packet.ips().len(), 1);

        cluster.infra.patch(annotated("cluster.x-k8s.io/paused", Value::Null)).await?;
        cluster.infra.until_gone().await?;
        assert!(packet.ips().is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deletion_waits_for_the_machines_then_releases_the_address_and_says_so() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.cluster("alpha").spec(json!({"vipManager": "KUBE_VIP"})).create().await?;
        let machine = packet.machine(&cluster, "worker").create().await?;
        let other = packet.ready_cluster("beta").await?;
        packet.machine(&other, "bystander").create().await?;
        machine.until_provisioned().await?;
        let address = cluster.infra.get().await?.text("/spec/controlPlaneEndpoint/host").to_owned();

        cluster.infra.delete().await?;
        let waiting = cluster.infra.until_reason("Ready", "Deleting").await?;
        assert!(waiting.condition("Ready").message.contains("PacketMachines"), "{waiting:?}");
        machine.delete().await?;

        cluster.infra.until_gone().await?;
        cluster
            .infra
            .until_event("names it", |e| e.reason == "Destroyed" && e.note.contains(&address))
            .await?;
        assert_eq!(packet.ips().len(), 1);
        assert!(packet.metal.bgp_config(&packet.project)?.is_some());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deletion_needs_no_cluster_and_is_blocked_by_an_invalid_release_annotation() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.ready_cluster("beta").await?;
        cluster.infra.patch(annotated(RELEASE, "yes please")).await?;

        // The garbage collector deletes the PacketCluster once its owner is gone.
        cluster.core.delete().await?;
        cluster
            .infra
            .until("names the annotation", |c| c.condition("Synced").message.contains(RELEASE))
            .await?;
        let refusal =
            packet.metal.inject(Calls::to(Operation::DeleteIp).times(1).instead(Outcome::Html(404)));
        cluster.infra.patch(annotated(RELEASE, "true")).await?;

        cluster.infra.until_gone().await?;
        assert_eq!(refusal.hits(), 1);
        let tags: Vec<_> = packet.ips().into_iter().map(|ip| ip.tags[0].clone()).collect();
        assert_eq!(tags, ["cluster-api-provider-packet:cluster-id:beta"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_that_has_lost_its_tag_is_not_released() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.cluster("alpha").create().await?;
        cluster.until_provisioned().await?;
        packet.metal.set_ip_tags(&packet.ips()[0].id, &["someone-elses"])?;

        cluster.delete().await?;

        cluster.infra.until_event("says so", |e| e.is_warning && e.reason == "LeftAlone").await?;
        assert_eq!(packet.ips().len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deletion_finds_the_address_of_a_reservation_whose_reply_was_lost() -> Result<()> {
    scenario(async |packet| {
        let reservation = packet.metal.inject(Calls::to(Operation::ReserveIp).after_work(Outcome::Hang));
        let cluster = packet.cluster("alpha").create().await?;
        reservation.wait_for_hits(1).await?;

        cluster.infra.delete().await?;
        reservation.clear();

        cluster.infra.until_gone().await?;
        assert!(packet.ips().is_empty(), "{:#?}", packet.ips());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_moved_cluster_keeps_its_address_and_gets_its_status_back() -> Result<()> {
    scenario(async |packet| {
        let source = packet.cluster("alpha").create().await?;
        let spec = source.infra.until_true("Ready").await?["spec"].clone();

        source.infra.patch(annotated("clusterctl.cluster.x-k8s.io/delete-for-move", "")).await?;
        source.delete().await?;
        let target = packet.cluster("alpha").spec(spec.clone()).create().await?;

        assert_eq!(target.infra.until("is provisioned", is_provisioned).await?["spec"], spec);
        assert_eq!((packet.ips().len(), packet.metal_changes().len()), (1, 1));
        Ok(())
    })
    .await
}

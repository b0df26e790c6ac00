//! Failures that an API server does not report.

use anyhow::Result;
use keelson_e2e_packet::{Packet, Scenario};
use keelson_harness::relay::Relay;
use keelson_harness::witness::{stop, until_logged};
use serde_json::json;

use super::write_kubeconfig;

/// Creates a cluster, and waits for the controller alone. The fake core's own watches may be blind.
async fn serve_cluster(packet: &Packet, name: &str) -> Result<()> {
    packet.cluster(name).create().await?.infra.until_true("Ready").await.map(drop)
}

/// Without pings, the watches would stay blind for five minutes, which is longer than any wait here.
#[tokio::test]
async fn connections_that_have_gone_silent_are_replaced_and_the_lease_is_kept() -> Result<()> {
    Scenario::default()
        .stopped()
        .flag("--leader-elect", "true")
        .flag("--leader-elect-lease-duration", "30s")
        .flag("--leader-elect-renew-deadline", "20s")
        .run(async |packet| {
            let balancer = Relay::load_balancer(packet.installation.plane.address()).await?;
            let cluster = json!({"server": format!("https://{}", balancer.address)});
            packet
                .controller
                .set_env("KUBECONFIG", &write_kubeconfig(packet, cluster, json!({}))?)
                .start()
                .await?;
            serve_cluster(packet, "alpha").await?;

            balancer.silence_open_connections();

            serve_cluster(packet, "beta").await?;
            packet.controller.process()?.ensure_running()
        })
        .await
}

#[tokio::test]
async fn leader_and_standby_both_follow_changes_after_etcd_is_restored() -> Result<()> {
    Scenario::default()
        .private(|_| {})
        .without_core()
        // An API server that is starting refuses requests until it has loaded its roles.
        .allow_forbidden()
        .flag("--leader-elect", "true")
        .flag("--leader-elect-lease-duration", "10m")
        .flag("--leader-elect-renew-deadline", "5m")
        .run(async |packet| {
            until_logged(&packet.controller, "leading").await?;
            let (plane, standby) = (&packet.installation.plane, packet.controller.replica());
            standby.start().await?;
            plane.back_up_etcd().await?;
            let lost = packet.cluster("lost").create().await?.infra;
            // The restored cluster must not catch up with these versions by itself.
            for count in 0..300 {
                lost.patch(json!({"metadata": {"labels": {"count": count.to_string()}}})).await?;
            }

            plane.restore_etcd().await?;

            serve_cluster(packet, "alpha").await?;
            stop(packet).await?;
            serve_cluster(packet, "beta").await
        })
        .await
}

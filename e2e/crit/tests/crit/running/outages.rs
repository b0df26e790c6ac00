//! An unreachable cluster is recreated only if nothing shows that it is alive, and the user has allowed it.

use anyhow::Result;
use keelson_e2e_crit::{Crit, NEXT_VERSION, Plane, Scenario, scenario};
use keelson_harness::Presence;
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::{GRACE_PERIOD, SETTLE_TIME, draft, run, until_held};

const ALLOW_RECREATE: &str = "crit.controlplane.cluster.x-k8s.io/allow-recreate";

async fn assert_left_alone(crit: &Crit, plane: &Plane, order: &str) -> Result<()> {
    assert_eq!(until_held(crit, plane, "TooFewHealthy", "the cluster is alive").await?, order);
    let message = plane.get().await?.condition("Converged").message;
    assert!(!message.contains("allow-recreate"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_dropped_connection_keeps_the_last_known_health_and_deletes_nothing() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?).await?;
        plane.annotate("allow-recreate").await?;

        plane.cluster.workload.set_presence(Presence::Refusing).await?;

        plane.until_reason("WorkloadClusterReachable", "Unreachable").await?;
        crit.controller.restart().await?;
        until_passes(crit, &[&plane], 2).await?;
        let cut_off = plane.get().await?;
        assert_eq!([&cut_off["status"]["readyReplicas"], &cut_off["status"]["availableReplicas"]], [3, 3]);
        assert!(["Available", "Ready", "MachinesReady"].iter().all(|it| cut_off.is(it)), "{cut_off:?}");
        assert_eq!(until_held(crit, &plane, "WaitingForConnection", "").await?, "+++");

        // After the grace period the health is unknown, but Cluster API still reports the Machines as ready.
        crit.controller.set_flag(GRACE_PERIOD, "1ms").set_flag(SETTLE_TIME, "1ms").restart().await?;
        plane.until_reason("Available", "NotAvailable").await?;
        assert_left_alone(crit, &plane, "+++").await?;
        plane.cluster.workload.set_presence(Presence::Up).await?;
        plane.until_converged().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_plane_is_recreated_once_and_only_when_nothing_shows_that_it_runs() -> Result<()> {
    (Scenario::default().flag(GRACE_PERIOD, "1ms").flag(SETTLE_TIME, "1ms"))
        .run(async |crit| {
            let (plane, old) = run(draft(crit).await?).await?;
            let cluster = &plane.cluster;
            let allow = async |value| {
                plane.patch(json!({"metadata": {"annotations": {ALLOW_RECREATE: value}}})).await
            };
            cluster.set_remote_probe(true).await?;
            allow(Some("true")).await?;

            for machine in &old[..2] {
                crit.hosts.break_node(machine.name()).await?;
            }
            until_held(crit, &plane, "TooFewHealthy", "1 of 3").await?;
            crit.flag_for_remediation(old[0].name()).await?;
            crit.machine(old[1].name()).delete().await?;
            crit.machine(old[1].name()).until_gone().await?;
            assert_left_alone(crit, &plane, "+++-x").await?;

            crit.hosts.break_node(old[2].name()).await?;
            cluster.workload.set_presence(Presence::Refusing).await?;
            plane.until_reason("WorkloadClusterReachable", "Unreachable").await?;
            assert_left_alone(crit, &plane, "+++-x").await?;

            allow(None).await?;
            cluster.set_remote_probe(false).await?;
            let warning = "without snapshots, all of the cluster's data is lost";
            assert_eq!(until_held(crit, &plane, "TooFewHealthy", warning).await?, "+++-x");

            allow(Some("true")).await?;
            crit.machine(old[2].name()).until_gone().await?;
            cluster.workload.set_presence(Presence::Up).await?;
            let new = plane.until_converged().await?;
            assert!(crit.history().await?.order().ends_with("x+++"));

            // The annotation was consumed, so a plane without Machines is not recreated a second time.
            crit.controller.kill().await?;
            for machine in &new {
                crit.machine(machine.name()).delete().await?;
            }
            plane.until_machines("all have gone", <[_]>::is_empty).await?;
            crit.controller.start().await?;
            assert_eq!(until_held(crit, &plane, "TooFewHealthy", "0 of 3").await?.matches('+').count(), 6);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn no_value_but_true_allows_a_recreation() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.replicas(1)).await?;
        plane.set_version(NEXT_VERSION).await?;

        for value in ["", "1", "True", "false"] {
            plane.patch(json!({"metadata": {"annotations": {ALLOW_RECREATE: value}}})).await?;

            assert_eq!(until_held(crit, &plane, "SingleMember", "allow-recreate").await?, "+", "{value:?}");
        }
        assert!(plane.get().await?.condition("Converged").message.contains("data is lost"));
        Ok(())
    })
    .await
}

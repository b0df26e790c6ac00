//! What the command line selects.

use anyhow::Result;
use keelson_e2e_crit::{Scenario, has_node};
use keelson_harness::Kind;
use keelson_harness::witness::{new_token, stop, until_passes};
use serde_json::json;

use super::{cluster_with_credentials, count_objects, until_all_created};

#[tokio::test]
async fn each_controller_runs_alone() -> Result<()> {
    let scenario = Scenario::default().flag("--controllers", "controlplane");
    scenario
        .run(async |crit| {
            let plane =
                crit.plane(&cluster_with_credentials(crit, "alpha").await?).replicas(1).create().await?;
            until_all_created(&plane).await?;
            let config = crit.config_of(&plane.machines().await?[0]);
            config.until("has its Machine", |config| config.owner("Machine").is_some()).await?;
            until_passes(crit, &[&plane], 2).await?;
            stop(crit).await?;
            assert!(config.get().await?["status"].is_null());

            let token = new_token(crit).await?;
            crit.controller.set_flag("--controllers", "bootstrap").start().await?;

            plane.until_machines("the host has booted", |machines| machines.iter().all(has_node)).await?;
            let calls = token.calls()?;
            assert!(calls.iter().any(|call| call.resource == "critconfigs/status"), "{calls:#?}");
            assert!(!calls.iter().any(|call| call.resource.starts_with("critcontrolplanes")), "{calls:#?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_go_controllers_flags_start_it_and_a_watch_filter_picks_its_planes() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            crit.controller.unset_flag("--leader-elect").unset_flag("--diagnostics-address");
            for (flag, value) in [
                ("--metrics-addr", "127.0.0.1:0"),
                ("--enable-leader-election", "true"),
                ("--leader-election-lease-duration", "150s"),
                ("--leader-election-renew-deadline", "100s"),
                ("--leader-election-retry-period", "2s"),
                ("--critconfig-concurrency", "2"),
                ("--critcontrolplane-concurrency", "2"),
                ("--sync-period", "10m"),
                ("--profiler-address", ""),
                ("--webhook-port", "0"),
                ("--watch-filter", "ours"),
            ] {
                crit.controller.set_flag(flag, value);
            }
            let theirs = crit.plane(&cluster_with_credentials(crit, "beta").await?).create().await?;
            let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "ours"}}});
            let cluster = cluster_with_credentials(crit, "alpha").await?;
            cluster.core.patch(label.clone()).await?;
            let ours = crit.plane(&cluster).replicas(1).patch(label).create().await?;

            crit.controller.start().await?;

            ours.until_converged().await?;
            let lease = crit.api.within(&crit.installation.namespace).object(Kind::LEASE, &crit.namespace);
            assert_eq!(lease.get().await?["spec"]["leaseDurationSeconds"], 150);
            assert!(theirs.get().await?["status"].is_null());
            assert_eq!(count_objects(crit, &theirs.cluster).await?, [0; 3]);
            Ok(())
        })
        .await
}

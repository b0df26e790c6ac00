//! The health checks that must pass before a rollout continues.

use anyhow::Result;
use keelson_e2e_crit::{COMPONENTS, NEXT_VERSION, NODE, Scenario, Transition, scenario};
use keelson_harness::api_fault::{Calls, Outcome};
use keelson_harness::{Event, Object, Presence};
use serde_json::json;

use super::{FOR_EVER, draft, run, until_held, until_new_machine, until_provisioned};

#[tokio::test]
async fn any_one_pod_or_a_silent_node_holds_a_rollout() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?).await?;
        let hosts = &crit.hosts;
        let mut sick = old[2].name();
        hosts.break_node(sick).await?;
        until_held(crit, &plane, "WaitingForHealth", sick).await?;
        plane.set_version(NEXT_VERSION).await?;
        let is_warning = |event: &Event| {
            event.is_warning && event.reason == "ControlPlaneUnhealthy" && event.note.contains(sick)
        };
        plane.until_event("names the Machine", is_warning).await?;

        // Each fault is observed before the previous one is repaired, so the plane is never healthy.
        let mut last = None;
        for (machine, component) in old.iter().zip(COMPONENTS) {
            hosts.break_pod(machine.name(), component).await?;
            plane.until_reason("Converged", "TooFewHealthy").await?;
            match last.replace(component) {
                Some(component) => hosts.heal_pod(sick, component).await?,
                None => hosts.heal_node(sick).await?,
            }
            sick = machine.name();
            assert_eq!(until_held(crit, &plane, "WaitingForHealth", sick).await?, "+++", "{component}");
            let plane = plane.get().await?;
            assert_eq!([&plane["status"]["readyReplicas"], &plane["status"]["availableReplicas"]], [3, 3]);
            assert!(plane.is("Available") && plane.condition("MachinesReady").message.ends_with(sick));
        }

        // An unhealthy new Machine also blocks the deletion of an old Machine.
        hosts.hold_boots();
        hosts.heal_pod(sick, COMPONENTS[2]).await?;
        let added = until_new_machine(&plane, 4, &[]).await?;
        until_provisioned(crit, &added).await?;
        crit.controller.kill().await?;
        hosts.boot(&added).await?;
        hosts.break_pod(&added, COMPONENTS[0]).await?;
        crit.controller.start().await?;
        assert_eq!(until_held(crit, &plane, "WaitingForHealth", &added).await?, "++++");
        hosts.heal_pod(&added, COMPONENTS[0]).await?;
        until_new_machine(&plane, 4, &[]).await?;
        assert_eq!(crit.history().await?.names(Transition::Gone).len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nodes_count_by_their_machines_and_an_outage_is_a_condition() -> Result<()> {
    scenario(async |crit| {
        const MASTER: &str = "node-role.kubernetes.io/master";
        let (plane, old) = run(draft(crit).await?).await?;
        let (workload, nodes) = (&plane.cluster.workload, plane.cluster.workload.api().await?);
        let counts = |plane: &Object| {
            json!([plane["status"]["readyReplicas"], plane["status"]["unavailableReplicas"]])
        };

        workload.set_presence(Presence::Refusing).await?;

        assert_eq!(until_held(crit, &plane, "WaitingForConnection", "").await?, "+++");
        let cut_off = plane.get().await?;
        assert_eq!(cut_off.condition("WorkloadClusterReachable").reason, "Unreachable");
        assert!(cut_off.is("Synced"), "{cut_off:?}");

        let role = json!({MASTER: null, "node-role.kubernetes.io/control-plane": ""});
        nodes.object(NODE, old[0].name()).patch(json!({"metadata": {"labels": role}})).await?;
        let metadata = json!({"name": "stray", "labels": {MASTER: ""}});
        let stray = nodes.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await?;
        stray.patch_status(json!({"conditions": [{"type": "Ready", "status": "True"}]})).await?;
        workload.set_presence(Presence::Up).await?;

        let back = plane.until_true("WorkloadClusterReachable").await?;
        assert_eq!((counts(&back), back.is("Available")), (json!([3, 0]), true));

        plane.set_version(NEXT_VERSION).await?;
        assert_eq!(until_held(crit, &plane, "UnknownNode", "stray").await?, "+++");
        let events = plane.events().await?;
        let warns = |reason: &str, mention| {
            events.iter().any(|event| event.reason == reason && event.note.contains(mention))
        };
        assert!(warns("ControlPlaneUnhealthy", "stray") && !warns("ReconcileFailed", ""), "{events:#?}");
        stray.delete().await?;
        plane
            .until_machines("one is added", |machines| {
                machines.iter().any(|new| new["spec"]["version"] == NEXT_VERSION)
            })
            .await?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn clusters_that_are_known_to_hang_hold_up_no_other_plane() -> Result<()> {
    (Scenario::default().flag("--critcontrolplane-concurrency", "1"))
        .flag("--workload-timeout", FOR_EVER)
        .flag("--reconcile-timeout", FOR_EVER)
        .run(async |crit| {
            let (healthy, machines) = run(draft(crit).await?.replicas(1)).await?;
            let mut silent = Vec::new();
            for (name, comes_up) in [("lost", true), ("also-lost", true), ("never-up", false)] {
                let cluster = crit.cluster(name).create().await?;
                cluster.provide_credentials().await?;
                if !comes_up {
                    cluster.workload.set_presence(Presence::Refusing).await?;
                }
                let plane = crit.plane(&cluster).replicas(1).create().await?;
                plane.until_machines("it has one", |machines| machines.len() == 1).await?;
                if comes_up {
                    plane.until_converged().await?;
                    cluster.workload.set_presence(Presence::Refusing).await?;
                }
                plane.until_reason("WorkloadClusterReachable", "Unreachable").await?;
                silent.push(plane);
            }

            crit.controller.kill().await?;
            let mut hangs = Vec::new();
            for workload in silent.iter().map(|plane| &plane.cluster.workload) {
                hangs.push(workload.inject(Calls::all().instead(Outcome::Hang))?);
                workload.set_presence(Presence::Up).await?;
            }
            crit.controller.start().await?;
            for hang in &hangs {
                hang.wait_for_hits(1).await?;
            }

            crit.hosts.break_node(machines[0].name()).await?;
            healthy.until_reason("MachinesReady", "NotReady").await?;
            assert!(hangs.iter().all(|hang| hang.hits() == 1));
            Ok(())
        })
        .await
}

//! What Cluster API reads from a plane.

use anyhow::Result;
use keelson_e2e_crit::{CONFIG_MAP, NEXT_VERSION, NODE, VERSION, scenario};
use keelson_harness::witness::until_passes;
use keelson_harness::{Object, merge};
use serde_json::{Value, json};

use super::{draft, names, run, until_held, until_new_machine, until_provisioned};

fn without_conditions(plane: &Object) -> Value {
    let mut status = plane["status"].clone();
    merge(&mut status, json!({"conditions": null, "selector": null, "observedGeneration": null}));
    status
}

fn assert_conditions(plane: &Object, status: &str, types: &[&str]) {
    for type_ in types {
        assert_eq!(plane.condition(type_).status, status, "{type_} of {plane:?}");
    }
}

#[tokio::test]
async fn both_contracts_counters_and_conditions_follow_a_rollout_and_a_deletion() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?).await?;

        let converged = plane.get().await?;
        let mut expected = json!({
            "replicas": 3, "readyReplicas": 3, "availableReplicas": 3, "unavailableReplicas": 0,
            "updatedReplicas": 3, "upToDateReplicas": 3,
            "ready": true, "initialized": true, "initialization": {"controlPlaneInitialized": true},
            "version": VERSION, "versions": [{"version": VERSION, "replicas": 3}],
        });
        assert_eq!(without_conditions(&converged), expected);
        let good = ["Available", "Ready", "CertificatesAvailable", "MachinesReady", "MachinesUpToDate"];
        assert_conditions(&converged, "True", &good);
        let activities = ["RollingOut", "ScalingUp", "ScalingDown", "Remediating", "Deleting", "Paused"];
        assert_conditions(&converged, "False", &activities);
        let selector = converged.text("/status/selector");
        let selected = crit.kubectl(&["get", "machines", "-oname", "-l", selector]).await?.success()?.stdout;
        assert!(names(&old).iter().all(|name| selected.contains(name)), "{selected}");
        // Polling a converged plane writes nothing.
        until_passes(crit, &[&plane], 2).await?;
        assert_eq!(plane.get().await?, converged);

        crit.hosts.hold_boots();
        plane.set_version(NEXT_VERSION).await?;

        let added = until_new_machine(&plane, 4, &[]).await?;
        until_held(crit, &plane, "WaitingForHealth", &added).await?;
        let rolling = plane.get().await?;
        let changes = json!({
            "replicas": 4, "unavailableReplicas": 1, "updatedReplicas": 1, "upToDateReplicas": 1,
            "versions": [{"version": VERSION, "replicas": 3}, {"version": NEXT_VERSION, "replicas": 1}],
        });
        merge(&mut expected, changes);
        assert_eq!(without_conditions(&rolling), expected);
        assert_conditions(&rolling, "True", &["Available", "RollingOut"]);
        assert_conditions(&rolling, "False", &["MachinesReady", "MachinesUpToDate"]);
        crit.machine(&added).until_true("UpToDate").await?;
        crit.machine(old[0].name()).until_reason("UpToDate", "NotUpToDate").await?;

        crit.hosts.hold_deletions();
        plane.delete().await?;

        let deleting = plane.until_true("Deleting").await?;
        assert_eq!(
            json!([deleting["status"]["ready"], deleting["status"]["readyReplicas"]]),
            json!([false, 0])
        );
        assert_conditions(&deleting, "False", &["Available", "RollingOut", "Converged"]);
        let calls = plane.cluster.workload.calls()?.len();
        crit.hosts.release_deletions();
        plane.until_gone().await?;
        assert_eq!(plane.cluster.workload.calls()?.len(), calls);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_counters_follow_the_machines_conditions_and_not_their_nodes() -> Result<()> {
    scenario(async |crit| {
        let (plane, machines) = run(draft(crit).await?.replicas(1)).await?;
        let counts = |plane: &Object| {
            json!(
                ["readyReplicas", "availableReplicas", "unavailableReplicas"]
                    .map(|name| &plane["status"][name])
            )
        };

        // Cluster API does this when a readiness gate is not met.
        crit.hosts.set_ready(machines[0].name(), false).await?;

        plane.until("counts none as ready", |plane| counts(plane) == json!([0, 0, 1])).await?;
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Ready", "message": "",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        });
        crit.machine(machines[0].name()).set_conditions(&[ready]).await?;
        plane.until("counts it as ready alone", |plane| counts(plane) == json!([1, 0, 0])).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn crits_config_map_initialises_a_plane_permanently_and_no_network_plugin_is_needed() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        let plane = draft(crit).await?.replicas(1).create().await?;
        let waiting = plane.until_reason("Converged", "WaitingForFirstStart").await?;
        assert!(waiting.is("Synced") && !waiting.is("WorkloadClusterReachable"), "{waiting:?}");
        let (nodes, system) = (plane.cluster.workload.api().await?, plane.cluster.workload.system().await?);

        let reachable = plane.until_true("WorkloadClusterReachable").await?;

        assert_eq!(
            json!([reachable["status"]["initialized"], reachable["status"]["version"]]),
            json!([false, null])
        );
        let machine = until_new_machine(&plane, 1, &[]).await?;
        until_provisioned(crit, &machine).await?;
        crit.controller.kill().await?;
        crit.hosts.boot(&machine).await?;
        crit.hosts.set_ready(&machine, false).await?;
        let no_network = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        nodes.object(NODE, &machine).patch_status(no_network).await?;
        crit.controller.start().await?;

        let status = &plane.until_true("Available").await?["status"];
        assert_eq!(
            json!([status["initialized"], status["ready"], status["version"]]),
            json!([true, false, VERSION])
        );

        system.object(CONFIG_MAP, "crit-config").delete().await?;
        until_passes(crit, &[&plane], 2).await?;
        assert_eq!(plane.get().await?["status"], *status);
        Ok(())
    })
    .await
}

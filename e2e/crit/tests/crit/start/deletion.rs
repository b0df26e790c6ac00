//! Deleting a plane.

use anyhow::Result;
use keelson_e2e_crit::{CERTIFICATES, Scenario};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::{ApiProxy, Object};
use serde_json::json;

use super::{count_objects, ensure_order, inherited_plane, owners};

#[tokio::test]
async fn deletion_waits_for_pause_workers_and_pools_but_needs_no_infrastructure_or_valid_spec() -> Result<()>
{
    let scenario = Scenario::default().flag("--controllers", "controlplane").stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 3).await?;
            let (cluster, proxy) = (&plane.cluster, ApiProxy::interpose(crit).await?);
            let worker = crit.worker(cluster, "worker").create().await?;
            crit.worker(&crit.cluster("beta").create().await?, "unrelated").create().await?;
            plane.patch(json!({"spec": {"critConfigSpec": {"config": "kind: [unclosed"}}})).await?;
            cluster
                .core
                .patch_status(json!({"initialization": {"infrastructureProvisioned": false}}))
                .await?;
            cluster.set_paused(true).await?;
            plane.delete().await?;
            let waits = |plane: &Object| plane.condition("Deleting").message.contains("other Machines");

            crit.controller.start().await?;

            assert!(!plane.until_true("Paused").await?.is("Deleting"));
            cluster.set_paused(false).await?;
            let object = plane.until("waits for the worker", waits).await?;
            assert!(object["status"]["readyReplicas"] == 0 && !object.is("Available"), "{object:?}");

            crit.controller.kill().await?;
            let pool = crit.pool(cluster, "pool").create().await?;
            worker.core.delete().await?;
            worker.core.until_gone().await?;
            plane.patch_status(json!({"conditions": null})).await?;
            crit.controller.start().await?;

            plane.until("waits for the pool", waits).await?;
            ensure_order(crit, "+++").await?;

            let refusal = proxy.inject(calls("delete", "machines").instead(Outcome::Status(500)));
            crit.hosts.hold_deletions();
            pool.core.delete().await?;
            plane.until_event("warns", |event| event.is_warning && event.reason == "FailedDelete").await?;
            refusal.clear();

            plane.until_machines("all are deleted", |all| all.iter().all(Object::is_deleting)).await?;
            plane
                .until("waits for them", |its| its.condition("Deleting").message.contains("its Machines"))
                .await?;
            crit.hosts.release_deletions();
            plane.until_gone().await?;
            for suffix in CERTIFICATES.into_iter().chain(["kubeconfig"]) {
                cluster.secret(suffix).until_gone().await?;
            }
            assert_eq!(cluster.workload.calls()?, []);
            ensure_order(crit, "+++---xxx").await
        })
        .await
}

#[tokio::test]
async fn a_plane_whose_cluster_is_gone_deletes_its_machines() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 1).await?;
            plane.cluster.core.patch(json!({"metadata": {"finalizers": null}})).await?;
            plane.cluster.core.delete().await?;
            plane.cluster.core.until_gone().await?;
            plane.delete().await?;

            crit.controller.start().await?;

            plane.until_gone().await?;
            assert_eq!(count_objects(crit, &plane.cluster).await?, [0; 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_move_or_an_orphaning_delete_destroys_no_machine() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let (moved, orphaning) =
                (inherited_plane(crit, "alpha", 1).await?, inherited_plane(crit, "beta", 1).await?);
            let marker = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
            // The extra finalizer keeps the plane in place, so the garbage collector does not delete its
            // Machines.
            let finalizers = ["crit.controlplane.cluster.x-k8s.io", "example.com/hold"];
            moved.patch(json!({"metadata": {"annotations": marker, "finalizers": finalizers}})).await?;
            crit.controller.start().await?;
            orphaning.until_converged().await?;

            moved.delete().await?;
            crit.kubectl(&["delete", "ccp", orphaning.name(), "--cascade=orphan", "--wait=false"])
                .await?
                .success()?;

            moved
                .until("has lost the controller's finalizer", |plane| {
                    plane.finalizers() == ["example.com/hold"]
                })
                .await?;
            orphaning.until_gone().await?;
            ensure_order(crit, "++").await?;
            assert_eq!(owners(&orphaning.machines().await?[0]).len(), 0);
            Ok(())
        })
        .await
}

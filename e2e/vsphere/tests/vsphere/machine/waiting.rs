//! What a machine waits for before it gets a VSphereVM, and before its deletion ends.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Settings};
use keelson_e2e_vsphere::{BOOTSTRAP_DATA, Scenario, VSPHERE_VM, scenario};
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::{PROVISIONED, running, until_not_ready, worker};

const FINALIZER: &str = "vspheremachine.infrastructure.cluster.x-k8s.io";

#[tokio::test]
async fn a_machine_waits_for_the_cluster_then_the_control_plane_then_its_bootstrap_data() -> Result<()> {
    let scenario = Scenario::default().without_core();
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.cluster("alpha").create().await?;
            let draft = |name| vsphere.machine(&cluster, name).without_bootstrap_data();
            let (first, node) =
                (draft("first").control_plane().create().await?, draft("node").create().await?);
            for machine in [&first, &node] {
                let infra = machine.infra.until_reason(PROVISIONED, "WaitingForClusterInfrastructureReady");
                assert_eq!(infra.await?.finalizers(), [FINALIZER]);
            }

            cluster.mark_provisioned().await?;
            first.infra.until_reason(PROVISIONED, "WaitingForBootstrapData").await?;
            node.infra.until_reason(PROVISIONED, "WaitingForControlPlaneInitialized").await?;
            cluster.core.patch_status(json!({"initialization": {"controlPlaneInitialized": true}})).await?;
            node.infra.until_reason(PROVISIONED, "WaitingForBootstrapData").await?;
            assert_eq!(vsphere.api.list(VSPHERE_VM).await?, []);

            node.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
            running(vsphere, &node).await?;
            first.delete().await?;
            assert_eq!(vsphere.vcenter.vms_cloned(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_unowned_or_paused_machine_is_left_alone_even_when_it_is_deleted() -> Result<()> {
    let scenario = Scenario::default().flag("--sync-period", "300ms");
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let draft = |name, metadata| vsphere.machine(&cluster, name).infra(json!({"metadata": metadata}));
            let unowned = json!({"ownerReferences": [], "finalizers": [FINALIZER]});
            let unowned = draft("unowned", unowned).create().await?;
            let paused = json!({"annotations": {"cluster.x-k8s.io/paused": ""}});
            let paused = draft("paused", paused).create().await?;
            paused.infra.until_true("Paused").await?;
            until_passes(vsphere, &[&unowned.infra, &paused.infra], 2).await?;
            assert_eq!(vsphere.api.list(VSPHERE_VM).await?, []);
            unowned.delete().await?;

            let owners = [paused.core.get().await?.as_controller(), cluster.infra.get().await?.as_owner()];
            paused.infra.patch(json!({"metadata": {"annotations": null, "ownerReferences": owners}})).await?;
            running(vsphere, &paused).await?;
            assert_eq!(paused.infra.get().await?["metadata"]["ownerReferences"], json!(owners[..1]));

            cluster.set_paused(true).await?;
            paused.infra.delete().await?;
            until_passes(vsphere, &[&paused.infra], 2).await?;
            assert!(!vsphere.vsphere_vm(&paused).get().await?.is_deleting());
            cluster.set_paused(false).await?;
            paused.infra.until_gone().await
        })
        .await
}

#[tokio::test]
async fn a_shutdown_that_hangs_is_ended_by_an_edit_of_the_machine_or_of_its_vsphere_vm() -> Result<()> {
    let scenario =
        Scenario::default().settings(Settings { guests_ignore_shutdown: true, ..Settings::default() });
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let soft = async |name| worker(vsphere, &cluster, name, json!({"powerOffMode": "soft"})).await;
            let (one, two) = (soft("one").await?, soft("two").await?);

            for (machine, edited) in [(&one, one.infra.clone()), (&two, vsphere.vsphere_vm(&two))] {
                running(vsphere, machine).await?;
                machine.infra.delete().await?;
                until_not_ready(&machine.infra, "waiting for the guest").await?;
                let hurry = json!({"powerOffMode": "trySoft", "guestSoftPowerOffTimeoutSeconds": 2});
                edited.patch(json!({"spec": hurry})).await?;
                machine.infra.until_gone().await?;
            }
            assert_eq!(vsphere.vcenter.calls_to(Method::PowerOffVm).len(), 2);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deleted_machine_says_what_its_vm_waits_for_and_outlasts_it() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        running(vsphere, &machine).await?;
        let destruction = vsphere.vcenter.hold_tasks(Calls::to(Method::Destroy));

        machine.infra.delete().await?;

        let infra = until_not_ready(&machine.infra, "VirtualMachine.destroy").await?;
        assert_eq!(infra.condition(PROVISIONED).reason, "Deleting");
        destruction.release().await?;
        machine.infra.until_gone().await?;
        assert_eq!(vsphere.api.list(VSPHERE_VM).await?, []);
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        Ok(())
    })
    .await
}

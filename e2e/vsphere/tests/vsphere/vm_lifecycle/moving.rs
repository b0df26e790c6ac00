//! Pausing, and `clusterctl move`.

use anyhow::Result;
use keelson_e2e_vsphere::Vsphere;
use keelson_e2e_vsphere::vcsim::{Calls, Method};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::{Object, merge};
use serde_json::{Value, json};

use super::{annotated, another_pass, clones, cloning, exposing_duplicates, running, until_ready, vm_names};

const PAUSED: &str = "cluster.x-k8s.io/paused";
const FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

#[tokio::test]
async fn each_kind_of_pause_holds_provisioning_and_deletion_until_it_ends() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for name in ["by-cluster", "by-itself"] {
                let clone = vsphere.vcenter.hold_tasks(cloning(name));
                let machine = vsphere.machine(&cluster, name).create().await?;
                let object = vsphere.vsphere_vm(&machine);
                let set_paused = async |paused: bool| match name {
                    "by-cluster" => cluster.set_paused(paused).await,
                    _ => object.patch(annotated(PAUSED, paused.then_some(""))).await.map(drop),
                };
                clone.wait_for_tasks(1).await?;
                set_paused(true).await?;
                object.until_true("Paused").await?;
                let before = vsphere.vcenter.changes().len();
                clone.release().await?;
                another_pass(vsphere, &object).await?;
                assert_eq!(vsphere.vcenter.changes().len(), before, "{name}");
                set_paused(false).await?;
                until_ready(vsphere, &machine).await?;

                set_paused(true).await?;
                machine.infra.delete().await?;
                object.delete().await?;
                assert!(another_pass(vsphere, &object).await?.is("Paused"));
                assert!(vsphere.vm_of(&machine).await?.is_on());
                set_paused(false).await?;
                machine.infra.until_gone().await?;
                assert_eq!((vm_names(vsphere).await?.len(), clones(vsphere, name)), (0, 1));
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_paused_machine_keeps_its_vm_until_the_pause_ends() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, _) = running(vsphere, &cluster, "worker").await?;
            machine.infra.patch(annotated(PAUSED, "")).await?;

            machine.infra.delete().await?;

            assert!(another_pass(vsphere, &machine.infra).await?.is("Paused"));
            assert!(!vsphere.vsphere_vm(&machine).get().await?.is_deleting());
            machine.infra.patch(annotated(PAUSED, Value::Null)).await?;
            machine.infra.until_gone().await?;
            assert_eq!(vm_names(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_object_deleted_for_a_move_leaves_its_vm_running() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, _) = running(vsphere, &cluster, "worker").await?;
            let (object, before) = (vsphere.vsphere_vm(&machine), vsphere.vcenter.changes().len());

            // The Cluster is not paused, so the annotation alone protects the VM.
            for moved in [&object, &machine.infra] {
                moved.patch(annotated(FOR_MOVE, "")).await?;
            }
            machine.infra.delete().await?;

            object.until_gone().await?;
            assert_eq!(vsphere.vcenter.changes().len(), before);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_moved_machine_finds_its_vm_and_changes_nothing() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for (name, lost) in [("whole", json!({})), ("bare", json!({"spec": {"biosUUID": null}}))] {
                let (machine, vm) = running(vsphere, &cluster, name).await?;
                let (original, before) = (machine.infra.get().await?, vsphere.vcenter.changes().len());

                move_machine(vsphere, &cluster, &machine, lost).await?;

                assert_eq!(until_ready(vsphere, &machine).await?.id, vm.id);
                assert_eq!(
                    machine.infra.get().await?["status"]["addresses"],
                    original["status"]["addresses"]
                );
                assert_ne!(vsphere.vsphere_vm(&machine).get().await?.text("/metadata/uid"), vm.instance_uuid);
                assert_eq!(vsphere.vcenter.changes().len(), before);
                machine.delete().await?;
                assert_eq!(vm_names(vsphere).await?.len(), 0);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_moved_during_its_clone_goes_on_with_that_vm() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", "1ms")
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let clone = vsphere.vcenter.hold_tasks(Calls::to(Method::CloneVm));
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            let object = vsphere.vsphere_vm(&machine);
            clone.wait_for_tasks(1).await?;

            move_machine(vsphere, &cluster, &machine, json!({})).await?;

            object.until_reason("Paused", "NotPaused").await?;
            another_pass(vsphere, &object).await?;
            clone.release().await?;
            until_ready(vsphere, &machine).await?;
            assert_eq!(clones(vsphere, "worker"), 1);
            Ok(())
        })
        .await
}

/// Replaces both objects with copies that have new UIDs and no status. `lost` is merged into the VSphereVM.
async fn move_machine(vsphere: &Vsphere, cluster: &Cluster, machine: &Machine, lost: Value) -> Result<()> {
    let object = vsphere.vsphere_vm(machine);
    cluster.set_paused(true).await?;
    let (infra, vm) = (machine.infra.until_true("Paused").await?, object.until_true("Paused").await?);
    for original in [&object, &machine.infra] {
        original.patch(annotated(FOR_MOVE, "")).await?;
        original.force_out().await?;
    }
    let owner = vsphere.api.create(copy_of(&infra)).await?.get().await?.as_owner();
    let mut vm = copy_of(&vm);
    merge(&mut vm, json!({"metadata": {"ownerReferences": [owner]}}));
    merge(&mut vm, lost);
    vsphere.api.create(vm).await?;
    cluster.set_paused(false).await
}

fn copy_of(object: &Object) -> Value {
    let mut copy = object.0.clone();
    let assigned = json!({"uid": null, "resourceVersion": null, "managedFields": null});
    merge(&mut copy, json!({"metadata": assigned, "status": null}));
    copy
}

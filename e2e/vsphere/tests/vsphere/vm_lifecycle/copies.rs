//! Copies of objects, and copies of VMs.

use anyhow::Result;
use keelson_e2e_vsphere::{BOOTSTRAP_DATA, Vsphere};
use keelson_harness::Object;
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::capi::{Cluster, Machine};
use serde_json::{Value, json};

use super::{
    RECORD, annotated, another_pass, changes_to, clones, exposing_duplicates, running, until_ready,
    until_shown, vm_names,
};

async fn copy(vsphere: &Vsphere, cluster: &Cluster, name: &str, fields: Value) -> Result<Machine> {
    vsphere.machine(cluster, name).infra(fields).create().await
}

async fn until_refused(machine: &Machine, original: &str) -> Result<Object> {
    let names_original = |it: &Object| !it.is("Ready") && it.condition("Ready").message.contains(original);
    machine.infra.until(&format!("names {original}"), names_original).await
}

#[tokio::test]
async fn a_copy_of_a_machine_is_refused_and_is_deleted_without_touching_the_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (original, vm) = running(vsphere, &cluster, "worker").await?;
            let (stored, before) = (original.infra.get().await?, vsphere.vcenter.changes().len());
            let whole = json!({"metadata": {"annotations": stored["metadata"]["annotations"]}, "spec": stored["spec"]});

            for (name, fields) in [("spec", json!({"spec": stored["spec"]})), ("whole", whole)] {
                let copy = copy(vsphere, &cluster, name, fields).await?;
                until_refused(&copy, &format!("{}/worker", vsphere.namespace)).await?;
                copy.delete().await?;
            }

            assert_eq!(vsphere.vcenter.changes().len(), before);
            assert_eq!(until_ready(vsphere, &original).await?.id, vm.id);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_copy_is_refused_even_when_the_original_is_in_another_management_cluster() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (original, vm) = running(vsphere, &cluster, "worker").await?;
            let (infra, mut object) =
                (original.infra.get().await?, vsphere.vsphere_vm(&original).get().await?.as_restored());
            orphan_vm(vsphere, &original).await?;
            let before = changes_to(vsphere, &vm);

            let by_spec = copy(vsphere, &cluster, "copy", json!({"spec": infra["spec"]})).await?;
            object["metadata"]["name"] = "stray".into();
            let stray = vsphere.api.create(object).await?;

            until_refused(&by_spec, &format!("{}/worker", vsphere.namespace)).await?;
            by_spec.delete().await?;
            stray.delete().await?;
            stray.until_gone().await?;
            assert_eq!((changes_to(vsphere, &vm), vm_names(vsphere).await?), (before, vec!["worker".into()]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_copy_without_the_provider_id_gets_a_vm_of_its_own() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (original, _) = running(vsphere, &cluster, "worker").await?;
            let annotations = original.infra.get().await?["metadata"]["annotations"].clone();

            let copy =
                copy(vsphere, &cluster, "copy", json!({"metadata": {"annotations": annotations}})).await?;

            until_ready(vsphere, &copy).await?;
            copy.delete().await?;
            assert_eq!(vm_names(vsphere).await?, ["worker"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn two_management_clusters_with_one_name_folder_and_bootstrap_data_share_no_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (first, vm) = running(vsphere, &cluster, "worker").await?;
            orphan_vm(vsphere, &first).await?;
            let before = changes_to(vsphere, &vm);

            let second = vsphere.machine(&cluster, "worker").create().await?;

            until_shown(vsphere, &second, "has that name already").await?;
            second.delete().await?;
            assert_eq!((changes_to(vsphere, &vm), clones(vsphere, "worker")), (before, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_from_a_backup_that_predates_its_vspherevm_finds_its_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let machine = vsphere.machine(&cluster, "worker").without_bootstrap_data().create().await?;
            machine.infra.until("has its finalizer", |it| !it.finalizers().is_empty()).await?;
            let backup = Backup::of(&[&machine.infra]).await?;
            machine.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
            machine.infra.until_true("Ready").await?;

            vsphere.controller.kill().await?;
            vsphere.vsphere_vm(&machine).force_out().await?;
            backup.restore(&vsphere.api).await?;
            set_controller(&machine.infra, &machine.core).await?;
            vsphere.controller.start().await?;

            machine.infra.until_true("Ready").await?;
            machine.delete().await?;
            assert_eq!((vsphere.vcenter.vms().await?.len(), clones(vsphere, "worker")), (0, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_replica_is_left_alone_when_the_original_is_deleted_with_its_vspherevm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, vm) = running(vsphere, &cluster, "worker").await?;
            let (object, replica) = (vsphere.vsphere_vm(&machine), vsphere.vcenter.replicate(&vm).await?);

            object.delete().await?;

            until_shown(vsphere, &machine, "it is a copy").await?;
            // Without any record, it is still in the wrong folder.
            object.patch(annotated(RECORD, Value::Null)).await?;
            until_shown(vsphere, &machine, "it may be a copy").await?;
            another_pass(vsphere, &object).await?;
            machine.delete().await?;
            assert_eq!(vsphere.vm_of(&machine).await?.id, replica.id);
            assert_eq!(changes_to(vsphere, &replica), []);
            Ok(())
        })
        .await
}

/// Removes the machine's objects behind the controller's back, and leaves its VM running.
async fn orphan_vm(vsphere: &Vsphere, machine: &Machine) -> Result<()> {
    vsphere.controller.kill().await?;
    for object in [&vsphere.vsphere_vm(machine), &machine.infra, &machine.bootstrap, &machine.core] {
        object.force_out().await?;
    }
    vsphere.controller.start().await
}

//! Objects that come back from a backup, with no UID, owner or status.

use std::time::Instant;

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, NETWORK, Outcome};
use keelson_e2e_vsphere::{BOOTSTRAP_DATA, IP_ADDRESS_CLAIM, Vsphere};
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::capi::Machine;
use serde_json::{Value, json};

use super::{
    DENIED, PROVISIONED, RECORD, SETTLE_TIME, annotated, another_pass, changes_to, clones, deny_reads,
    exposing_duplicates, running, until_ready, until_shown, vm_names,
};

async fn back_up(vsphere: &Vsphere, machine: &Machine) -> Result<Backup> {
    Backup::of(&[&machine.infra, &vsphere.vsphere_vm(machine)]).await
}

/// Stops the controller, and removes the records, so that the objects look like the Go controller's.
async fn remove_records(vsphere: &Vsphere, machine: &Machine) -> Result<()> {
    vsphere.controller.kill().await?;
    for object in [&machine.infra, &vsphere.vsphere_vm(machine)] {
        for annotation in [RECORD, "keelson/machine"] {
            object.patch(annotated(annotation, Value::Null)).await?;
        }
    }
    Ok(())
}

/// Restores the backup and starts the controller, which must have been stopped.
async fn restore(vsphere: &Vsphere, machine: &Machine, backup: &Backup) -> Result<()> {
    backup.restore(&vsphere.api).await?;
    set_controller(&machine.infra, &machine.core).await?;
    vsphere.controller.start().await
}

#[tokio::test]
async fn a_restored_machine_takes_its_vm_back_untouched_and_not_its_replica() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for name in ["recorded", "of-go"] {
                let (machine, vm) = running(vsphere, &cluster, name).await?;
                let (replica, before) =
                    (vsphere.vcenter.replicate(&vm).await?, vsphere.vcenter.changes().len());
                match name {
                    "of-go" => remove_records(vsphere, &machine).await?,
                    _ => vsphere.controller.kill().await?,
                }
                let backup = back_up(vsphere, &machine).await?;

                restore(vsphere, &machine, &backup).await?;

                let infra = machine.infra.until_true("Ready").await?;
                assert_eq!(vsphere.vcenter.changes().len(), before);
                for object in [infra, vsphere.vsphere_vm(&machine).get().await?] {
                    let record: Value = serde_json::from_str(object.annotation(RECORD).unwrap_or_default())?;
                    assert_eq!([&record["instanceUUID"], &record["ref"]], [&vm.instance_uuid, &vm.id.id]);
                }

                vsphere.controller.kill().await?;
                vsphere.vcenter.remove(&vm).await?;
                restore(vsphere, &machine, &backup).await?;
                machine.infra.until_reason(PROVISIONED, "NotFoundByBIOSUUID").await?;
                until_shown(vsphere, &machine, "a copy").await?;
                machine.delete().await?;
                assert_eq!(vsphere.vm_of(&machine).await?.id, replica.id);
                assert_eq!(changes_to(vsphere, &replica), []);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_backup_from_before_the_clone_still_finds_the_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let devices = |device: Value| json!({"network": {"devices": [device]}});
            let machine = vsphere.machine(&cluster, "worker").spec(devices(json!({"networkName": NETWORK})));
            let machine = machine.create().await?;
            machine.infra.until_reason(PROVISIONED, "WaitingForStaticIPAllocation").await?;
            let backup = back_up(vsphere, &machine).await?;
            machine
                .infra
                .patch(json!({"spec": devices(json!({"networkName": NETWORK, "dhcp4": true}))}))
                .await?;
            until_ready(vsphere, &machine).await?;
            vsphere.controller.kill().await?;

            restore(vsphere, &machine, &backup).await?;
            machine.delete().await?;

            assert_eq!((vm_names(vsphere).await?.len(), clones(vsphere, "worker")), (0, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_that_is_deleted_while_its_restore_is_paused_destroys_its_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for name in ["recorded", "of-go", "without-vspherevm"] {
                let (machine, _) = running(vsphere, &cluster, name).await?;
                let object = vsphere.vsphere_vm(&machine);
                match name {
                    "of-go" => remove_records(vsphere, &machine).await?,
                    _ => vsphere.controller.kill().await?,
                }
                cluster.set_paused(true).await?;
                back_up(vsphere, &machine).await?.restore(&vsphere.api).await?;
                if name == "without-vspherevm" {
                    object.force_out().await?;
                }
                vsphere.controller.start().await?;

                machine.infra.delete().await?;
                assert!(another_pass(vsphere, &machine.infra).await?.is("Paused"));
                cluster.set_paused(false).await?;

                machine.infra.until_gone().await?;
                assert_eq!((object.find().await?, vm_names(vsphere).await?), (None, vec![]), "{name}");
            }
            cluster.infra.delete().await?;
            cluster.infra.until_gone().await
        })
        .await
}

#[tokio::test]
async fn an_address_claim_that_lost_its_owner_is_still_deleted_with_its_vm() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let (cluster, pool) = (vsphere.ready_cluster("alpha").await?, vsphere.ip_pool("nodes").serving());
            let device = json!({"networkName": NETWORK, "addressesFromPools": [pool.reference()]});
            let machine = vsphere.machine(&cluster, "worker").spec(json!({"network": {"devices": [device]}}));
            let machine = machine.create().await?;
            until_ready(vsphere, &machine).await?;
            let claim = vsphere.api.object(IP_ADDRESS_CLAIM, "worker-0-0");
            vsphere.controller.kill().await?;
            claim.patch(json!({"metadata": {"ownerReferences": null}})).await?;

            machine.infra.delete().await?;
            vsphere.vsphere_vm(&machine).delete().await?;
            vsphere.controller.start().await?;

            claim.until_gone().await
        })
        .await
}

#[tokio::test]
async fn a_deleted_machine_from_a_backup_that_predates_its_vspherevm_searches_and_never_clones() -> Result<()>
{
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for (name, cloned) in [("cloned-since", 1), ("never-cloned", 0)] {
                let machine = vsphere.machine(&cluster, name).without_bootstrap_data().create().await?;
                machine.infra.until("has its finalizer", |it| !it.finalizers().is_empty()).await?;
                let backup = Backup::of(&[&machine.infra]).await?;
                if cloned > 0 {
                    machine.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
                    until_ready(vsphere, &machine).await?;
                }
                vsphere.controller.kill().await?;
                vsphere.vsphere_vm(&machine).force_out().await?;
                backup.restore(&vsphere.api).await?;
                machine.infra.delete().await?;
                let denial = Calls::to(Method::FindByUuid).instead(Outcome::fault("NoPermission", DENIED));
                let denial = vsphere.vcenter.inject(denial);

                vsphere.controller.start().await?;

                until_shown(vsphere, &machine, DENIED).await?;
                denial.clear();
                machine.infra.until_gone().await?;
                assert_eq!((vm_names(vsphere).await?, clones(vsphere, name)), (vec![], cloned));
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_restored_machine_whose_vm_the_account_cannot_see_is_held() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", "1ms")
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, vm) = running(vsphere, &cluster, "worker").await?;
            vsphere.controller.kill().await?;
            vsphere.vcenter.hide(&vm.id);
            let denial = deny_reads(vsphere, &vm.id);
            restore(vsphere, &machine, &back_up(vsphere, &machine).await?).await?;

            machine.infra.delete().await?;

            vsphere.vsphere_vm(&machine).until_reason(PROVISIONED, "Deleting").await?;
            until_shown(vsphere, &machine, DENIED).await?;
            vsphere.vcenter.reveal(&vm.id);
            denial.clear();
            machine.infra.until_gone().await?;
            assert_eq!(vm_names(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn with_no_record_a_vm_is_gone_only_after_two_searches_of_a_folder_that_can_be_seen() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let folder = vsphere.vcenter.add_folder("/DC0/vm/nodes").await?;
            let machine =
                vsphere.machine(&cluster, "worker").spec(json!({"folder": "nodes"})).create().await?;
            let vm = until_ready(vsphere, &machine).await?;
            remove_records(vsphere, &machine).await?;
            vsphere.vcenter.remove(&vm).await?;
            vsphere.vcenter.hide(&folder);
            restore(vsphere, &machine, &back_up(vsphere, &machine).await?).await?;

            machine.infra.delete().await?;

            vsphere.vsphere_vm(&machine).until_reason(PROVISIONED, "Deleting").await?;
            until_shown(vsphere, &machine, "the VM may be there").await?;
            let revealed = Instant::now();
            vsphere.vcenter.reveal(&folder);
            machine.infra.until_gone().await?;
            assert!(revealed.elapsed() >= SETTLE_TIME);
            Ok(())
        })
        .await
}

//! A VM is destroyed with the disks that its clone made, and with no others.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, MethodFault, Vm, VmSeed, Xml};
use keelson_e2e_vsphere::{Vsphere, scenario};
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::capi::Machine;
use serde_json::json;

use super::{changes_to, running, until_ready, until_shown};

const VOLUME: &str = "[LocalDS_0] kubevols/data.vmdk";

/// Deletes the machine. Returns its VM as it was when vCenter was asked to destroy it.
async fn as_destroyed(vsphere: &Vsphere, machine: &Machine) -> Result<Vm> {
    let destroy = vsphere.vcenter.hold_tasks(Calls::to(Method::Destroy));
    machine.infra.delete().await?;
    destroy.wait_for_tasks(1).await?;
    let doomed = vsphere.vm_of(machine).await?;
    destroy.release().await?;
    machine.infra.until_gone().await.map(|()| doomed)
}

#[tokio::test]
async fn volumes_are_detached_with_their_files_kept_and_their_snapshots_merged() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let (machine, vm) = running(vsphere, &cluster, "worker").await?;
        let first_class = Xml::new("vDiskId").leaf("id", "0b9a6d3e");
        vcenter.add_disk(&vm.id, 1, VOLUME, "persistent", None).await?;
        vcenter.add_disk(&vm.id, 2, "", "independent_persistent", None).await?;
        vcenter.add_disk(&vm.id, 3, "", "persistent", Some(first_class)).await?;
        vcenter.run_task(&Xml::call("CreateSnapshot_Task", &vm.id).leaf("name", "backup")).await?;

        let doomed = as_destroyed(vsphere, &machine).await?;

        assert_eq!(doomed.disk_files(), vm.disk_files());
        let changes = vcenter.changes();
        let [.., merge, detach, _destroy] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!(merge.name, "RemoveAllSnapshots_Task");
        assert_eq!(detach.xml.texts("spec/deviceChange/operation"), ["remove"; 3]);
        assert_eq!(detach.xml.texts("spec/deviceChange/fileOperation"), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_backup_from_during_the_clone_does_not_take_a_later_volume_for_the_vms_own() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        for name in ["running", "stopped"] {
            let clone = vcenter.hold_tasks(Calls::to(Method::CloneVm).times(1));
            let machine = vsphere.machine(&cluster, name).create().await?;
            clone.wait_for_tasks(1).await?;
            let backup = Backup::of(&[&machine.infra, &vsphere.vsphere_vm(&machine)]).await?;
            clone.release().await?;
            until_ready(vsphere, &machine).await?;
            let vm = vsphere.vm_of(&machine).await?;
            vcenter
                .add_disk(&vm.id, 1, &format!("[LocalDS_0] kubevols/{name}.vmdk"), "persistent", None)
                .await?;
            vsphere.controller.kill().await?;
            if name == "stopped" {
                vcenter.power_off(&vm.id).await?;
            }

            backup.restore(&vsphere.api).await?;
            set_controller(&machine.infra, &machine.core).await?;
            vsphere.controller.start().await?;
            until_ready(vsphere, &machine).await?;

            assert_eq!(as_destroyed(vsphere, &machine).await?.disk_files(), vm.disk_files(), "{name}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_vm_is_not_destroyed_while_a_volume_cannot_be_detached() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let (machine, vm) = running(vsphere, &cluster, "worker").await?;
        vcenter.add_disk(&vm.id, 1, VOLUME, "persistent", None).await?;
        let locked =
            vcenter.fail_tasks(Calls::to(Method::ReconfigVm), MethodFault::new("FileLocked", "In use."));

        machine.infra.delete().await?;

        until_shown(vsphere, &machine, "In use.").await?;
        let forgotten = vcenter.hold_tasks(Calls::to(Method::ReconfigVm).times(1));
        locked.clear();
        let task = forgotten.wait_for_tasks(1).await?.remove(0);
        assert!(!changes_to(vsphere, &vm).contains(&Method::Destroy));
        let destroy = vcenter.hold_tasks(Calls::to(Method::Destroy));
        vcenter.hide(&task);
        destroy.wait_for_tasks(1).await?;
        assert_eq!(vcenter.vm(&vm.id).await?.disk_files(), vm.disk_files());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_cloned_disk_is_destroyed_with_the_vm_even_an_independent_one() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let template = vcenter.add_vm(&VmSeed::named("scratch")).await?.id;
        vcenter.add_disk(&template, 1, "", "independent_nonpersistent", None).await?;
        let spec = json!({"template": "scratch", "dataDisks": [{"name": "data", "sizeGiB": 1}]});
        let machine = vsphere.machine(&cluster, "worker").spec(spec.clone()).create().await?;
        until_ready(vsphere, &machine).await?;
        until_ready(vsphere, &vsphere.machine(&cluster, "later").spec(spec).create().await?).await?;

        let doomed = as_destroyed(vsphere, &machine).await?;

        let is_own = |file: &&str| file.starts_with("[LocalDS_0] worker/");
        assert_eq!(
            doomed.disk_files().iter().map(is_own).collect::<Vec<_>>(),
            [true; 3],
            "{:?}",
            doomed.disk_files()
        );
        Ok(())
    })
    .await
}

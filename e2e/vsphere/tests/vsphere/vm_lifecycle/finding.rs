//! Which VM is an object's, and which is left alone.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, VmSeed, Xml};

use super::{
    PROVISIONED, another_pass, changes_to, clones, cloning, exposing_duplicates, running, until_error,
    until_ready, until_shown, vm_names,
};

#[tokio::test]
async fn a_foreign_vm_of_the_same_name_is_reported_and_never_touched() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let mut machines = Vec::new();
            for (name, userdata) in [("bare", None), ("foreign", Some("I2Nsb3VkLWNvbmZpZw=="))] {
                let extra_config =
                    userdata.iter().map(|data| ("guestinfo.userdata".into(), (*data).into())).collect();
                vsphere.vcenter.add_vm(&VmSeed { extra_config, ..VmSeed::named(name) }).await?;
                let machine = vsphere.machine(&cluster, name).create().await?;
                let object = until_shown(vsphere, &machine, "has that name already").await?;
                assert_eq!(object.text("/spec/biosUUID"), "");
                machines.push(machine);
            }

            machines[0].delete().await?;
            vsphere
                .vsphere_vm(&machines[0])
                .until_event("says so", |event| event.reason == "LeftAlone")
                .await?;
            assert_eq!(vsphere.vcenter.changes().len(), 0);

            let foreign = vsphere.vm_of(&machines[1]).await?;
            // vcsim would give a clone in the same directory the same BIOS UUID.
            vsphere.vcenter.reconfigure(&foreign, "uuid", "42000000-0000-4000-8000-000000000001").await?;
            vsphere.vcenter.rename(&foreign.id, "renamed").await?;
            assert_ne!(until_ready(vsphere, &machines[1]).await?.id, foreign.id);
            machines[1].delete().await?;
            assert_eq!(vm_names(vsphere).await?, ["bare", "renamed"]);
            assert_eq!(changes_to(vsphere, &foreign), []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_clone_that_lacks_its_instance_uuid_is_known_by_its_task_or_by_its_mark() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            for (number, proof) in ["task", "mark"].into_iter().enumerate() {
                let clone = vsphere.vcenter.hold_tasks(cloning(&format!("by-{proof}")));
                let machine = vsphere.machine(&cluster, &format!("by-{proof}")).create().await?;
                let (task, object) = (clone.wait_for_tasks(1).await?.remove(0), vsphere.vsphere_vm(&machine));
                object.until("records its task", |it| it.text("/status/taskRef") == task.id).await?;
                vsphere.controller.kill().await?;
                clone.release().await?;
                let vm = vsphere.vm_of(&machine).await?;
                vsphere
                    .vcenter
                    .reconfigure(&vm, "instanceUuid", &format!("50000000-0000-4000-8000-00000000000{number}"))
                    .await?;
                vsphere.vcenter.set_extra_config(&vm.id, "guestinfo.userdata", "Y2xlYXJlZA==").await?;
                match proof {
                    "task" => vsphere.vcenter.set_extra_config(&vm.id, "keelson.cloneID", "lost").await?,
                    _ => vsphere.vcenter.hide(&task),
                }

                vsphere.controller.start().await?;

                assert_eq!(until_ready(vsphere, &machine).await?.id, vm.id);
                machine.delete().await?;
                assert_eq!((vm_names(vsphere).await?.len(), clones(vsphere, machine.name())), (0, 1));
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_hidden_vm_is_a_condition_and_is_never_cloned_again() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, vm) = running(vsphere, &cluster, "worker").await?;
            let object = vsphere.vsphere_vm(&machine);

            vsphere.vcenter.hide(&vm.id);

            until_shown(vsphere, &machine, &vm.bios_uuid).await?;
            for shown in [another_pass(vsphere, &object).await?, machine.infra.get().await?] {
                assert_eq!(shown.condition(PROVISIONED).reason, "NotFoundByBIOSUUID");
                assert!(!shown.to_string().contains("failureReason"), "{shown:?}");
            }
            vsphere.vcenter.reveal(&vm.id);
            assert_eq!((until_ready(vsphere, &machine).await?.id, clones(vsphere, "worker")), (vm.id, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_search_that_fails_is_not_taken_for_absence() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (old, _) = running(vsphere, &cluster, "old").await?;
            let fault = Outcome::fault("SystemError", "The index is being rebuilt.");
            let outage = vsphere.vcenter.inject(Calls::to(Method::FindByUuid).instead(fault));

            let new = vsphere.machine(&cluster, "new").create().await?;
            old.infra.delete().await?;

            for machine in [&new, &old] {
                until_shown(vsphere, machine, "The index is being rebuilt.").await?;
            }
            // The recorded VM is destroyed at once, but only a search can show that it had no duplicate.
            assert_eq!((vm_names(vsphere).await?.len(), old.infra.find().await?.is_some()), (0, true));
            outage.clear();
            until_ready(vsphere, &new).await?;
            old.infra.until_gone().await?;
            assert_eq!(vm_names(vsphere).await?, ["new"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_renamed_vm_stays_ours_and_a_replica_with_its_bios_uuid_does_not_become_so() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, vm) = running(vsphere, &cluster, "worker").await?;
            let object = vsphere.vsphere_vm(&machine);
            vsphere.vcenter.rename(&vm.id, "pet").await?;
            let replica = vsphere.vcenter.add_vm(&VmSeed::named("worker_replica")).await?;
            vsphere.vcenter.reconfigure(&replica, "uuid", &vm.bios_uuid).await?;
            assert!(another_pass(vsphere, &object).await?.is("Ready"));

            vsphere.controller.kill().await?;
            vsphere.vcenter.remove(&vm).await?;
            vsphere.controller.start().await?;
            until_error(&object, "it is a copy").await?;
            machine.delete().await?;

            assert_eq!(vm_names(vsphere).await?, ["worker_replica"]);
            assert_eq!(changes_to(vsphere, &replica), []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_vm_that_was_made_a_template_is_not_destroyed() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, vm) = running(vsphere, &cluster, "worker").await?;
            vsphere.controller.kill().await?;
            vsphere.vcenter.power_off(&vm.id).await?;
            vsphere.vcenter.invoke(&Xml::call("MarkAsTemplate", &vm.id)).await?;
            let before = changes_to(vsphere, &vm);

            machine.infra.delete().await?;
            vsphere.controller.start().await?;

            until_shown(vsphere, &machine, "is a template").await?;
            assert_eq!(changes_to(vsphere, &vm), before);
            Ok(())
        })
        .await
}

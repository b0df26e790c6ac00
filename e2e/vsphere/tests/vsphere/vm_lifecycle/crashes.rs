//! A clone outlasts the settle time, while replies are lost, the process is killed and machines are deleted.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{Calls, FOLDER, HeldTasks, Method, Outcome, TEMPLATE};
use keelson_e2e_vsphere::{Scenario, Vsphere};
use keelson_harness::Object;
use keelson_harness::capi::Machine;
use keelson_harness::witness::until_passes;
use tokio::time::sleep;

use super::{INTENT, clones, cloning, exposing_duplicates, running, until_ready, vm_names};

const SETTLE_TIME: Duration = Duration::from_millis(500);

fn scenario() -> Scenario {
    exposing_duplicates().flag("--create-settle-time", &format!("{}ms", SETTLE_TIME.as_millis()))
}

/// Two machines whose clones are running. The reply to the second clone request was lost.
async fn mid_clone(vsphere: &Vsphere) -> Result<([Machine; 2], HeldTasks)> {
    let cluster = vsphere.ready_cluster("alpha").await?;
    let tasks = vsphere.vcenter.hold_tasks(Calls::to(Method::CloneVm));
    vsphere.vcenter.inject(cloning("unheard").after_work(Outcome::Cut));
    let recorded = vsphere.machine(&cluster, "recorded").create().await?;
    vsphere
        .vsphere_vm(&recorded)
        .until("records its task", |it| !it.text("/status/taskRef").is_empty())
        .await?;
    let unheard = vsphere.machine(&cluster, "unheard").create().await?;
    tasks.wait_for_tasks(2).await?;
    Ok(([recorded, unheard], tasks))
}

/// Waits until the settle time has passed, and each VSphereVM has had a pass after that.
async fn outlast_the_settle_time(vsphere: &Vsphere, machines: &[Machine; 2]) -> Result<()> {
    let objects = machines.each_ref().map(|machine| vsphere.vsphere_vm(machine));
    until_passes(vsphere, &objects.each_ref(), 1).await?;
    sleep(SETTLE_TIME).await;
    until_passes(vsphere, &objects.each_ref(), 2).await
}

#[tokio::test]
async fn a_slow_clone_makes_one_vm_whether_or_not_the_process_is_killed() -> Result<()> {
    scenario()
        .run(async |vsphere| {
            let (machines, tasks) = mid_clone(vsphere).await?;

            outlast_the_settle_time(vsphere, &machines).await?;
            vsphere.controller.restart().await?;
            outlast_the_settle_time(vsphere, &machines).await?;
            tasks.release().await?;

            for machine in &machines {
                until_ready(vsphere, machine).await?;
                assert_eq!(clones(vsphere, machine.name()), 1);
                assert_eq!(vsphere.vsphere_vm(machine).get().await?.annotation(INTENT), None);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_status_says_how_the_vm_was_cloned_though_the_process_was_killed_first() -> Result<()> {
    scenario()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let clone = vsphere.vcenter.inject(cloning("worker").hold_reply());
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            clone.wait_for_hits(1).await?;

            vsphere.controller.restart().await?;

            let vm = vsphere.vsphere_vm(&machine).until_true("Ready").await?;
            let request = vsphere.vcenter.calls_to(Method::CloneVm).remove(0).xml;
            assert_eq!(
                (vm.text("/status/cloneMode"), vm.text("/status/snapshot")),
                ("linkedClone", request.text("spec/snapshot"))
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_deleted_during_its_clone_stays_until_the_result_is_destroyed() -> Result<()> {
    scenario()
        .run(async |vsphere| {
            let (machines, tasks) = mid_clone(vsphere).await?;

            for machine in &machines {
                machine.infra.delete().await?;
                vsphere.vsphere_vm(machine).until("is being deleted", Object::is_deleting).await?;
            }
            outlast_the_settle_time(vsphere, &machines).await?;
            vsphere.controller.restart().await?;
            outlast_the_settle_time(vsphere, &machines).await?;
            tasks.release().await?;

            try_join_all(machines.iter().map(|machine| machine.infra.until_gone())).await?;
            assert_eq!((vsphere.vcenter.vms_cloned(), vm_names(vsphere).await?), (2, vec![]));
            assert_eq!(vsphere.vcenter.calls_to(Method::PowerOnVm).len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_unrecorded_clone_is_awaited_even_if_its_template_has_been_renamed() -> Result<()> {
    scenario()
        .run(async |vsphere| {
            let (machines, tasks) = mid_clone(vsphere).await?;
            vsphere.controller.kill().await?;
            vsphere
                .vcenter
                .rename(&vsphere.vcenter.find(&format!("{FOLDER}/{TEMPLATE}")).await?, "retired")
                .await?;
            vsphere.vsphere_vm(&machines[1]).delete().await?;
            machines[1].infra.delete().await?;

            vsphere.controller.start().await?;
            outlast_the_settle_time(vsphere, &machines).await?;
            tasks.release().await?;

            machines[1].infra.until_gone().await?;
            assert_eq!(vm_names(vsphere).await?, ["recorded"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_kill_after_any_change_ends_where_an_undisturbed_run_ends() -> Result<()> {
    scenario()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let methods =
                [Method::CloneVm, Method::ReconfigVm, Method::PowerOnVm, Method::PowerOffVm, Method::Destroy];
            let replies =
                methods.map(|method| vsphere.vcenter.inject(Calls::to(method).times(1).hold_reply()));
            let kills = async {
                for reply in &replies {
                    reply.wait_for_hits(1).await?;
                    vsphere.controller.kill().await?;
                    reply.clear();
                    vsphere.controller.start().await?;
                }
                Ok(())
            };
            let life = async { running(vsphere, &cluster, "worker").await?.0.delete().await };

            tokio::try_join!(kills, life)?;

            let changes: Vec<_> = vsphere.vcenter.changes().iter().map(|call| call.method).collect();
            assert_eq!((changes, vm_names(vsphere).await?), (methods.to_vec(), vec![]));
            Ok(())
        })
        .await
}

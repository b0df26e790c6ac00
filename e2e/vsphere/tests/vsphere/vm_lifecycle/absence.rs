//! When a VM counts as absent, and when it only appears to be.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_vsphere::Vsphere;
use keelson_e2e_vsphere::vcsim::{Calls, HeldTasks, Method, MethodFault, Outcome, Ref};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::free_port;
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    DENIED, FOR_EVER, INTENT, PROVISIONED, annotated, another_pass, clones, cloning, deny_reads,
    exposing_duplicates, running, until_error, until_ready, until_shown, vm_names,
};

/// A machine whose clone is running, and whose VSphereVM has recorded the task.
async fn mid_clone(vsphere: &Vsphere, cluster: &Cluster, name: &str) -> Result<(Machine, HeldTasks, Ref)> {
    let clone = vsphere.vcenter.hold_tasks(cloning(name).times(1));
    let machine = vsphere.machine(cluster, name).create().await?;
    let task = clone.wait_for_tasks(1).await?.remove(0);
    vsphere
        .vsphere_vm(&machine)
        .until("records its task", |it| it.text("/status/taskRef") == task.id)
        .await?;
    Ok((machine, clone, task))
}

#[tokio::test]
async fn a_clone_whose_result_may_not_be_read_is_sent_once_and_holds_the_deletion() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", "1ms")
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, clone, task) = mid_clone(vsphere, &cluster, "worker").await?;
            vsphere.controller.kill().await?;
            clone.release().await?;
            let (vm, object) = (vsphere.vm_of(&machine).await?, vsphere.vsphere_vm(&machine));
            vsphere.vcenter.hide(&vm.id);
            let denial = deny_reads(vsphere, &vm.id);

            vsphere.controller.start().await?;
            until_error(&object, DENIED).await?;
            vsphere.vcenter.hide(&task);
            another_pass(vsphere, &object).await?;
            machine.infra.delete().await?;

            object.until_reason(PROVISIONED, "Deleting").await?;
            assert!(another_pass(vsphere, &object).await?.condition("Synced").message.contains(DENIED));
            vsphere.vcenter.reveal(&vm.id);
            denial.clear();
            machine.infra.until_gone().await?;
            assert_eq!((clones(vsphere, "worker"), vm_names(vsphere).await?.len()), (1, 0));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_clone_whose_task_may_not_be_read_is_sent_once_and_its_vm_is_found() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", "1ms")
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, clone, task) = mid_clone(vsphere, &cluster, "worker").await?;
            deny_reads(vsphere, &task);
            vsphere.vcenter.hide(&task);
            until_error(&vsphere.vsphere_vm(&machine), DENIED).await?;

            clone.release().await?;

            until_ready(vsphere, &machine).await?;
            assert_eq!(clones(vsphere, "worker"), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_settle_time_runs_from_the_loss_of_the_task() -> Result<()> {
    // This is longer than a busy machine needs to send a clone that does not wait at all.
    const SETTLE_TIME: Duration = Duration::from_secs(6);
    exposing_duplicates()
        .flag("--create-settle-time", &format!("{}s", SETTLE_TIME.as_secs()))
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let mut started = Vec::new();
            for name in ["forgotten", "deleted", "of-go", "cut-off"] {
                started.push(mid_clone(vsphere, &cluster, name).await?);
            }
            started[1].0.infra.delete().await?;
            vsphere.vsphere_vm(&started[2].0).patch(annotated(INTENT, Value::Null)).await?;
            sleep(SETTLE_TIME).await;

            let lost = Instant::now();
            started[..3].iter().for_each(|(_, _, task)| vsphere.vcenter.hide(task));
            started[3].1.fail(MethodFault::new("HostCommunication", "The host does not answer.")).await?;

            started[1].0.infra.until_gone().await?;
            assert!(lost.elapsed() >= SETTLE_TIME);
            for (machine, ..) in [&started[0], &started[2], &started[3]] {
                until_ready(vsphere, machine).await?;
            }
            let repeats = vsphere.vcenter.calls_to(Method::CloneVm).split_off(started.len());
            assert_eq!(
                repeats.iter().map(|call| call.at - lost >= SETTLE_TIME).collect::<Vec<_>>(),
                [true; 3]
            );
            Ok(())
        })
        .await
}

/// A dry run counts the settle time from the time in the intent, so this scenario need not wait it out.
#[tokio::test]
async fn the_default_settle_time_is_five_minutes() -> Result<()> {
    (exposing_duplicates().stopped())
        .run(async |vsphere| {
            vsphere.controller.unset_flag("--create-settle-time").start().await?;
            let cluster = vsphere.ready_cluster("alpha").await?;
            vsphere.vcenter.inject(cloning("worker").instead(Outcome::Http(503)));
            let object = vsphere.vsphere_vm(&vsphere.machine(&cluster, "worker").create().await?);
            object.until("has an intent", |it| it.annotation(INTENT).is_some()).await?;
            stop(vsphere).await?;

            for (minutes, clones) in [(4, 0), (5, 1)] {
                let sent = Timestamp::now() - SignedDuration::from_mins(minutes);
                object.patch(annotated(INTENT, sent.to_string())).await?;
                assert_eq!(plan(vsphere).await?.len(), clones, "after {minutes} minutes");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_vm_that_stayed_unlisted_and_was_cloned_twice_is_destroyed_with_its_duplicate() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, clone, task) = mid_clone(vsphere, &cluster, "worker").await?;
            vsphere.vcenter.hide(&task);
            until_ready(vsphere, &machine).await?;
            let destroy = vsphere.vcenter.hold_tasks(Calls::to(Method::Destroy).times(1));
            machine.infra.delete().await?;
            destroy.wait_for_tasks(1).await?;

            clone.release().await?;
            destroy.release().await?;

            machine.infra.until_gone().await?;
            assert_eq!((vsphere.vcenter.vms_cloned(), vm_names(vsphere).await?.len()), (2, 0));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deletion_ends_though_the_task_that_destroyed_the_vm_may_not_be_read() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, _) = running(vsphere, &cluster, "worker").await?;
            let destroy = vsphere.vcenter.hold_tasks(Calls::to(Method::Destroy));
            machine.infra.delete().await?;
            deny_reads(vsphere, &destroy.wait_for_tasks(1).await?[0]).wait_for_hits(1).await?;

            destroy.release().await?;

            machine.infra.until_gone().await?;
            assert_eq!(
                (vsphere.vcenter.calls_to(Method::Destroy).len(), vm_names(vsphere).await?.len()),
                (1, 0)
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deletion_waits_for_nothing_if_no_clone_was_requested_or_the_vm_is_really_gone() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", FOR_EVER)
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let nowhere = json!({"server": format!("127.0.0.1:{}", free_port()?)});
            let misspelt = vsphere.machine(&cluster, "misspelt").spec(nowhere).create().await?;
            until_shown(vsphere, &misspelt, "log in").await?;
            let ((gone, vm), (kept, _)) =
                (running(vsphere, &cluster, "gone").await?, running(vsphere, &cluster, "kept").await?);
            vsphere.controller.kill().await?;
            vsphere.vcenter.remove(&vm).await?;
            vsphere.vcenter.rename(&vsphere.vcenter.find("/DC0").await?, "renamed").await?;
            vsphere.controller.start().await?;

            for machine in [&misspelt, &gone, &kept] {
                machine.delete().await?;
            }

            assert_eq!(vm_names(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn every_attempt_at_an_encrypted_clone_uses_one_key() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            vcenter.add_key_provider("kms");
            vcenter.inject(cloning("worker").times(1).instead(Outcome::fault("NoPermission", DENIED)));
            vcenter.fail_tasks(cloning("worker").times(2), MethodFault::new("NoDiskSpace", "It is full."));

            let machine =
                vsphere.machine(&cluster, "worker").spec(json!({"cryptoKeyID": "kms"})).create().await?;

            until_ready(vsphere, &machine).await?;
            let requests = vcenter.calls_to(Method::CloneVm);
            let used: Vec<_> =
                requests.iter().map(|call| call.xml.text("spec/config/crypto/cryptoKeyId/keyId")).collect();
            assert_eq!((vcenter.keys("kms"), used), (vec!["kms-key-1".into()], vec!["kms-key-1"; 4]));
            Ok(())
        })
        .await
}

//! What a clone waits for, and how its task is followed.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_vsphere::VSPHERE_VM;
use keelson_e2e_vsphere::vcsim::{Calls, Method, MethodFault, NETWORK, Outcome, VmSeed};
use serde_json::json;

use super::{
    FOR_EVER, PROVISIONED, another_pass, clones, cloning, exposing_duplicates, until_error, until_ready,
    until_shown,
};

#[tokio::test]
async fn a_vm_waits_for_its_owners_and_for_a_static_address() -> Result<()> {
    exposing_duplicates().run(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let device = json!({"networkName": NETWORK});
        let machine = vsphere.machine(&cluster, "worker").spec(json!({"network": {"devices": [device]}}));
        let machine = machine.create().await?;
        machine.infra.until_reason(PROVISIONED, "WaitingForStaticIPAllocation").await?;

        let addressed = json!({"network": {"devices": [{"networkName": NETWORK, "ipAddrs": ["192.0.2.7/24"]}]}});
        let mut spec = vsphere.vsphere_vm(&machine).get().await?["spec"].clone();
        spec["network"] = addressed["network"].clone();
        let orphan = json!({
            "apiVersion": VSPHERE_VM.api_version, "kind": VSPHERE_VM.kind, "metadata": {"name": "orphan"}, "spec": spec,
        });
        another_pass(vsphere, &vsphere.api.create(vsphere.labelled(orphan)).await?).await?;
        assert_eq!(vsphere.vcenter.changes().len(), 0);

        machine.infra.patch(json!({"spec": addressed})).await?;
        until_ready(vsphere, &machine).await?;
        assert_eq!(vsphere.vcenter.vms_cloned(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_template_is_found_by_instance_uuid_name_or_path() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let template = vsphere.vcenter.add_template(&VmSeed::named("ubuntu")).await?;
            for (name, spelling) in
                [("one", &*template.instance_uuid), ("two", "ubuntu"), ("three", "/DC0/vm/ubuntu")]
            {
                let machine =
                    vsphere.machine(&cluster, name).spec(json!({"template": spelling})).create().await?;
                until_ready(vsphere, &machine).await?;
            }
            let sources: Vec<_> =
                vsphere.vcenter.calls_to(Method::CloneVm).iter().map(|call| call.this().id).collect();
            assert_eq!(sources, [&*template.id.id; 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_failed_clone_shows_its_cause_and_is_retried_no_sooner_than_retry_after() -> Result<()> {
    let scenario =
        exposing_duplicates().flag("--task-retry-interval", FOR_EVER).flag("--create-settle-time", FOR_EVER);
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let clone = vsphere.vcenter.hold_tasks(cloning("worker"));
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            let (task, object) = (clone.wait_for_tasks(1).await?.remove(0), vsphere.vsphere_vm(&machine));
            object.until("records its task", |it| it.text("/status/taskRef") == task.id).await?;

            clone.fail(MethodFault::new("NoDiskSpace", "The datastore is full.")).await?;

            let failed = until_shown(vsphere, &machine, "The datastore is full.").await?;
            assert_eq!(failed.condition(PROVISIONED).reason, "TaskFailed");
            vsphere.controller.restart().await?;
            let waiting = object.until("is held back", |it| it.is("Synced")).await?;
            assert_eq!(waiting.condition(PROVISIONED).message, failed.condition(PROVISIONED).message);
            assert_eq!(clones(vsphere, "worker"), 1);

            object.patch_status(json!({"retryAfter": "2020-01-01T00:00:00Z"})).await?;
            until_ready(vsphere, &machine).await?;
            let ready = object.get().await?;
            assert_eq!((ready.text("/status/taskRef"), ready.text("/status/retryAfter")), ("", ""));
            assert_eq!((clones(vsphere, "worker"), vsphere.vcenter.vms_cloned()), (2, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_refused_clone_is_tried_again_without_waiting_for_a_vm() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", FOR_EVER)
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let refusal = Outcome::fault("NoPermission", "Permission was denied.");
            let refusal = vsphere.vcenter.inject(cloning("worker").instead(refusal));
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            until_shown(vsphere, &machine, "Permission was denied.").await?;

            refusal.clear();

            until_ready(vsphere, &machine).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_clone_that_never_arrived_is_sent_again_after_the_settle_time() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            vsphere.vcenter.inject(cloning("worker").times(1).instead(Outcome::Http(503)));

            until_ready(vsphere, &vsphere.machine(&cluster, "worker").create().await?).await?;

            let requests = vsphere.vcenter.calls_to(Method::CloneVm);
            assert_eq!(requests.len(), 2);
            assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_task_that_cannot_be_read_neither_starts_a_second_clone_nor_ends_a_deletion() -> Result<()> {
    exposing_duplicates()
        .flag("--create-settle-time", "1ms")
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let clone = vsphere.vcenter.hold_tasks(cloning("worker"));
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            let (task, object) = (clone.wait_for_tasks(1).await?.remove(0), vsphere.vsphere_vm(&machine));
            let reads = Calls::to(Method::RetrievePropertiesEx).containing(&task.id);

            for outcome in
                [Outcome::Cut, Outcome::Http(503), Outcome::Unreadable, Outcome::fault("SystemError", "")]
            {
                let blip = vsphere.vcenter.inject(reads.clone().instead(outcome));
                blip.wait_for_hits(2).await?;
                assert_eq!(object.get().await?.text("/status/taskRef"), task.id);
                blip.clear();
            }
            let blip = vsphere.vcenter.inject(reads.instead(Outcome::Cut));
            machine.infra.delete().await?;
            object.until_reason(PROVISIONED, "Deleting").await?;
            until_error(&object, &format!("read task {}", task.id)).await?;

            blip.clear();
            clone.release().await?;
            machine.infra.until_gone().await?;
            assert_eq!((clones(vsphere, "worker"), vsphere.vcenter.vms().await?.len()), (1, 0));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_vm_is_searched_for_if_vcenter_has_forgotten_its_task() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let clone = vsphere.vcenter.hold_tasks(cloning("worker"));
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            let (task, object) = (clone.wait_for_tasks(1).await?.remove(0), vsphere.vsphere_vm(&machine));
            object.until("records its task", |it| it.text("/status/taskRef") == task.id).await?;

            vsphere.controller.kill().await?;
            clone.release().await?;
            vsphere.vcenter.hide(&task);
            vsphere.controller.start().await?;

            until_ready(vsphere, &machine).await?;
            assert_eq!((clones(vsphere, "worker"), object.get().await?.text("/status/taskRef")), (1, ""));
            Ok(())
        })
        .await
}

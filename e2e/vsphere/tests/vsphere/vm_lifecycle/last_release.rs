//! A fleet that the previous Keelson release built.

use anyhow::Result;
use keelson_e2e_vsphere::Scenario;
use keelson_harness::witness::stop;
use serde_json::json;

use super::{RECORD, clones, cloning, running, until_ready, vm_names};

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_machines_get_their_records_with_no_change_in_vcenter() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |vsphere| {
            vsphere.controller.start_last_release().await?;
            let cluster = vsphere.ready_cluster("alpha").await?;
            let ((plain, _), (renamed, vm)) =
                (running(vsphere, &cluster, "plain").await?, running(vsphere, &cluster, "renamed").await?);
            vsphere.vcenter.rename(&vm.id, "pet").await?;
            let clone = vsphere.vcenter.hold_tasks(cloning("unfinished"));
            let unfinished = vsphere.machine(&cluster, "unfinished").create().await?;
            clone.wait_for_tasks(1).await?;
            stop(vsphere).await?;
            let before = vsphere.vcenter.changes().len();

            vsphere.controller.start().await?;

            for machine in [&plain, &renamed] {
                let infra =
                    machine.infra.until("has its record", |it| it.annotation(RECORD).is_some()).await?;
                assert!(infra.is("Ready"), "{infra:?}");
            }
            assert_eq!(vsphere.vcenter.changes().len(), before);
            clone.release().await?;
            until_ready(vsphere, &unfinished).await?;
            for machine in [&plain, &renamed, &unfinished] {
                machine.delete().await?;
            }
            assert_eq!((vm_names(vsphere).await?.len(), clones(vsphere, "unfinished")), (0, 1));
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn a_copy_that_it_marked_ready_is_refused_and_its_deletion_keeps_the_vm() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |vsphere| {
            vsphere.controller.start_last_release().await?;
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (original, vm) = running(vsphere, &cluster, "worker").await?;
            let spec = json!({"providerID": original.infra.get().await?["spec"]["providerID"]});
            let copy = vsphere.machine(&cluster, "copy").spec(spec).create().await?;
            copy.infra.until_true("Ready").await?;
            stop(vsphere).await?;

            vsphere.controller.start().await?;

            copy.infra
                .until("names the original", |it| it.condition("Ready").message.contains("/worker"))
                .await?;
            copy.delete().await?;
            assert!(vsphere.vcenter.vm(&vm.id).await?.is_on());
            Ok(())
        })
        .await
}

//! A fleet that the last release built.

use anyhow::Result;
use keelson_e2e::harness::witness::stop;
use keelson_e2e::vsphere::Scenario;
use serde_json::json;

use super::{RECORD, clones, cloning, rename, running, until_ready, vm_names};

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_machines_get_their_records_with_no_change_in_vcenter_and_its_copies_are_refused() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |vsphere| {
            vsphere.controller.start_last_release().await?;
            let cluster = vsphere.ready_cluster("alpha").await?;
            let ((plain, _), (renamed, vm)) =
                (running(vsphere, &cluster, "plain").await?, running(vsphere, &cluster, "renamed").await?);
            rename(vsphere, &vm.id, "pet").await?;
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
            copy.infra
                .until("names its rival", |it| it.condition("Ready").message.contains("/plain"))
                .await?;
            copy.delete().await?;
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

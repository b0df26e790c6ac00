//! `doctor` finds what is wrong, and changes nothing.

use anyhow::Result;
use keelson_e2e_vsphere::scenario;
use keelson_e2e_vsphere::vcsim::{USERNAME, VmSeed};
use keelson_harness::inspection::doctor;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::machine::{running, worker};

#[tokio::test]
async fn a_vm_of_ours_that_lost_its_object_is_an_orphan_and_a_refused_password_is_named() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        // vcsim derives a UUID from the name, and other scenarios' objects are seen too.
        let add = async |name| worker(vsphere, &cluster, &vsphere.unique(name), json!({})).await;
        let (kept, lost) = (add("kept").await?, add("lost").await?);
        let (_, vm) = tokio::try_join!(running(vsphere, &kept), running(vsphere, &lost))?;
        stop(vsphere).await?;
        add("pending").await?;
        let extra_config = [("guestinfo.metadata".into(), "instance-id: by-terraform".into())].into();
        vcenter.add_vm(&VmSeed { extra_config, ..VmSeed::named("stranger") }).await?;
        let (object, changes) = (vsphere.vsphere_vm(&lost), vcenter.changes().len());
        object.delete().await?;
        assert_eq!(vsphere.controller.run(&["doctor"]).await?.success()?.stdout, "There are no findings.\n");

        object.patch(json!({"metadata": {"finalizers": null}})).await?;

        // A clone has no metadata until it is about to be started.
        let extra_config = [("keelson.owner".into(), "gone/unstarted".into())].into();
        let unstarted = vcenter.add_vm(&VmSeed { extra_config, ..VmSeed::named("unstarted") }).await?;
        let orphans = [vm, unstarted]
            .map(|vm| format!("orphan: VM {} ({}) on {}", vm.name, vm.id.id, vcenter.server()));
        let mut findings = doctor(vsphere).await?.findings();
        findings.sort();
        assert_eq!(findings, orphans);
        assert_eq!((vcenter.changes().len(), vcenter.sessions().len()), (changes, 0));
        vcenter.set_password(USERNAME, "another password");
        assert_eq!(
            doctor(vsphere).await?.findings(),
            [format!("credentials: VSphereCluster {}/alpha", vsphere.namespace)]
        );
        Ok(())
    })
    .await
}

//! Clusters that the previous Keelson release created.

use anyhow::Result;
use keelson_e2e_vsphere::Scenario;
use keelson_e2e_vsphere::vcsim::{PASSWORD, USERNAME};
use keelson_harness::witness::{nudge, stop};
use serde_json::json;

use super::modules::{cluster_with_two_modules, existing, recorded};
use super::trust::fix;
use super::{delete, with_anti_affinity};

const RECORD: &str = "keelson/cluster-modules";

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_modules_are_recorded_with_no_change_in_vcenter_and_deleted_with_their_cluster() -> Result<()> {
    let stopped = with_anti_affinity().stopped();
    stopped
        .run(async |vsphere| {
            vsphere.controller.start_last_release().await?;
            let (cluster, _) = cluster_with_two_modules(vsphere).await?;
            stop(vsphere).await?;
            let before = existing(vsphere).await?;

            vsphere.controller.start().await?;

            let infra = cluster.infra.until("has its record", |it| it.annotation(RECORD).is_some()).await?;
            let record = infra.annotation(RECORD).unwrap_or_default();
            assert!(before.iter().all(|id| record.contains(id)), "{infra:?}");
            assert_eq!((recorded(&infra), vsphere.vcenter.changes().len()), (before, 2));
            cluster.delete().await?;
            assert_eq!(existing(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_cluster_with_no_thumbprint_and_the_shared_password_goes_on_after_a_fix() -> Result<()> {
    let stopped = Scenario::default().stopped();
    stopped
        .run(async |vsphere| {
            delete(&vsphere.trusted_vcenters()).await?;
            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            vsphere.controller.start_last_release().await?;
            let cluster =
                vsphere.cluster_without_identity("alpha").spec(json!({"thumbprint": null})).create().await?;
            let machine = vsphere.machine(&cluster, "worker").create().await?;
            machine.infra.until_true("Ready").await?;
            stop(vsphere).await?;
            let changes = vsphere.vcenter.changes().len();

            assert_eq!(fix(vsphere).await?.repairs().len(), 1);
            vsphere.controller.start().await?;

            let objects = [&cluster.infra, &vsphere.vsphere_vm(&machine)];
            nudge(vsphere, &objects).await?;
            for object in objects {
                object.until_true("Synced").await?;
            }
            assert_eq!(vsphere.vcenter.changes().len(), changes);
            Ok(())
        })
        .await
}

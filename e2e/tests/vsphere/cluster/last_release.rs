//! Clusters that the last release made.

use anyhow::Result;
use keelson_e2e::harness::witness::{nudge, stop};

use super::gate_on;
use super::modules::{cluster_with_two_modules, existing, recorded};

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_modules_are_recorded_with_no_change_in_vcenter_and_go_with_their_cluster() -> Result<()> {
    let stopped = gate_on().stopped();
    stopped
        .run(async |vsphere| {
            vsphere.controller.start_last_release().await?;
            let (cluster, _) = cluster_with_two_modules(vsphere).await?;
            stop(vsphere).await?;
            let before = existing(vsphere).await?;

            vsphere.controller.start().await?;

            nudge(vsphere, &[&cluster.infra]).await?;
            let infra = cluster.infra.get().await?;
            let record = infra.annotation("keelson/cluster-modules").unwrap_or_default();
            assert!(before.iter().all(|id| record.contains(id)), "{infra:?}");
            assert_eq!((recorded(&infra), vsphere.vcenter.changes().len()), (before, 2));
            cluster.delete().await?;
            assert_eq!(existing(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

//! The VM group of a zone, which other shards edit too.

use anyhow::Result;
use keelson_harness::eventually;
use serde_json::json;

use super::resyncing;
use crate::machine::{VM_GROUP, in_zone, running, zone_with_group};

#[tokio::test]
async fn a_running_vm_that_another_edit_drops_from_its_group_joins_again() -> Result<()> {
    let resyncing = resyncing();
    resyncing
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let compute = zone_with_group(vsphere, "east", &[]).await?;
            let machine = vsphere.machine(&cluster, "worker").core(in_zone(vsphere, "east")).create().await?;
            let vm = running(vsphere, &machine).await?.id;

            vcenter.empty_vm_group(&compute, VM_GROUP).await?;

            let members = async || vcenter.vm_group(&compute, VM_GROUP).await;
            eventually("it is back", members, |members| members.contains(&vm)).await?;
            assert_eq!(machine.infra.get().await?["status"]["initialization"], json!({"provisioned": true}));
            Ok(())
        })
        .await
}

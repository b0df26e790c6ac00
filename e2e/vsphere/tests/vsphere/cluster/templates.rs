//! What a VSphereMachineTemplate tells the autoscaler.

use anyhow::Result;
use keelson_e2e_vsphere::VSPHERE_MACHINE_TEMPLATE;
use keelson_harness::capi::CLUSTER_NAME_LABEL;
use keelson_harness::witness::until_passes;
use serde_json::{Value, json};

use super::resyncing;

#[tokio::test]
async fn a_template_states_its_capacity_unless_it_is_paused_or_filtered_out() -> Result<()> {
    let stopped = resyncing().stopped();
    stopped
        .run(async |vsphere| {
            let gpus = json!([{"vGPUProfile": "grid_t4-4q"}, {"vendorId": 4318, "deviceId": 7864}]);
            let spec = json!({"numCPUs": 8, "memoryMiB": 16384, "os": "Windows", "pciDevices": gpus});
            let large = vsphere.machine_template("large", spec).await?;
            let paused = vsphere.machine_template("paused", json!({})).await?;
            let other = vsphere.machine_template("other", json!({})).await?;
            let cluster = vsphere.cluster("alpha").core(json!({"spec": {"paused": true}})).create().await?;
            paused.patch(json!({"metadata": {"labels": {CLUSTER_NAME_LABEL: "alpha"}}})).await?;
            other.patch(json!({"metadata": {"labels": null}})).await?;

            vsphere.controller.start().await?;

            let status = &large.until_true("Synced").await?["status"];
            assert_eq!(status["capacity"], json!({"cpu": "8", "memory": "16384Mi", "nvidia.com/gpu": "2"}));
            assert_eq!(status["nodeInfo"], json!({"architecture": "amd64", "operatingSystem": "windows"}));
            assert_eq!(paused.until_true("Paused").await?["status"]["capacity"], Value::Null);
            until_passes(vsphere, &[&other, &large], 2).await?;
            assert_eq!((&other.get().await?["status"], vsphere.vcenter.calls().len()), (&Value::Null, 0));
            let writes = vsphere.controller.api_writes()?;
            assert_eq!(writes.iter().filter(|write| write.name == "large").count(), 1);

            cluster.set_paused(false).await?;
            let status = &paused.until_true("Synced").await?["status"];
            assert_eq!(status["capacity"], json!({"cpu": "2", "memory": "2048Mi"}));
            assert_eq!(status["nodeInfo"]["operatingSystem"], "linux");
            assert!(
                vsphere.api.list(VSPHERE_MACHINE_TEMPLATE).await?.iter().all(|it| it.finalizers().is_empty())
            );
            Ok(())
        })
        .await
}

//! The creation and deletion of clusters and machines, without faults.

use anyhow::Result;
use keelson_e2e_packet::metal::Settings;
use keelson_e2e_packet::{BOOTSTRAP_DATA, Scenario, scenario};
use serde_json::json;

#[tokio::test]
async fn a_cluster_gets_an_elastic_ip_as_its_endpoint() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.cluster("alpha").create().await?;

        let core = cluster.until_provisioned().await?;

        let ips = packet.ips();
        assert_eq!(ips.len(), 1, "{ips:#?}");
        let infra = cluster.infra.get().await?;
        let mark = format!("keelson:reserved-by:{}", infra.text("/metadata/uid"));
        assert_eq!(ips[0].tags, ["cluster-api-provider-packet:cluster-id:alpha", &mark]);
        assert_eq!(core["spec"]["controlPlaneEndpoint"], json!({"host": ips[0].address, "port": 6443}));
        assert!(infra.is("Ready") && infra.is("NetworkInfrastructureReady"), "{infra:?}");
        assert_eq!(infra["status"]["ready"], true);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_becomes_an_active_device_and_is_deleted_again() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "worker").create().await?;

        let core = machine.until_provisioned().await?;

        let device = packet.device_of(&machine).await?;
        assert_eq!((device.state.as_str(), device.userdata.as_str()), ("active", BOOTSTRAP_DATA));
        assert_eq!(core.text("/spec/providerID"), format!("equinixmetal://{}", device.id));
        assert_eq!(core["status"]["addresses"][0]["address"], device.addresses[0].address.to_string());
        let infra = machine.infra.get().await?;
        assert!(infra.is("Ready") && infra.is("InstanceReady"), "{infra:?}");

        machine.delete().await?;

        assert!(packet.devices().is_empty(), "{:#?}", packet.devices());
        assert_eq!(packet.metal.devices_created(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_control_plane_machine_is_ready_once_its_device_is_active_and_has_the_endpoint() -> Result<()> {
    let scenario = Scenario::default().settings(Settings::held());
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let machine = packet.machine(&cluster, "control-plane").control_plane().create().await?;

            let queued =
                machine.infra.until("is queued", |m| m["status"]["instanceStatus"] == "queued").await?;
            assert_eq!(queued.condition("Ready").status, "False");
            assert_eq!(packet.ips()[0].assignment, None);

            let device = packet.device_of(&machine).await?;
            packet.metal.set_device_state(&device.id, "active")?;

            machine.infra.until_true("Ready").await?;
            assert_eq!(packet.ips()[0].assignment.as_ref().map(|to| &to.device), Some(&device.id));
            Ok(())
        })
        .await
}

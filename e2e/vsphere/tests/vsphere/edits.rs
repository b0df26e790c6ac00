//! Edits of fields that take effect only when a VM or a cluster module is created.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{NETWORK, PORT_GROUP};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::Handle;
use serde_json::json;

async fn until_unapplied(object: &Handle, text: &str) -> Result<()> {
    let noted = object.until(text, |it| it.condition("SpecApplied").message.contains(text)).await?;
    assert!(noted.is("Ready"), "{noted:?}");
    Ok(())
}

#[tokio::test]
async fn a_device_that_no_longer_matches_its_nic_is_reported_until_it_is_set_back() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let on = |network: &str| json!({"networkName": network, "dhcp4": true});
        let devices = |devices| json!({"network": {"devices": devices}});
        let machine =
            vsphere.machine(&cluster, "worker").spec(devices(json!([on(PORT_GROUP)]))).create().await?;
        assert_eq!(machine.infra.until_true("Ready").await?.condition("SpecApplied").status, "");

        for (edited, text) in [
            (json!([on(NETWORK)]), "is not moved to VM Network"),
            (json!([on("misspelt")]), "names no single network"),
            (json!([on(PORT_GROUP), on(NETWORK)]), "has 2 devices"),
            (
                json!([{"networkName": PORT_GROUP, "dhcp4": true, "macAddr": "02:00:00:00:00:01"}]),
                "keeps the MAC",
            ),
        ] {
            machine.infra.patch(json!({"spec": devices(edited)})).await?;
            until_unapplied(&machine.infra, text).await?;
        }

        machine.infra.patch(json!({"spec": devices(json!([on(PORT_GROUP)]))})).await?;
        machine.infra.until_reason("SpecApplied", "").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_edited_module_is_set_back_and_one_that_outlasts_its_switch_is_reported() -> Result<()> {
    (Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true"))
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let template = vsphere.machine_template("workers", json!({})).await?;
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            let modules =
                cluster.infra.until_true("ClusterModulesReady").await?["spec"]["clusterModules"].clone();

            let mut edited = modules.clone();
            edited[0]["targetObjectName"] = "others".into();
            cluster.infra.patch(json!({"spec": {"clusterModules": edited}})).await?;
            cluster.infra.until("is set back", |it| it["spec"]["clusterModules"] == modules).await?;

            cluster.infra.patch(json!({"spec": {"disableClusterModule": true}})).await?;
            until_unapplied(&cluster.infra, "disableClusterModule").await
        })
        .await
}

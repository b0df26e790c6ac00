//! Edits of fields that take effect only when a device or an address is created.

use anyhow::Result;
use keelson_e2e_packet::scenario;
use serde_json::json;

#[tokio::test]
async fn a_new_tag_or_metro_is_reported_until_it_is_set_back_and_changes_nothing() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "worker").create().await?;
        machine.until_provisioned().await?;
        let changes = packet.metal_changes().len();

        machine.infra.patch(json!({"spec": {"tags": ["later"]}})).await?;
        cluster.infra.patch(json!({"spec": {"metro": "sv"}})).await?;

        for (object, text) in [
            (&machine.infra, "\"later\""),
            (&machine.infra, "stays in da"),
            (&cluster.infra, "devices in da"),
        ] {
            let noted = object.until(text, |it| it.condition("SpecApplied").message.contains(text)).await?;
            assert!(noted.is("Ready") && noted.is("Synced"), "{noted:?}");
        }
        machine.infra.patch(json!({"spec": {"tags": null}})).await?;
        cluster.infra.patch(json!({"spec": {"metro": "DA"}})).await?;
        for object in [&machine.infra, &cluster.infra] {
            object.until_reason("SpecApplied", "").await?;
        }
        assert_eq!(packet.metal_changes().len(), changes);
        Ok(())
    })
    .await
}

//! A provider ID does not prove ownership. A copy of a machine is refused, and its deletion leaves the device
//! alone.

use anyhow::Result;
use keelson_e2e_packet::metal::{DeviceSeed, Operation};
use keelson_e2e_packet::{PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario, scenario};
use keelson_harness::Object;
use keelson_harness::capi::{ClusterDraft, Machine, MachineDraft};
use serde_json::{Value, json};

use super::{
    FINALIZER, another_pass, assert_instance, device_ids, provider_id, running, until_error, until_ready,
};
use crate::namespaces::{FILTER, watch_second_namespace};

fn spec_of(original: &Object) -> Value {
    json!({"spec": original["spec"]})
}

fn whole(original: &Object) -> Value {
    let metadata = json!({"annotations": original["metadata"]["annotations"], "finalizers": [FINALIZER]});
    json!({"metadata": metadata, "spec": original["spec"]})
}

/// Checks that the copy's refusal names the original `worker`, and deletes the copy.
async fn refuse_and_delete(packet: &Packet, copy: &Machine) -> Result<()> {
    let refused =
        copy.infra.until("has been reconciled", |it| !it.condition("Synced").status.is_empty()).await?;
    assert_instance(&refused, "False", "InstanceClaimed");
    let original = format!("Machine {}/worker", packet.namespace);
    assert!(refused.condition("Ready").message.contains(&original), "{refused:?}");
    copy.delete().await?;
    assert_eq!(packet.metal.requests_to(Operation::DeleteDevice).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_copy_is_refused_with_the_name_of_the_original_and_its_deletion_leaves_the_device_alone()
-> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (machine, device) = running(packet, &cluster, "worker").await?;
        let original = machine.infra.get().await?;
        let same_owner = json!({"metadata": {"ownerReferences": original["metadata"]["ownerReferences"]}});
        let draft = |name| packet.machine(&cluster, name);

        for draft in [
            draft("spec").infra(spec_of(&original)),
            draft("whole").infra(whole(&original)),
            draft("spec-and-owner").infra(spec_of(&original)).infra(same_owner.clone()),
            draft("whole-and-owner").infra(whole(&original)).infra(same_owner),
        ] {
            refuse_and_delete(packet, &draft.create().await?).await?;
        }
        let no_owner = json!({"metadata": {"ownerReferences": []}});
        draft("ownerless").infra(whole(&original)).infra(no_owner).create().await?.delete().await?;

        assert_instance(&another_pass(&machine).await?, "True", "Ready");
        assert_eq!((device_ids(packet), packet.metal.devices_created()), (vec![device.id], 1));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_copy_in_another_namespace_is_refused_whether_or_not_the_device_has_tags() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let name = watch_second_namespace(packet).await?;
            let (elsewhere, ours) = (packet.api.within(&name), &packet.namespace);
            packet.controller.start().await?;
            let cluster = packet.cluster("alpha").label(FILTER, ours).create().await?;
            let machine = packet.machine(&cluster, "worker").label(FILTER, ours).create().await?;
            let device = until_ready(packet, &machine).await?;
            let original = machine.infra.get().await?;
            let spec = json!({"projectID": packet.project, "metro": "da"});
            let same_name = ClusterDraft::new(&elsewhere, "alpha", PACKET_CLUSTER, &spec).create().await?;
            let copy = |copied| {
                let draft = MachineDraft::new(&elsewhere, &same_name, "worker", PACKET_MACHINE, &json!({}));
                draft.label(FILTER, ours).infra(copied).create()
            };

            refuse_and_delete(packet, &copy(whole(&original)).await?).await?;
            packet.metal.set_device_tags(&device.id, &[])?;
            refuse_and_delete(packet, &copy(spec_of(&original)).await?).await?;

            // A controller that watches only the copy's namespace cannot see the original. It must rely on
            // the copied record or the tags.
            packet.controller.set_flag("--namespace", &name).restart().await?;
            refuse_and_delete(packet, &copy(whole(&original)).await?).await?;
            let tags: Vec<_> = device.tags.iter().map(String::as_str).collect();
            packet.metal.set_device_tags(&device.id, &tags)?;
            refuse_and_delete(packet, &copy(spec_of(&original)).await?).await
        })
        .await
}

#[tokio::test]
async fn a_copy_without_the_provider_id_gets_a_device_of_its_own() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (machine, device) = running(packet, &cluster, "worker").await?;
        let draft = packet.machine(&cluster, "copy").infra(whole(&machine.infra.get().await?));
        let copy = draft.spec(json!({"providerID": null})).create().await?;

        assert_ne!(until_ready(packet, &copy).await?.id, device.id);
        copy.delete().await?;
        assert_eq!(device_ids(packet), [device.id]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_edited_provider_id_is_reported_and_deletion_uses_the_record() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (_, neighbour) = running(packet, &cluster, "neighbour").await?;
        let untagged = packet.metal.add_device(&packet.project, DeviceSeed::default())?;
        let absent = "00000000-0000-4000-8000-000000000000";
        for (name, id) in [("neighbours", &*neighbour.id), ("untagged", &untagged), ("absent", absent)] {
            let (machine, device) = running(packet, &cluster, name).await?;

            machine.infra.patch(json!({"spec": {"providerID": provider_id(id)}})).await?;

            until_error(&machine, &format!("set it back to {}", provider_id(&device.id))).await?;
            machine.delete().await?;
            assert_eq!(device_ids(packet), [&*neighbour.id, &untagged]);
        }
        Ok(())
    })
    .await
}

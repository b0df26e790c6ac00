//! The preconditions for creating a device, and the changes that requeue a waiting machine.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{BOOTSTRAP_DATA, Scenario, scenario};
use serde_json::{Value, json};

use super::{FINALIZER, INTENT, annotated, assert_instance, creates, running, until_error, until_ready};

#[tokio::test]
async fn a_machine_waits_for_the_infrastructure_and_then_for_its_bootstrap_data() -> Result<()> {
    let scenario = Scenario::default().without_core();
    scenario
        .run(async |packet| {
            let cluster = packet.cluster("alpha").create().await?;
            let machine = packet.machine(&cluster, "worker").without_bootstrap_data().create().await?;

            let infra = machine.infra.until_reason("Ready", "WaitingForClusterInfrastructure").await?;
            assert_instance(&infra, "False", "WaitingForClusterInfrastructure");
            assert_eq!(infra.finalizers(), [FINALIZER]);

            cluster.mark_provisioned().await?;
            let infra = machine.infra.until_reason("Ready", "WaitingForBootstrapData").await?;
            assert_instance(&infra, "False", "WaitingForBootstrapData");
            assert_eq!(packet.metal.devices_created(), 0);

            machine.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
            until_ready(packet, &machine).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_machine_without_an_owner_or_the_filters_label_is_not_written_to_until_it_has_them() -> Result<()> {
    const FILTER: &str = "cluster.x-k8s.io/watch-filter";
    let scenario = Scenario::default().flag("--watch-filter", "ours");
    scenario
        .run(async |packet| {
            let ours = json!({"metadata": {"labels": {FILTER: "ours"}}});
            let cluster = packet.cluster("alpha").core(ours.clone()).infra(ours.clone()).create().await?;
            let draft = |name, filter| packet.machine(&cluster, name).label(FILTER, filter);
            let no_owner = json!({"metadata": {"ownerReferences": []}});
            let unowned = draft("unowned", "ours").infra(no_owner).create().await?;
            let foreign = draft("foreign", "theirs").create().await?;

            until_ready(packet, &draft("sibling", "ours").create().await?).await?;

            let writes = packet.controller.api_writes()?;
            assert!(
                !writes.iter().any(|write| ["unowned", "foreign"].contains(&&*write.name)),
                "{writes:#?}"
            );
            assert_eq!(packet.metal.devices_created(), 1);

            let owner = unowned.core.get().await?.as_controller();
            unowned.infra.patch(json!({"metadata": {"ownerReferences": [owner]}})).await?;
            foreign.core.patch(ours.clone()).await?;
            foreign.infra.patch(ours).await?;
            until_ready(packet, &unowned).await?;
            until_ready(packet, &foreign).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_broken_link_to_the_cluster_is_reported_and_fixing_it_requeues_the_machine() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let reference = cluster.core.get().await?["spec"]["infrastructureRef"].clone();
        let label = |name: Value| json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": name}}});
        let machine = packet.machine(&cluster, "worker").core(label(Value::Null)).create().await?;
        let says =
            async |text| machine.infra.until(text, |m| m.condition("Ready").message.contains(text)).await;

        says("has no label cluster.x-k8s.io/cluster-name").await?;
        cluster.core.patch(json!({"spec": {"infrastructureRef": null}})).await?;
        machine.core.patch(label(json!("beta"))).await?;
        says("Cluster beta does not exist").await?;
        machine.core.patch(label(json!("alpha"))).await?;
        says("infrastructureRef does not name a PacketCluster").await?;
        assert_eq!(packet.metal.devices_created(), 0);

        cluster.core.patch(json!({"spec": {"infrastructureRef": reference}})).await?;
        until_ready(packet, &machine).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_packet_machine_named_differently_from_its_machine_is_requeued_and_deleted_without_an_error()
-> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let draft = packet.machine(&cluster, "worker").infra(json!({"metadata": {"name": "server"}}));
        let machine = draft.create().await?;
        let device = until_ready(packet, &machine).await?;
        assert!(device.tags.contains(&"capp:machine-uid:worker".into()), "{device:#?}");

        packet.metal.set_device_state(&device.id, "inactive")?;
        cluster.infra.patch(annotated("note", "changed")).await?;
        machine.infra.until_reason("Ready", "InstanceStopped").await?;
        machine.delete().await?;
        running(packet, &cluster, "sibling").await?;

        let logs = packet.controller.logs()?;
        assert!(!logs.contains(r#""level":"ERROR""#), "{logs}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nothing_is_created_until_the_finalizer_and_the_intent_are_stored() -> Result<()> {
    let without_patch = |manifests: &mut Vec<Value>| {
        let roles = manifests.iter_mut().filter(|manifest| manifest["kind"] == "ClusterRole");
        for rule in roles.filter_map(|role| role["rules"].as_array_mut()).flatten() {
            if rule["resources"] == json!(["packetclusters", "packetmachines"]) {
                rule["verbs"] = json!(["get", "list", "watch"]);
            }
        }
    };
    let scenario = Scenario::default().private(without_patch).allow_forbidden();
    scenario
        .run(async |packet| {
            let cluster = packet.cluster("alpha").create().await?;
            cluster.mark_provisioned().await?;
            let bare = packet.machine(&cluster, "bare").create().await?;
            let finalizer = json!({"metadata": {"finalizers": [FINALIZER]}});
            let guarded = packet.machine(&cluster, "guarded").infra(finalizer).create().await?;

            until_error(&bare, "failed to add the finalizer").await?;
            until_error(&guarded, "failed to record the intent to create").await?;
            assert!(packet.metal_changes().is_empty(), "{:#?}", packet.metal_changes());

            let held = packet.metal.inject(Calls::to(Operation::CreateDevice).instead(Outcome::Hang));
            for grant in [
                ["create", "role", "patch", "--verb=patch", "--resource=packetmachines"],
                ["create", "rolebinding", "patch", "--role=patch", "--group=system:serviceaccounts"],
            ] {
                packet.kubectl(&grant).await?.success()?;
            }
            held.wait_for_hits(2).await?;
            for machine in [bare, guarded] {
                let infra = machine.infra.get().await?;
                assert!(infra.finalizers() == [FINALIZER] && infra.annotation(INTENT).is_some(), "{infra:?}");
                assert_eq!(creates(packet, machine.name()).len(), 1);
            }
            Ok(())
        })
        .await
}

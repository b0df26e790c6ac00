//! Which elastic IPs are released with their cluster, and which are kept.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, DeviceSeed, HELD, IpSeed, Operation, Outcome};
use keelson_e2e_packet::{PACKET_CLUSTER, Packet, Scenario, scenario};
use keelson_harness::Object;
use keelson_harness::capi::{Cluster, ClusterDraft};
use keelson_harness::inspection::doctor;
use keelson_harness::witness::{nudge, stop};
use serde_json::{Value, json};

use crate::namespaces::{FILTER, watch_second_namespace};

const RELEASE: &str = "keelson/release-elastic-ip";

fn tag(cluster: &str) -> String {
    format!("cluster-api-provider-packet:cluster-id:{cluster}")
}

fn releasing(value: &str) -> Value {
    json!({"metadata": {"annotations": {RELEASE: value}}})
}

fn ip_ids(packet: &Packet) -> Vec<String> {
    packet.ips().into_iter().map(|ip| ip.id).collect()
}

async fn until_error(cluster: &Cluster, text: &str) -> Result<Object> {
    cluster.infra.until(text, |it| it.condition("Synced").message.contains(text)).await
}

async fn until_event_mentions(cluster: &Cluster, text: &str) -> Result<()> {
    cluster.infra.until_event(text, |event| event.note.contains(text)).await.map(drop)
}

#[tokio::test]
async fn a_reserved_address_is_released_and_doctor_lists_the_kept_ones() -> Result<()> {
    scenario(async |packet| {
        let bring = |name| packet.metal.add_ip(&packet.project, IpSeed::tagged([tag(name)]));
        let brought = bring("brought")?;
        bring("given-up")?;
        packet.metal.add_ip(&packet.project, IpSeed::tagged(["unrelated"]))?;
        packet.ready_cluster("running").await?;
        let kept = packet.cluster("kept").infra(releasing("false")).create().await?;
        kept.until_provisioned().await?;
        let (mut staying, kept_ip) = (ip_ids(packet), packet.ips().remove(4));
        staying.remove(1);
        let given_up = packet.cluster("given-up").infra(releasing("true")).create().await?;
        given_up.until_provisioned().await?;
        let (reserved, bringer) =
            (packet.ready_cluster("reserved").await?, packet.ready_cluster("brought").await?);

        for cluster in [&reserved, &bringer, &kept, &given_up] {
            cluster.delete().await?;
        }

        assert_eq!(ip_ids(packet), staying);
        until_event_mentions(&bringer, "stays reserved and billed").await?;
        let mut orphans = [brought, kept_ip].map(|ip| {
            format!("orphan: elastic IP {} ({}) in project {}", ip.address.unwrap(), ip.id, packet.project)
        });
        orphans.sort();
        assert_eq!(doctor(packet).await?.findings(), orphans);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_that_the_user_adds_after_a_lost_request_is_not_released() -> Result<()> {
    scenario(async |packet| {
        let lost = packet.metal.inject(Calls::to(Operation::ReserveIp).instead(Outcome::Hang));
        let cluster = packet.cluster("alpha").create().await?;
        lost.wait_for_hits(1).await?;
        let brought = packet.metal.add_ip(&packet.project, IpSeed::tagged([tag("alpha")]))?;
        lost.clear();
        cluster.until_provisioned().await?;

        cluster.delete().await?;

        assert_eq!(ip_ids(packet), [brought.id]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_that_a_device_of_an_unknown_cluster_uses_is_not_released() -> Result<()> {
    scenario(async |packet| {
        let (cpem, kube_vip) = (packet.ready_cluster("cpem").await?, packet.ready_cluster("kube-vip").await?);
        let holder = packet.metal.add_device(&packet.project, DeviceSeed::default())?;
        packet.metal.assign_ip(&packet.ips()[0].id, Some(&holder))?;
        let tags = ["capp:cluster-id:kube-vip", "capp:namespace:elsewhere", "kubernetes.io/role:master"];
        let announcer = packet.metal.add_device(&packet.project, DeviceSeed::tagged(tags))?;

        for (cluster, device) in [(cpem, holder), (kube_vip, announcer)] {
            cluster.infra.patch(releasing("true")).await?;
            cluster.delete().await?;
            assert_eq!(packet.ips().len(), 2);
            until_event_mentions(&cluster, &format!("({device}) uses it")).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_copied_cluster_is_refused_with_the_name_of_the_original_and_releases_nothing() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let name = watch_second_namespace(packet).await?;
            let (elsewhere, ours) = (packet.api.within(&name), &packet.namespace);
            packet.controller.start().await?;
            let cluster = packet.cluster("alpha").label(FILTER, ours).create().await?;
            let original = cluster.infra.until_true("Ready").await?;
            let annotations = json!({"metadata": {"annotations": original["metadata"]["annotations"]}});
            let refused_copy = async |name: &str, metadata: &Value| {
                let draft = ClusterDraft::new(&elsewhere, name, PACKET_CLUSTER, &original["spec"]);
                let copy = draft.label(FILTER, ours).infra(metadata.clone()).infra(releasing("true"));
                let copy = copy.create().await?;
                let reconciled =
                    copy.infra.until("has been reconciled", |it| !it.condition("Synced").status.is_empty());
                let ready = reconciled.await?.condition("Ready");
                assert_eq!(ready.reason, "ElasticIPClaimed", "{ready:?}");
                assert!(ready.message.contains(&format!("PacketCluster {ours}/alpha")), "{ready:?}");
                anyhow::Ok(copy)
            };

            for (name, metadata) in [("alpha", &json!({})), ("alpha", &annotations), ("beta", &annotations)] {
                refused_copy(name, metadata).await?.delete().await?;
            }
            // A controller that watches only the copy's namespace cannot see the original. It must rely on
            // the copied record.
            packet.controller.set_flag("--namespace", &name).restart().await?;
            refused_copy("alpha", &annotations).await?.delete().await?;
            assert_eq!((packet.ips().len(), packet.metal_changes().len()), (1, 1));

            // A copy that was never ready does not count as a user of the address.
            packet.controller.unset_flag("--namespace").restart().await?;
            refused_copy("alpha", &annotations).await?;
            cluster.delete().await?;
            assert_eq!(packet.ips().len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_address_that_another_cluster_has_as_its_endpoint_is_not_released() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let ip = packet.ips().remove(0);
        packet.metal.set_ip_tags(&ip.id, &[&tag("alpha"), &tag("beta")])?;
        let endpoint = json!({"controlPlaneEndpoint": {"host": ip.address, "port": 6444}});
        packet.cluster("beta").spec(endpoint).create().await?.until_provisioned().await?;

        cluster.delete().await?;

        until_event_mentions(&cluster, &format!("PacketCluster {}/beta uses it", packet.namespace)).await?;
        assert_eq!(ip_ids(packet), [ip.id]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_empty_list_or_a_mistyped_endpoint_neither_duplicates_nor_leaks_the_address() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let address = packet.ips().remove(0).address;
        packet
            .metal
            .inject(Calls::to(Operation::ListIps).instead(Outcome::Body(json!({"ip_addresses": []}))));
        let host = |host| json!({"spec": {"controlPlaneEndpoint": {"host": host}}});

        cluster.infra.patch(host("")).await?;
        let refilled =
            cluster.infra.until("has a host", |it| !it.text("/spec/controlPlaneEndpoint/host").is_empty());
        assert_eq!(refilled.await?["spec"]["controlPlaneEndpoint"]["host"], json!(address));

        cluster.infra.patch(host("127.0.0.9")).await?;
        cluster.infra.until_reason("Ready", "ElasticIPNotFound").await?;
        cluster.delete().await?;
        assert_eq!((packet.ips().len(), packet.metal.requests_to(Operation::ReserveIp).len()), (0, 1));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_duplicate_address_that_is_listed_only_during_the_deletion_is_released_too() -> Result<()> {
    scenario(async |packet| {
        packet.metal.lag_lists(HELD);
        packet.metal.inject(Calls::to(Operation::ReserveIp).times(1).after_work(Outcome::Cut));
        let cluster = packet.ready_cluster("alpha").await?;
        assert_eq!(packet.ips().len(), 2);

        let release = packet.metal.inject(Calls::to(Operation::DeleteIp).hold_reply());
        cluster.infra.delete().await?;
        release.wait_for_hits(1).await?;
        packet.metal.release_lists();
        release.clear();

        cluster.infra.until_gone().await?;
        assert_eq!(packet.ips().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_refused_read_blocks_the_deletion_only_while_the_address_is_listed() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.inject(Calls::to(Operation::GetIp).instead(Outcome::api_error(403, "Not yours")));

        cluster.infra.delete().await?;
        until_error(&cluster, "Not yours").await?;
        packet.metal.remove_ip(&packet.ips()[0].id)?;

        cluster.infra.until_gone().await
    })
    .await
}

#[tokio::test]
async fn without_api_access_only_a_cluster_with_nothing_to_release_can_be_deleted() -> Result<()> {
    scenario(async |packet| {
        let reserved = packet.ready_cluster("reserved").await?;
        packet.metal.add_ip(&packet.project, IpSeed::tagged([tag("brought")]))?;
        let brought = packet.ready_cluster("brought").await?;
        packet.metal.set_ip_quota(&packet.project, 0)?;
        let refused = packet.cluster("refused").create().await?;
        until_error(&refused, "quota").await?;
        stop(packet).await?;
        packet.metal.rotate_api_key();
        packet.controller.start().await?;
        let silent = packet.cluster("silent").create().await?;
        until_error(&silent, "401").await?;

        reserved.infra.delete().await?;
        for cluster in [silent, refused, brought] {
            cluster.delete().await?;
        }

        nudge(packet, &[&reserved.infra]).await?;
        assert!(until_error(&reserved, "401").await?.is_deleting());
        Ok(())
    })
    .await
}

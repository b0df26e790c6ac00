//! How a PacketCluster gets its control-plane address, and BGP for kube-vip.

use anyhow::Result;
use keelson_e2e_packet::metal::{BgpConfig, Calls, HELD, IpSeed, Operation, Outcome};
use keelson_e2e_packet::{PACKET_CLUSTER, Scenario, scenario};
use keelson_harness::capi::{ClusterDraft, is_provisioned};
use keelson_harness::witness::{nudge, until_passes};
use keelson_harness::{Handle, Object};
use serde_json::{Value, json};

use crate::namespaces::{FILTER, watch_second_namespace};

const TAG: &str = "cluster-api-provider-packet:cluster-id:alpha";
const NETWORK: &str = "NetworkInfrastructureReady";

fn host(cluster: &Object) -> Option<&str> {
    cluster["spec"]["controlPlaneEndpoint"]["host"].as_str()
}

fn kube_vip() -> Value {
    json!({"vipManager": "KUBE_VIP"})
}

async fn until_network_fails(cluster: &Handle, text: &str) -> Result<Object> {
    let fails = |cluster: &Object| !cluster.is(NETWORK) && cluster.condition(NETWORK).message.contains(text);
    cluster.until(&format!("reports {text:?}"), fails).await
}

#[tokio::test]
async fn the_finalizer_is_stored_before_the_first_call_to_metal() -> Result<()> {
    scenario(async |packet| {
        let first_call = packet.metal.inject(Calls::all().hold_reply());
        let cluster = packet.cluster("alpha").create().await?;

        first_call.wait_for_hits(1).await?;

        assert_eq!(
            cluster.infra.get().await?.finalizers(),
            ["packetcluster.infrastructure.cluster.x-k8s.io"]
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_is_reserved_in_the_metro_or_else_the_facility_and_cpem_needs_no_bgp() -> Result<()> {
    scenario(async |packet| {
        let alpha = packet.ready_cluster("alpha").await?.infra.get().await?;
        let beta = packet.cluster("beta").spec(json!({"metro": null, "facility": "ny7"}));
        let beta = beta.create().await?.infra.until_true("Ready").await?;

        let order = |cluster: &Object, location: &str, code: &str| {
            let tags = [
                format!("cluster-api-provider-packet:cluster-id:{}", cluster.name()),
                format!("keelson:reserved-by:{}", cluster.text("/metadata/uid")),
            ];
            Some(json!({"type": "public_ipv4", "quantity": 1, "fail_on_approval_required": true, "tags": tags, location: code}))
        };
        let orders: Vec<_> = packet.metal_changes().into_iter().map(|request| request.body).collect();
        assert_eq!(orders, [order(&alpha, "metro", "da"), order(&beta, "facility", "ny7")]);
        assert!(packet.metal.requests_to(Operation::GetBgpConfig).is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_tagged_address_is_found_on_a_late_page_and_a_failed_page_reserves_nothing() -> Result<()> {
    scenario(async |packet| {
        packet.metal.add_ip(&packet.project, IpSeed { kind: "vrf".into(), ..IpSeed::default() })?;
        for other in 0..260 {
            packet.metal.add_ip(&packet.project, IpSeed::tagged([format!("{TAG}-{other}")]))?;
        }
        let ours = packet.metal.add_ip(&packet.project, IpSeed::tagged(["other", TAG]))?;
        packet.metal.add_ip(&packet.project, IpSeed::default())?;
        let second_page = Calls::to(Operation::ListIps).containing("page=2");
        let fault = packet.metal.inject(second_page.instead(Outcome::api_error(500, "Oh snap")));

        let cluster = packet.cluster("alpha").create().await?;
        until_network_fails(&cluster.infra, "Oh snap").await?;
        fault.clear();

        assert_eq!(host(&cluster.until_provisioned().await?), ours.address.as_deref());
        assert!(packet.metal_changes().is_empty(), "{:#?}", packet.metal_changes());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_endpoint_with_empty_values_is_filled_in() -> Result<()> {
    scenario(async |packet| {
        let known = packet.metal.add_ip(&packet.project, IpSeed::tagged([TAG]))?.address;
        for (name, host) in [("alpha", known.as_deref()), ("beta", Some(""))] {
            let endpoint = json!({"controlPlaneEndpoint": {"host": host, "port": 0}});
            let cluster = packet.cluster(name).spec(endpoint).create().await?;

            let ready = cluster.infra.until_true("Ready").await?;

            let address = packet.ips().pop().and_then(|ip| ip.address);
            assert_eq!(ready["spec"]["controlPlaneEndpoint"], json!({"host": address, "port": 6443}));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_reservation_whose_reply_is_lost_leaves_one_address() -> Result<()> {
    scenario(async |packet| {
        let losses = [Outcome::Cut, Outcome::Html(502), Outcome::Unreadable];
        let mut clusters = Vec::new();
        for (index, loss) in losses.into_iter().enumerate() {
            let name = format!("lossy-{index}");
            packet.metal.inject(Calls::to(Operation::ReserveIp).containing(&name).after_work(loss));
            clusters.push(packet.cluster(&name).create().await?);
        }

        for cluster in &clusters {
            let ready = cluster.infra.until_true("Ready").await?;
            let mut ips = packet.ips();
            ips.retain(|ip| ip.tags[0].ends_with(cluster.name()));
            assert_eq!(ips.iter().map(|ip| ip.address.as_deref()).collect::<Vec<_>>(), [host(&ready)]);
            assert_eq!(ready.annotation("keelson/create-intent"), None);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_crash_during_the_reservation_leaves_one_address_though_the_list_lags() -> Result<()> {
    Scenario::default()
        .flag("--create-settle-time", "1h")
        .run(async |packet| {
            packet.metal.lag_lists(HELD);
            let reservation = packet.metal.inject(Calls::to(Operation::ReserveIp).times(1).hold_reply());
            let cluster = packet.cluster("alpha").create().await?;
            reservation.wait_for_hits(1).await?;

            packet.controller.restart().await?;
            cluster.infra.until_reason("Ready", "WaitingForElasticIP").await?;
            packet.metal.release_lists();
            packet.controller.restart().await?;

            let core = cluster.until_provisioned().await?;
            assert_eq!(
                packet.ips().iter().map(|ip| ip.address.as_deref()).collect::<Vec<_>>(),
                [host(&core)]
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_exhausted_quota_shows_the_apis_message_and_is_retried() -> Result<()> {
    scenario(async |packet| {
        packet.metal.set_ip_quota(&packet.project, 0)?;
        let cluster = packet.cluster("alpha").create().await?;

        let refused = until_network_fails(&cluster.infra, "exceeds the project's IP quota").await?;
        assert!(!refused.is("Ready") && !is_provisioned(&refused) && host(&refused).is_none(), "{refused:?}");
        packet.metal.set_ip_quota(&packet.project, 1)?;

        assert!(cluster.infra.until_true("Ready").await?.is("Synced"));
        assert_eq!(packet.ips().len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_lost_tag_is_reported_and_never_changes_the_endpoint() -> Result<()> {
    Scenario::default()
        .flag("--sync-period", "100ms")
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let ours = packet.ips().remove(0);

            let outage = packet.metal.inject(Calls::all().instead(Outcome::api_error(500, "Oh snap")));
            assert!(until_network_fails(&cluster.infra, "Oh snap").await?.is("Ready"));
            outage.clear();

            packet.metal.set_ip_tags(&ours.id, &[])?;
            let lost = until_network_fails(&cluster.infra, &format!("has the tag {TAG}")).await?;
            assert_eq!(lost.condition("Ready").reason, "ElasticIPNotFound");
            assert!(is_provisioned(&lost), "{lost:?}");
            let table = packet.kubectl(&["get", "packetclusters", "--no-headers"]).await?.success()?.stdout;
            let cells: Vec<_> = table.split_whitespace().collect();
            assert!(cells.windows(2).any(|pair| pair == ["False", "ElasticIPNotFound"]), "{table}");
            let other = packet.metal.add_ip(&packet.project, IpSeed::tagged([TAG]))?;
            until_network_fails(&cluster.infra, &format!("{} instead", other.address.unwrap())).await?;
            packet.metal.set_ip_tags(&ours.id, &[TAG])?;

            assert_eq!(host(&cluster.infra.until_true("Ready").await?), ours.address.as_deref());
            assert_eq!(packet.metal_changes().len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_cluster_whose_address_is_gone_gets_another_only_once_its_endpoint_is_cleared() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.remove_ip(&packet.ips()[0].id)?;
        nudge(packet, &[&cluster.infra]).await?;
        until_network_fails(&cluster.infra, "clear spec.controlPlaneEndpoint").await?;
        assert_eq!(packet.ips().len(), 0);

        cluster.infra.patch(json!({"spec": {"controlPlaneEndpoint": null}})).await?;

        let ready = cluster.infra.until_true("Ready").await?;
        assert_eq!(host(&ready), packet.ips()[0].address.as_deref());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_reserved_for_another_cluster_of_the_same_name_is_adopted_only_after_its_tag_is_removed()
-> Result<()> {
    scenario(async |packet| {
        let theirs =
            packet.metal.add_ip(&packet.project, IpSeed::tagged([TAG, "keelson:reserved-by:other"]))?;
        let cluster = packet.cluster("alpha").create().await?;

        let refused = until_network_fails(&cluster.infra, "remove the tag keelson:reserved-by:other").await?;
        assert_eq!((host(&refused), &*refused.condition("Ready").reason), (None, "ElasticIPClaimed"));

        packet.metal.set_ip_tags(&theirs.id, &[TAG])?;
        assert_eq!(host(&cluster.until_provisioned().await?), theirs.address.as_deref());
        assert_eq!(packet.metal_changes().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn two_clusters_of_one_name_in_one_project_never_share_an_address() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let elsewhere = packet.api.within(&watch_second_namespace(packet).await?);
            let label = json!({"metadata": {"labels": {FILTER: packet.namespace}}});
            let spec = json!({"projectID": packet.project, "metro": "da"});
            let mut twins = Vec::new();
            for api in [&packet.api, &elsewhere] {
                let draft = ClusterDraft::new(api, "twin", PACKET_CLUSTER, &spec).infra(label.clone());
                twins.push(draft.create().await?);
            }

            packet.controller.start().await?;

            let mut reconciled = Vec::new();
            for twin in &twins {
                let is_reconciled =
                    |twin: &Object| twin.is("Ready") || twin.condition(NETWORK).message.contains("/twin");
                reconciled.push((twin.infra.until("is ready or refused", is_reconciled).await?, twin));
            }
            reconciled.sort_by_key(|(object, _)| object.is("Ready"));
            let [(refused, loser), (ready, _)] = &reconciled[..] else { unreachable!() };
            assert!(ready.is("Ready") && host(refused).is_none(), "{ready:?}{refused:?}");
            let winner = format!("PacketCluster {}/twin", ready.text("/metadata/namespace"));
            assert!(refused.condition(NETWORK).message.contains(&winner), "{refused:?}");

            loser
                .infra
                .patch(json!({"metadata": {"annotations": {"keelson/release-elastic-ip": "true"}}}))
                .await?;
            loser.delete().await?;
            assert_eq!(
                packet.ips().iter().map(|ip| ip.address.as_deref()).collect::<Vec<_>>(),
                [host(ready)]
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn kube_vip_enables_bgp_first_and_accepts_settings_with_line_breaks() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            packet.keep_secret("the BGP password", "Sesame12345");
            packet
                .controller
                .set_env("METAL_BGP_PASS", "Sesame12345\n")
                .set_env("METAL_LOCAL_ASN", "4200000000\r\n");
            packet.controller.start().await?;

            for name in ["alpha", "beta"] {
                packet.cluster(name).spec(kube_vip()).create().await?.until_provisioned().await?;
            }

            let expected = BgpConfig {
                asn: 4_200_000_000,
                md5: Some("Sesame12345".into()),
                use_case: Some("kubernetes-load-balancer".into()),
                ..BgpConfig::default()
            };
            assert_eq!(packet.metal.bgp_config(&packet.project)?, Some(expected));
            let changes: Vec<_> = packet.metal_changes().iter().map(|request| request.operation).collect();
            assert_eq!(changes, [Operation::RequestBgpConfig, Operation::ReserveIp, Operation::ReserveIp]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_bad_asn_blocks_only_the_clusters_that_need_it() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let disabled = BgpConfig { status: "disabled".into(), asn: 1, ..BgpConfig::default() };
            packet.metal.set_bgp_config(&packet.project, Some(disabled))?;
            packet.controller.set_env("METAL_LOCAL_ASN", "AS65000").start().await?;

            let cluster = packet.cluster("alpha").spec(kube_vip()).create().await?;
            assert!(!until_network_fails(&cluster.infra, "METAL_LOCAL_ASN").await?.is("Ready"));
            assert!(packet.metal_changes().is_empty());
            packet.ready_cluster("cpem").await?;

            packet.controller.unset_env("METAL_LOCAL_ASN").restart().await?;
            cluster.until_provisioned().await?;
            let config = packet.metal.bgp_config(&packet.project)?.unwrap();
            assert_eq!((config.status.as_str(), config.asn, config.md5), ("enabled", 65000, None));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_load_balancer_is_never_built_and_an_existing_one_is_left_as_it_is() -> Result<()> {
    Scenario::default()
        .flag("--sync-period", "100ms")
        .run(async |packet| {
            let emlb = |name| packet.cluster(name).spec(json!({"vipManager": "EMLB"}));
            let new = emlb("new").create().await?;
            let old = emlb("old")
                .spec(json!({"controlPlaneEndpoint": {"host": "127.0.0.9", "port": 6443}}))
                .infra(json!({"metadata": {"annotations": {"equinix.com/loadbalancerID": "loadbal-7"}}}));
            let old = old.create().await?;

            assert!(!is_provisioned(&until_network_fails(&new.infra, "EMLB is not supported").await?));
            let kept = old.infra.until_true("Ready").await?;
            assert!(kept.condition("Synced").message.contains("EMLB is not supported"), "{kept:?}");
            let machine = packet.machine(&old, "control-plane").control_plane().create().await?;
            machine.infra.until("names EMLB", |m| m.condition("Synced").message.contains("EMLB")).await?;
            until_passes(packet, &[&new.infra, &old.infra], 2).await?;
            assert!(old.infra.get().await?.is("Ready"));

            machine.delete().await?;
            new.delete().await?;
            old.delete().await?;
            old.infra
                .until_event("names what is left", |e| e.is_warning && e.note.contains("loadbal-7"))
                .await?;
            assert!(packet.metal_changes().is_empty(), "{:#?}", packet.metal_changes());
            Ok(())
        })
        .await
}

//! A healthy fleet gets no writes, whichever controller built it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use keelson_e2e_packet::metal::{BgpConfig, DeviceSeed, IpSeed, Operation};
use keelson_e2e_packet::{PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario, scenario};
use keelson_harness::capi::is_provisioned;
use keelson_harness::compatibility::with_their_crds;
use keelson_harness::inspection::{doctor, plan};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use keelson_harness::{Handle, eventually};
use serde_json::json;
use tokio::time::timeout;

const FLAVORS: [(&str, &str); 2] = [("cpem", "CPEM"), ("kube-vip", "KUBE_VIP")];
const LONG_AGO: &str = "2024-07-18T00:00:00Z";

/// Checks that resyncs, a restart and a plan cause no API write and no mutating Metal call.
async fn ensure_idle(packet: &Packet, fleet: &[Handle]) -> Result<()> {
    stop(packet).await?;
    let (token, changes) = (new_token(packet).await?, packet.metal_changes().len());
    let fleet: Vec<_> = fleet.iter().collect();

    packet.controller.set_flag("--sync-period", "100ms").start().await?;
    until_passes(packet, &fleet, 3).await?;
    packet.controller.restart().await?;
    let reads = packet.metal.requests().len();
    until_passes(packet, &fleet, 2).await?;
    assert!(packet.metal.requests().len() >= reads + fleet.len(), "the passes did not read from Metal");
    let plan = packet.controller.run(&["plan"]).await?.success()?;

    let after_cluster = plan.stdout.split_once("\n\n").map(|(_, rest)| rest);
    assert_eq!(after_cluster, Some(&*format!("{} objects: no changes.\n", fleet.len())));
    assert_eq!(packet.metal_changes().len(), changes, "{:#?}", packet.metal_changes());
    ensure_only_read(&token)
}

#[tokio::test]
async fn a_converged_fleet_causes_no_write_and_no_mutating_call() -> Result<()> {
    scenario(async |packet| {
        let mut fleet = Vec::new();
        for (name, vip_manager) in FLAVORS {
            let cluster = packet.cluster(name).spec(json!({"vipManager": vip_manager})).create().await?;
            let draft = |role| packet.machine(&cluster, &format!("{name}-{role}"));
            for draft in [draft("first").control_plane(), draft("second").control_plane(), draft("worker")] {
                fleet.push(draft.create().await?.infra);
            }
            fleet.push(cluster.infra);
        }
        for object in &fleet {
            object.until_true("Ready").await?;
        }

        ensure_idle(packet, &fleet).await
    })
    .await
}

/// Creates a cluster with a control-plane machine and a worker, as old releases of the Go controller did.
async fn built_by_go(packet: &Packet, name: &str, vip_manager: &str) -> Result<Vec<Handle>> {
    let finalized =
        |kind| json!({"metadata": {"finalizers": [format!("{kind}.infrastructure.cluster.x-k8s.io")]}});
    let holds = |type_| json!({"type": type_, "status": "True", "lastTransitionTime": LONG_AGO});
    let tag = |key, value: &str| format!("cluster-api-provider-packet:{key}:{value}");
    let ip = packet.metal.add_ip(&packet.project, IpSeed::tagged([tag("cluster-id", name)]))?;
    let spec = json!({"vipManager": vip_manager, "controlPlaneEndpoint": {"host": ip.address, "port": 6443}});
    let cluster = packet.cluster(name).spec(spec).infra(finalized("packetcluster")).create().await?;
    cluster
        .infra
        .patch_status(json!({"ready": true, "conditions": [holds("NetworkInfrastructureReady")]}))
        .await?;
    cluster.mark_provisioned().await?;

    let mut objects = vec![cluster.infra.clone()];
    for role in ["master", "node"] {
        let hostname = format!("{name}-{role}");
        let tags =
            [tag("cluster-id", name), tag("machine-uid", &hostname), tag("namespace", &packet.namespace)];
        let bgp_sessions = Vec::from_iter((vip_manager == "KUBE_VIP").then(|| "ipv4".to_owned()));
        let seed = DeviceSeed { hostname: hostname.clone(), bgp_sessions, ..DeviceSeed::tagged(tags) };
        let device = packet.metal.add_device(&packet.project, seed)?;
        let mut draft = packet.machine(&cluster, &hostname).infra(finalized("packetmachine"));
        if role == "master" {
            draft = draft.control_plane();
            packet.metal.assign_ip(&ip.id, (vip_manager == "CPEM").then_some(&*device))?;
        }
        let machine = draft.spec(json!({"providerID": format!("packet://{device}")})).create().await?;
        let conditions = [holds("Ready"), holds("InstanceReady")];
        machine
            .infra
            .patch_status(json!({"ready": true, "instanceStatus": "active", "conditions": conditions}))
            .await?;
        objects.push(machine.infra);
    }
    Ok(objects)
}

#[tokio::test]
async fn a_fleet_that_the_go_controller_built_is_taken_over_unchanged_and_never_looks_unready() -> Result<()>
{
    Scenario::default()
        .stopped()
        .run(async |packet| {
            packet.metal.set_bgp_config(&packet.project, Some(BgpConfig::default()))?;
            let mut fleet = Vec::new();
            for (name, vip_manager) in FLAVORS {
                fleet.extend(built_by_go(packet, name, vip_manager).await?);
            }
            let mut versions =
                stream::select(packet.api.watch(PACKET_CLUSTER), packet.api.watch(PACKET_MACHINE));
            let before: Vec<_> = versions.by_ref().take(fleet.len()).collect().await;
            packet.controller.run(&["plan"]).await?.success()?;

            packet.controller.start().await?;
            for object in &fleet {
                assert!(is_provisioned(&object.until_true("Synced").await?));
            }
            ensure_idle(packet, &fleet).await?;

            assert!(packet.metal_changes().is_empty(), "{:#?}", packet.metal_changes());
            for object in &fleet {
                object.patch(json!({"metadata": {"annotations": {"last": ""}}})).await?;
            }
            let mut unfinished = fleet.len();
            while unfinished > 0 {
                let version = timeout(Duration::from_secs(120), versions.next()).await?.unwrap();
                let original = before.iter().find(|object| object.name() == version.name()).unwrap();
                // The first write adds only the record. The status is then still the Go controller's, which
                // has no `Ready` on clusters.
                let is_ready = version["status"] == original["status"] || version.is("Ready");
                assert!(version["status"]["ready"] == true && is_ready, "{version:?}");
                assert_eq!(version["spec"], original["spec"]);
                for old in original.items("/status/conditions") {
                    assert_eq!(
                        version.condition(old["type"].as_str().unwrap()).last_transition_time,
                        LONG_AGO
                    );
                }
                unfinished -= usize::from(version.annotation("last").is_some());
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn drift_in_a_go_built_fleet_is_planned_as_exactly_the_change_that_is_then_made() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let fleet = built_by_go(packet, "alpha", "CPEM").await?;
            assert_eq!((plan(packet).await?, doctor(packet).await?.findings()), (vec![], vec![]));
            let ip = packet.ips().remove(0);
            let master =
                packet.devices().into_iter().find(|device| device.hostname == "alpha-master").unwrap();

            packet.metal.assign_ip(&ip.id, None)?;

            let change =
                format!("update elastic IP {}: assign it to device {}", ip.address.unwrap(), master.id);
            assert_eq!(plan(packet).await?, [change]);
            packet.controller.set_flag("--sync-period", "100ms").start().await?;
            until_passes(packet, &Vec::from_iter(&fleet), 2).await?;
            assert_eq!((packet.metal_changes().len(), plan(packet).await?), (1, vec![]));
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_go_controllers_fleet_is_planned_on_its_own_crds() -> Result<()> {
    (Scenario::default().private(with_their_crds("packet/crds")?).stopped())
        .run(async |packet| {
            built_by_go(packet, "alpha", "CPEM").await?;

            assert_eq!(plan(packet).await?, [""; 0]);

            let findings = doctor(packet).await?.findings();
            assert!(
                findings.len() == 3 && findings.iter().all(|it| it.starts_with("contract-labels")),
                "{findings:?}"
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_worker_needs_only_a_few_requests_from_creation_to_ready() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        stop(packet).await?;
        let machine = packet.machine(&cluster, "worker").create().await?;
        let token = new_token(packet).await?;

        packet.controller.start().await?;
        machine.infra.until_true("Ready").await?;
        stop(packet).await?;

        let writes = async || {
            let mut writes = BTreeMap::<_, usize>::new();
            for call in token.calls()?.into_iter().filter(|call| call.is_write() && call.code < 300) {
                *writes.entry(call.resource).or_default() += 1;
            }
            Ok(writes)
        };
        // The four object writes are the finalizer, the intent, the provider ID and the clearing of the
        // intent. The two status writes are for `queued` and `active`.
        let expected = [("events", 1), ("packetmachines", 4), ("packetmachines/status", 2)];
        let expected = BTreeMap::from(expected.map(|(resource, count)| (resource.to_owned(), count)));
        eventually("the audit log has these writes and no more", writes, |writes| *writes == expected)
            .await?;
        // There is one search for each tag prefix.
        let calls =
            [Operation::ListDevices, Operation::CreateDevice].map(|to| packet.metal.requests_to(to).len());
        assert_eq!(calls, [2, 1]);
        Ok(())
    })
    .await
}

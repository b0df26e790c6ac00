//! How a machine gets the control-plane address, for each VIP manager.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, IpSeed, Operation, Outcome, Settings};
use keelson_e2e_packet::{Scenario, scenario};
use serde_json::json;

use super::{
    annotated, another_pass, creates, device_ids, provider_id, running, seed, until_error, until_ready,
};

#[tokio::test]
async fn a_control_plane_gets_no_device_without_its_elastic_ip_and_workers_need_none() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let ip = packet.ips().remove(0);
        packet.metal.add_ip(&packet.project, IpSeed::tagged(["unrelated"]))?;
        let broken =
            packet.metal.inject(Calls::to(Operation::ListIps).instead(Outcome::api_error(500, "Oops")));
        let machine = packet.machine(&cluster, "cp").control_plane().create().await?;

        until_error(&machine, "failed to look up the elastic IP").await?;
        running(packet, &cluster, "worker").await?;
        packet.metal.set_ip_tags(&ip.id, &[])?;
        broken.clear();
        until_error(&machine, "no address in the project has the tag").await?;
        assert_eq!(creates(packet, "cp").len(), 0);

        // Hold the next pass, so that the status from the creating pass can be checked.
        let next_pass = packet.metal.inject(Calls::to(Operation::GetDevice).hold_reply());
        packet.metal.set_ip_tags(&ip.id, &[&ip.tags[0]])?;
        let infra =
            machine.infra.until("is queued", |infra| infra["status"]["instanceStatus"] == "queued").await?;
        assert_eq!(infra["status"]["addresses"][0], json!({"type": "ExternalIP", "address": ip.address}));
        next_pass.clear();
        until_ready(packet, &machine).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_elastic_ip_is_assigned_before_a_control_plane_is_ready_and_is_never_moved() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let assigning = Calls::to(Operation::AssignIp);
        let refused = packet.metal.inject(assigning.instead(Outcome::api_error(422, "Not now")));
        let mut machines = Vec::new();
        for name in ["cp-1", "cp-2", "cp-3"] {
            let machine = packet.machine(&cluster, name).control_plane().create().await?;
            let infra = until_error(&machine, "failed to assign elastic IP").await?;
            assert!(!infra.is("Ready") && infra["status"]["ready"] == false, "{infra:?}");
            machines.push(machine);
        }

        refused.clear();
        for machine in &machines {
            until_ready(packet, machine).await?;
            another_pass(machine).await?;
        }
        let assignments = packet.metal.requests_to(Operation::AssignIp);
        assert_eq!(assignments.iter().filter(|request| !request.faulted).count(), 1);
        assert!(packet.ips()[0].assignment.is_some());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn under_kube_vip_every_device_gets_one_bgp_session_before_it_is_active() -> Result<()> {
    let scenario = Scenario::default().settings(Settings::held()).flag("--network-retry-interval", "1s");
    scenario
        .run(async |packet| {
            let cluster = packet.cluster("alpha").spec(json!({"vipManager": "KUBE_VIP"})).create().await?;
            let enabling = Calls::to(Operation::CreateBgpSession);
            let refused = packet.metal.inject(enabling.instead(Outcome::api_error(500, "Oops")));
            let worker = packet.machine(&cluster, "worker").create().await?;
            let infra = until_error(&worker, "failed to enable BGP").await?;
            assert_eq!(infra.text("/spec/providerID"), provider_id(&packet.device_of(&worker).await?.id));

            // By now only the retry timer starts passes, so the interval can be measured.
            refused.wait_for_hits(4).await?;
            let attempts = packet.metal.requests_to(Operation::CreateBgpSession);
            assert!((attempts[3].arrived - attempts[2].arrived).as_secs() >= 1);
            refused.clear();
            let control_plane = packet.machine(&cluster, "cp").control_plane().create().await?;
            let peered = packet.until_devices("both have a session", |devices| {
                devices.iter().filter(|device| device.bgp_sessions == ["ipv4"]).count() == 2
            });
            for device in peered.await? {
                packet.metal.set_device_state(&device.id, "active")?;
            }
            until_ready(packet, &worker).await?;
            until_ready(packet, &control_plane).await?;
            let requests = packet.metal.requests_to(Operation::CreateBgpSession);
            assert_eq!(requests.iter().filter(|request| !request.faulted).count(), 2);
            assert_eq!(packet.ips()[0].assignment, None);

            let stale = Outcome::Body(json!({"bgp_sessions": []}));
            packet.metal.inject(Calls::to(Operation::ListBgpSessions).instead(stale));
            assert!(another_pass(&worker).await?.is("Synced"));
            assert!(packet.metal_changes().iter().any(|request| request.status == Some(422)));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn under_emlb_no_control_plane_device_is_created_and_other_machines_still_work() -> Result<()> {
    scenario(async |packet| {
        let emlb = json!({"vipManager": "EMLB", "controlPlaneEndpoint": {"host": "127.0.0.9", "port": 6443}});
        let cluster = packet.cluster("alpha").spec(emlb).create().await?;
        cluster.mark_provisioned().await?;
        let id = packet.metal.add_device(&packet.project, seed(packet, "capp", "existing"))?;
        let draft = packet
            .machine(&cluster, "existing")
            .control_plane()
            .spec(json!({"providerID": provider_id(&id)}));
        let existing = draft.infra(annotated("equinix.com/loadbalancerpoolID", "pool-7")).create().await?;
        let new = packet.machine(&cluster, "new").control_plane().create().await?;

        assert!(!until_error(&new, "EMLB is not supported").await?.is("Ready"));
        until_ready(packet, &existing).await?;
        let (_, worker) = running(packet, &cluster, "worker").await?;

        existing.delete().await?;
        existing
            .infra
            .until_event("names the pool", |event| event.is_warning && event.note.contains("pool-7"))
            .await?;
        new.delete().await?;
        assert_eq!((device_ids(packet), packet.metal.devices_created()), (vec![worker.id], 1));
        Ok(())
    })
    .await
}

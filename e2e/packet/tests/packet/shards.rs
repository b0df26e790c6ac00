//! Two processes that each manage part of a fleet, with separate leases.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_e2e_packet::{PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario};
use keelson_harness::capi::{BOOTSTRAP_DATA, ClusterDraft, MachineDraft};
use keelson_harness::witness::new_token;
use keelson_harness::{Api, Identity, Kind};
use serde_json::json;

use crate::namespaces::{FILTER, create_namespace};

#[tokio::test]
async fn shards_by_label_do_not_overlap() -> Result<()> {
    assert_no_overlap("--watch-filter").await
}

#[tokio::test]
async fn shards_by_namespace_do_not_overlap() -> Result<()> {
    assert_no_overlap("--namespace").await
}

async fn assert_no_overlap(flag: &str) -> Result<()> {
    (Scenario::default().flag("--leader-elect", "true").stopped().without_core())
        .run(async |packet| {
            let mut shards = Vec::new();
            for side in ["left", "right"] {
                let name = create_namespace(packet, side).await?;
                let token = new_token(packet).await?;
                let replica = packet.controller.replica();
                replica.set_flag(flag, &name).set_flag("--leader-election-id", &name).start().await?;
                shards.push((name, token, replica));
            }

            for (name, ..) in &shards {
                let api = packet.api.within(if flag == "--namespace" { name } else { &packet.namespace });
                build_cluster(packet, &api, name).await?;
            }

            assert_eq!(packet.metal.devices_created(), 2);
            for (name, token, _) in &shards {
                assert_eq!(written_by(token)?, BTreeSet::from([name.clone()]));
                let lease = packet.api.within(&packet.installation.namespace).object(Kind::LEASE, name);
                assert_ne!(lease.get().await?.text("/spec/holderIdentity"), "");
            }
            Ok(())
        })
        .await
}

/// Creates a cluster with one machine. `name` is the name and the watch-filter label of every object.
async fn build_cluster(packet: &Packet, api: &Api, name: &str) -> Result<()> {
    let spec = json!({"projectID": packet.project, "metro": "da", "vipManager": "CPEM"});
    let cluster = ClusterDraft::new(api, name, PACKET_CLUSTER, &spec).label(FILTER, name).create().await?;
    cluster.infra.until_true("Ready").await?;
    cluster.mark_provisioned().await?;
    let spec = json!({"os": "ubuntu_22_04", "machineType": "c3.small.x86"});
    let machine = MachineDraft::new(api, &cluster, name, PACKET_MACHINE, &spec).label(FILTER, name);
    machine.bootstrap_data(BOOTSTRAP_DATA).create().await?.infra.until_true("Ready").await.map(drop)
}

fn written_by(token: &Identity) -> Result<BTreeSet<String>> {
    let writes = token.calls()?.into_iter().filter(|call| call.is_write() && call.resource != "events");
    Ok(writes.map(|call| call.name).collect())
}

//! A test seed has no admission webhooks, so every bad configuration reaches the controller.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, PARTITION, UNDERLAY, WORKER_IMAGE};
use keelson_e2e_metal::metal_stack::{Calls, Operation, Outcome};
use keelson_e2e_metal::{PROVIDER_VERSION, Scenario, scenario};
use serde_json::{Value, json};

use crate::{CONFIGURATION, NO_CODE, RETRYABLE, in_both_modes};

fn endpoint(url: &str) -> Value {
    json!({"spec": {"providerConfig": {"metalControlPlanes": {"frankfurt": {"endpoint": url}}}}})
}

#[tokio::test]
async fn an_unreadable_configuration_is_reported_before_metal_api_is_called() -> Result<()> {
    in_both_modes(async |gardener| {
        let draft = || gardener.shoot();
        let shoot = draft().asking_for("wait-for-state").create().await?;
        // The cases that break the Cluster come last. Otherwise a retry could find both objects valid between
        // two cases.
        let cases = [
            (draft().infra(json!({"spec": {"providerConfig": null}})), "spec.providerConfig", CONFIGURATION),
            (draft().config(json!({"kind": "WorkerConfig"})), "InfrastructureConfig", CONFIGURATION),
            (draft().firewall(json!({"networks": "internet"})), "firewall.networks", CONFIGURATION),
            (draft().config(json!({"projectID": ""})), "has no projectID", CONFIGURATION),
            (draft().config(json!({"partitionID": null})), "has no partitionID", CONFIGURATION),
            (draft().config(json!({"partitionID": "mars-a"})), "partition mars-a", CONFIGURATION),
            (draft().egress(&["203.0.113"]), "not an IP address", CONFIGURATION),
            (
                draft().firewall(json!({"egressRules": [{"ips": ["203.0.113.9"]}]})),
                "networkID",
                CONFIGURATION,
            ),
            (draft().infra(json!({"spec": {"secretRef": {"name": "absent"}}})), "does not exist", NO_CODE),
            (draft().shoot(json!({"metadata": {"uid": null}})), "has no UID", NO_CODE),
            (draft().profile(json!({"spec": null})), "cloud profile", CONFIGURATION),
            (draft().profile(endpoint("metal.invalid")), "with a host", CONFIGURATION),
            (draft().profile(endpoint("https:///metal")), "with a host", CONFIGURATION),
        ];

        for (draft, cause, codes) in cases {
            draft.replace().await?.until_error(cause, codes).await?;
        }
        shoot.cluster.delete().await?;
        shoot.until_error("read Cluster", NO_CODE).await?;

        assert!(gardener.metal.requests().is_empty());
        draft().replace().await?.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_new_shoot_whose_firewall_could_not_be_allocated_gets_no_network_and_no_tag() -> Result<()> {
    scenario(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let draft = || gardener.shoot().egress(&[&egress]);
        draft().asking_for("wait-for-state").create().await?;
        let cases = [
            (draft().firewall(json!({"size": null})), "has no firewall.size", CONFIGURATION),
            (draft().firewall(json!({"image": " "})), "has no firewall.image", CONFIGURATION),
            (draft().firewall(json!({"networks": [""]})), "firewall.networks", CONFIGURATION),
            (draft().firewall(json!({"size": "../machine?x#y"})), "look up the size", RETRYABLE),
            (draft().firewall(json!({"image": "nameless"})), "look up the image", RETRYABLE),
            (draft().firewall(json!({"image": WORKER_IMAGE})), "lacks the feature", RETRYABLE),
            (draft().firewall(json!({"networks": ["intranet"]})), "look up the network", RETRYABLE),
            (draft().firewall(json!({"networks": [UNDERLAY]})), "underlay", CONFIGURATION),
            (draft().infra(json!({"spec": {"sshPublicKey": "/w=="}})), "sshPublicKey", CONFIGURATION),
            (draft().shoot(json!({"spec": {"dns": null}})), "spec.dns.domain", CONFIGURATION),
            (
                draft().shoot(json!({"spec": {"networking": {"nodes": "10.0.0.0"}}})),
                "not a CIDR",
                CONFIGURATION,
            ),
        ];

        for (draft, cause, codes) in cases {
            draft.replace().await?.until_error(cause, codes).await?;
        }

        assert_eq!(gardener.metal.writes(), []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_provider_status_that_cannot_be_read_is_reported_and_kept() -> Result<()> {
    in_both_modes(async |gardener| {
        let broken = json!({"apiVersion": PROVIDER_VERSION, "kind": "InfrastructureStatus", "firewall": {"machineID": 7}});
        let shoot = gardener.shoot().asking_for("wait-for-state").status(json!({"providerStatus": broken})).create().await?;

        shoot.ask_for("reconcile").await?;

        shoot.until_error("status.providerStatus", NO_CODE).await?;
        assert_eq!(shoot.get().await?["status"]["providerStatus"], broken);
        assert!(gardener.metal.requests().is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn null_lists_unknown_fields_and_a_trailing_slash_are_accepted_and_the_first_control_plane_wins()
-> Result<()> {
    in_both_modes(async |gardener| {
        let later =
            json!({"endpoint": format!("{}/later", gardener.metal.url()), "partitions": {PARTITION: {}}});
        let draft = (gardener.shoot().profile(endpoint(&format!("{}/", gardener.metal.url()))))
            .profile(json!({"spec": {"providerConfig": {"metalControlPlanes": {"zurich": later}}}}))
            .firewall(json!({"egressRules": [{"networkID": INTERNET, "ips": null}], "fromTheFuture": true}));

        draft.ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_reply_that_is_too_large_does_not_count_as_empty() -> Result<()> {
    scenario(async |gardener| {
        gardener.controller.cap_memory()?;
        let oversized = Outcome::Edited(|reply| *reply = json!(["x".repeat(33 << 20)]));
        let fault = gardener.metal.inject(Calls::to(Operation::FindNetworks).instead(oversized));
        let shoot = gardener.shoot().create().await?;

        shoot.until_error("larger than 32 MiB", NO_CODE).await?;

        assert_eq!(gardener.metal.writes(), []);
        fault.clear();
        shoot.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn two_hundred_clusters_of_340_kb_are_served_within_the_memory_cap() -> Result<()> {
    // Clusters belong to no namespace, so every controller on a shared control plane would load them.
    Scenario::default()
        .private(|_| {})
        .stopped()
        .run(async |gardener| {
            let image = json!({"name": "ubuntu", "version": "24.4.20260101", "image": "x".repeat(280)});
            let profile = json!({"spec": {"providerConfig": {"machineImages": vec![image; 1024]}}});
            let draft = gardener.shoot().profile(profile);
            let mut other = draft.cluster_manifest();
            assert!(other.to_string().len() > 340_000);
            for index in 0..199 {
                other["metadata"]["name"] = format!("other-{index}").into();
                gardener.api.cluster_scope().create(other.clone()).await?;
            }

            gardener.controller.spawn()?;
            gardener.controller.cap_memory()?;

            draft.ready().await.map(drop)
        })
        .await
}

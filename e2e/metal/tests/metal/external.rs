//! The external mode, in which firewall-controller-manager owns the machines.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_metal::metal_stack::Operation::{AllocateNetwork, FreeMachine, UpdateIp};
use keelson_e2e_metal::metal_stack::catalog::INTERNET;
use keelson_e2e_metal::{PROVIDER_VERSION, UID, cluster_tag, egress_tag, in_external_mode};
use serde_json::{Value, json};

use crate::DEPENDENCIES;

const MAINTAIN: &str = "firewall.metal-stack.io/maintain";

fn provider_status(firewall: &Value) -> Value {
    json!({"apiVersion": PROVIDER_VERSION, "kind": "InfrastructureStatus", "firewall": firewall})
}

#[tokio::test]
async fn a_shoot_gets_its_network_and_tags_and_no_machine_is_ever_touched() -> Result<()> {
    in_external_mode()
        .run(async |gardener| {
            let egress = gardener.add_static_ip(INTERNET, &[])?;

            let shoot = gardener.shoot().authorities(None).egress(&[&egress]).ready().await?;

            let status = shoot.get().await?["status"].clone();
            assert_eq!(gardener.metal.writes(), [AllocateNetwork, UpdateIp]);
            assert_eq!(gardener.tags_of(&egress)?, [egress_tag(UID)]);
            assert_eq!(
                (&status["providerStatus"], &status["egressCIDRs"]),
                (&provider_status(&json!({"machineID": ""})), &Value::Null)
            );

            let tags =
                [cluster_tag(UID), "firewall.metal-stack.io/managed-by=firewall-controller-manager".into()];
            let theirs = gardener.add_firewall(UID, &gardener.network()?, json!({"tags": tags}))?;
            shoot.delete().await?;
            shoot.until_error(&theirs.name, DEPENDENCIES).await?;
            gardener.metal.free_machine(&theirs.id)?;
            shoot.until_gone().await?;
            assert!(!gardener.metal.writes().contains(&FreeMachine));
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn an_old_machine_id_and_the_managers_addresses_are_carried_over() -> Result<()> {
    in_external_mode()
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let old = provider_status(&json!({"machineID": "metal:///fra-a/old", "succeeded": true}));
            shoot.patch_status(json!({"providerStatus": old, "egressCIDRs": ["203.0.113.77/32"]})).await?;

            let status = &shoot.reconcile().await?["status"];

            assert_eq!(
                status["providerStatus"],
                provider_status(&json!({"machineID": "metal:///fra-a/old"}))
            );
            assert_eq!(status["egressCIDRs"], json!(["203.0.113.77/32"]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn maintenance_is_permitted_only_within_the_window_less_its_last_quarter_hour() -> Result<()> {
    in_external_mode()
        .run(async |gardener| {
            let (shoot, deployment) =
                (gardener.shoot().ready().await?, gardener.add_firewall_deployment().await?);
            let at = |minutes: i64| {
                (Timestamp::now() + SignedDuration::from_mins(minutes + 60))
                    .strftime("%H%M%S+0100")
                    .to_string()
            };

            for (begin, end, expected) in [(60, 120, None), (-60, 10, None), (-60, 60, Some("true"))] {
                let window = json!({"timeWindow": {"begin": at(begin), "end": at(end)}});
                shoot.change_shoot(json!({"spec": {"maintenance": window}})).await?;

                shoot.reconcile().await?;

                assert_eq!(deployment.get().await?.annotation(MAINTAIN), expected, "from {begin} to {end}");
            }
            Ok(())
        })
        .await
}

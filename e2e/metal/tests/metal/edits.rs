//! Edits that a running firewall cannot take on, a record that is missing from the status, and retries.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, MPLS};
use keelson_e2e_metal::{SSH_KEY, Scenario, UID, egress_tag, scenario};
use keelson_harness::ApiProxy;
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::witness::stop;
use serde_json::json;

use crate::RETRYABLE;

#[tokio::test]
async fn a_new_ssh_key_and_a_wrong_network_of_a_tagged_ip_are_reported_and_change_nothing() -> Result<()> {
    scenario(async |gardener| {
        let address = gardener.add_static_ip(INTERNET, &[])?;
        let shoot = gardener.shoot().egress(&[&address]).ready().await?;
        let writes = gardener.metal.writes();

        let key = BASE64_STANDARD.encode(format!("{SSH_KEY} rotated"));
        shoot.patch(json!({"spec": {"sshPublicKey": key}})).await?;
        shoot.reconcile().await?;
        shoot.until_event("names the SSH key", |event| event.reason == "SpecNotApplied").await?;

        shoot.reconfigure(json!({"egressRules": [{"networkID": MPLS, "ips": [address]}]})).await?;
        shoot.until_error("it is in network internet, not in mpls", RETRYABLE).await?;
        assert_eq!((gardener.metal.writes(), gardener.tags_of(&address)?), (writes, vec![egress_tag(UID)]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_record_that_has_not_reached_the_status_is_exported_without_a_request() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let state = shoot.get().await?["status"]["state"].clone();
        assert!(state.is_object());

        shoot.patch_status(json!({"state": null})).await?;

        shoot.until("has its state again", |infra| infra["status"]["state"] == state).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_record_that_cannot_be_completed_at_once_is_retried_before_the_resync() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let state = shoot.get().await?["status"]["state"].clone();
        let proxy = ApiProxy::interpose(gardener).await?;
        for resource in ["clusters", "secrets"] {
            stop(gardener).await?;
            shoot.patch_status(json!({"state": null})).await?;
            let refusal = proxy.inject(calls("get", resource).times(1).instead(Outcome::Status(503)));

            gardener.controller.start().await?;

            shoot.until("has its state again", |infra| infra["status"]["state"] == state).await?;
            assert_eq!(refusal.hits(), 1);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_conflict_is_retried_within_the_retry_interval_however_long_the_backoff() -> Result<()> {
    (Scenario::default().flag("--error-backoff-min", "1h").flag("--error-backoff-max", "1h"))
        .run(async |gardener| {
            let proxy = ApiProxy::interpose(gardener).await?;
            let conflict = proxy.inject(calls("create", "secrets").times(2).instead(Outcome::Status(409)));

            gardener.shoot().ready().await?;

            assert_eq!(conflict.hits(), 2);
            Ok(())
        })
        .await
}

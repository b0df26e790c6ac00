//! The node network.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, AllocateNetwork};
use keelson_e2e_metal::metal_stack::{Calls, Settings};
use keelson_e2e_metal::{Scenario, UID, in_external_mode, scenario};
use serde_json::json;

use crate::{DEPLETED, NO_CODE, RETRYABLE, in_both_modes};

#[tokio::test]
async fn a_network_that_the_user_supplied_is_used_and_kept_after_the_deletion() -> Result<()> {
    in_both_modes(async |gardener| {
        let own = gardener.add_network(None)?;
        gardener.metal.protect(&own.id);

        let shoot = gardener
            .shoot()
            .shoot(json!({"spec": {"networking": {"nodes": own.prefixes[0]}}}))
            .ready()
            .await?;

        assert_eq!(shoot.get().await?["status"]["nodesCIDR"], own.prefixes[0]);
        assert!(gardener.firewalls().iter().all(|firewall| firewall.networks[0].network == own.id));
        assert!(!gardener.metal.writes().contains(&AllocateNetwork));
        shoot.destroy().await?;
        shoot
            .until_event("names it", |event| event.reason == "NetworkKept" && event.note.contains(&own.id))
            .await?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn of_several_labelled_networks_none_is_chosen_and_a_single_one_is_adopted() -> Result<()> {
    in_both_modes(async |gardener| {
        let [first, second] = [gardener.add_network(Some(UID))?, gardener.add_network(Some(UID))?];
        let shoot = gardener.shoot().create().await?;

        let error = shoot.until_error("several networks", NO_CODE).await?;

        assert!(error.contains(&first.id) && error.contains(&second.id), "{error}");
        assert_eq!(gardener.metal.writes(), []);
        gardener.metal.free_network(&first.id)?;
        assert_eq!(shoot.until_ready().await?["status"]["nodesCIDR"], second.prefixes[0]);
        assert_eq!(gardener.network()?, second);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_network_that_has_disappeared_is_not_replaced() -> Result<()> {
    (in_external_mode().without_core())
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let network = gardener.network()?;
            gardener
                .metal
                .edit_network(&network.id, |network| network.prefixes = vec!["10.128.240.0/22".into()])?;

            shoot.ask_for("reconcile").await?;
            shoot.until_error("node network disappeared", NO_CODE).await?;
            gardener.metal.free_network(&network.id)?;
            shoot.ask_for("reconcile").await?;

            shoot.until_error(&network.prefixes[0], NO_CODE).await?;
            assert_eq!(gardener.metal.writes(), [AllocateNetwork]);
            shoot.destroy().await
        })
        .await
}

#[tokio::test]
async fn the_ipv4_prefix_is_the_cidr_and_is_stored_before_a_firewall_is_allocated() -> Result<()> {
    Scenario::default()
        .settings(Settings { dual_stack: true, ..Settings::default() })
        .run(async |gardener| {
            let slow = gardener.metal.inject(Calls::to(AllocateFirewall).hold_reply());
            let shoot = gardener.shoot().create().await?;

            slow.wait_for_hits(1).await?;

            let prefixes = gardener.network()?.prefixes;
            assert!(prefixes[0].contains(':'));
            assert_eq!(shoot.get().await?["status"]["nodesCIDR"], prefixes[1]);
            slow.clear();
            shoot.until_ready().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn no_prefix_left_a_network_without_one_and_an_unknown_cidr_are_each_reported() -> Result<()> {
    scenario(async |gardener| {
        gardener.metal.set(|metal| metal.private_networks = 0);
        let shoot = gardener.shoot().create().await?;
        shoot.until_error("no prefix found", DEPLETED).await?;
        gardener.controller.kill().await?;
        gardener.metal.set(|metal| metal.private_networks = 64);
        gardener
            .metal
            .edit_network(&gardener.add_network(Some(UID))?.id, |network| network.prefixes.clear())?;
        gardener.controller.start().await?;
        shoot.until_error("has no prefix", NO_CODE).await?;

        shoot.change_shoot(json!({"spec": {"networking": {"nodes": "10.9.0.0/22"}}})).await?;

        shoot.until_error("holds 10.9.0.0/22", RETRYABLE).await?;
        assert_eq!(gardener.firewalls(), []);
        Ok(())
    })
    .await
}

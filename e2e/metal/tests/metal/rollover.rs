//! Replacing a firewall.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, FindFirewalls, FreeMachine, ResolveImage};
use keelson_e2e_metal::metal_stack::catalog::{
    IMAGE, INTERNET, LARGER_SIZE, MPLS, NEXT_IMAGE, SIZE, STORAGE_SIZE, SUPER_NETWORK, UNDERLAY, WORKER_IMAGE,
};
use keelson_e2e_metal::metal_stack::{Boot, Calls, Firewall, Outcome, Settings};
use keelson_e2e_metal::{Gardener, Scenario, Shoot, operation, scenario};
use serde_json::json;

use crate::{
    CONFIGURATION, DEPENDENCIES, DEPLETED, NO_CODE, QUOTA, RETRYABLE, assert_status_names, until_next_pass,
};

fn delete_first() -> Scenario {
    Scenario::default().flag("--firewall-rollover", "delete-first")
}

/// There are two machines of the default size. The neighbour shoot uses one, and this shoot gets the other.
fn no_spare() -> Settings {
    Settings { machines: 2, ..Settings::default() }
}

/// Returns a shoot in the middle of a rollover, with a successor that does not boot.
async fn mid_rollover(gardener: &Gardener) -> Result<(Shoot, [Firewall; 2])> {
    let shoot = gardener.shoot().ready().await?;
    gardener.metal.set(|metal| metal.boot = Boot::Stuck);
    shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
    let pair = gardener.until_firewalls().await?;
    gardener.metal.set(|metal| metal.boot = Boot::Normal);
    gardener.until_more(FindFirewalls, 2).await.map(|()| (shoot, pair))
}

#[tokio::test]
async fn a_new_size_image_or_network_starts_the_successor_before_the_old_firewall_is_freed() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;

        for change in [
            json!({"size": LARGER_SIZE}),
            json!({"image": NEXT_IMAGE}),
            json!({"networks": [MPLS, INTERNET]}),
        ] {
            shoot.reconfigure(change).await?;
            assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
        }

        let firewall = gardener.firewall()?;
        assert_eq!((&*firewall.size, &*firewall.image), (LARGER_SIZE, NEXT_IMAGE));
        assert_eq!(firewall.external_networks().count(), 2);
        assert_eq!(gardener.history().order(), "+^+^-+^-+^-");
        assert!(shoot.events().await?.iter().all(|event| !event.is_warning));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn other_edits_are_not_drift_but_a_new_patch_of_a_short_image_name_is() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().firewall(json!({"networks": [INTERNET, MPLS]})).ready().await?;
        let writes = gardener.metal.writes();
        shoot.patch(json!({"spec": {"sshPublicKey": null}})).await?;
        shoot.certificate.delete().await?;

        let networks = [MPLS, INTERNET, MPLS, &gardener.network()?.id];
        let limits = json!([{"networkID": INTERNET, "rateLimit": 10}]);
        shoot
            .reconfigure(json!({"image": "firewall-ubuntu-3.0", "networks": networks, "rateLimits": limits}))
            .await?;

        shoot.until_ready().await?;
        assert_eq!(gardener.metal.writes(), writes);
        gardener.metal.add_image("firewall-ubuntu-3.0.20260301");
        let outage =
            gardener.metal.inject(Calls::to(ResolveImage).instead(Outcome::Error(500, "no database")));
        shoot.ask_for("reconcile").await?;
        shoot.until_error("look up the image", NO_CODE).await?;
        assert_eq!(gardener.metal.writes(), writes);
        outage.clear();
        shoot.until_ready().await?;
        assert_eq!(gardener.firewall()?.image, "firewall-ubuntu-3.0.20260301");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_misspelt_value_leaves_the_old_firewall_running_in_either_order() -> Result<()> {
    for set_up in [Scenario::default(), delete_first()] {
        let scenario = set_up.run(async |gardener| {
            gardener.shoot().ready().await?;
            let writes = gardener.metal.writes();

            for (change, cause, codes) in [
                (json!({"size": "c1-larg-x86"}), "size c1-larg-x86", RETRYABLE),
                (
                    json!({"size": LARGER_SIZE, "image": "firewall-ubunto-3.0"}),
                    "image firewall-ubunto-3.0",
                    RETRYABLE,
                ),
                (json!({"image": WORKER_IMAGE}), "lacks the feature firewall", RETRYABLE),
                (json!({"networks": ["intrenet"]}), "network intrenet", RETRYABLE),
                (json!({"networks": [INTERNET, UNDERLAY]}), "an underlay", CONFIGURATION),
                (json!({"networks": [SUPER_NETWORK]}), "a private super", CONFIGURATION),
            ] {
                gardener.shoot().firewall(change).replace().await?.until_error(cause, codes).await?;
            }

            gardener.shoot().replace().await?.until_ready().await?;
            assert_eq!(gardener.metal.writes(), writes);
            Ok(())
        });
        scenario.await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_successor_leaves_the_old_firewall_running_and_says_why() -> Result<()> {
    Scenario::default()
        .settings(no_spare())
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;

            shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
            shoot.until_error("no machine available", DEPLETED).await?;
            shoot.reconfigure(json!({"size": STORAGE_SIZE})).await?;
            shoot.until_error("image constraint", RETRYABLE).await?;
            gardener.metal.set(|metal| metal.quota = Some(2));
            shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;
            shoot.until_error("quota", QUOTA).await?;

            assert_eq!(gardener.history().order(), "+^");
            assert_status_names(&shoot.get().await?, &gardener.firewall()?, true);
            gardener.metal.set(|metal| metal.quota = None);
            shoot.until_ready().await?;
            assert_eq!(gardener.history().order(), "+^+^-");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_old_firewall_serves_until_its_successor_is_up_and_both_addresses_are_reported() -> Result<()> {
    scenario(async |gardener| {
        let (shoot, [old, successor]) = mid_rollover(gardener).await?;

        let infra = shoot.get().await?;
        assert_eq!(operation(&infra), "Reconcile Processing");
        assert_status_names(&infra, &old, true);
        assert_eq!(infra.items("/status/egressCIDRs").count(), 2);
        assert!(successor.tags.contains(&format!("keelson/replaces={}", old.name)));

        gardener.boot(&successor)?;

        let infra = shoot.until_ready().await?;
        assert_status_names(&infra, &successor, true);
        assert_eq!(infra.items("/status/egressCIDRs").count(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_edit_during_a_rollover_frees_the_successor_and_never_causes_three_firewalls() -> Result<()> {
    for (image, size, order) in [(IMAGE, SIZE, "+^+-"), (NEXT_IMAGE, LARGER_SIZE, "+^+-+^-")] {
        scenario(async |gardener| {
            let (shoot, _) = mid_rollover(gardener).await?;

            shoot.reconfigure(json!({"image": image, "size": size})).await?;

            shoot.until_ready().await?;
            assert_eq!(
                (gardener.history().order().as_str(), gardener.firewall()?.size.as_str()),
                (order, size)
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_old_firewall_that_cannot_be_freed_stays_in_the_status_and_blocks_further_allocations()
-> Result<()> {
    for (set_up, count) in [(Scenario::default(), 2), (delete_first(), 1)] {
        let scenario = set_up.run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let old = gardener.firewall()?;
            gardener.metal.edit_firewall(&old.id, |firewall| firewall.is_locked = true)?;

            shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;

            shoot.until_error("machine is locked", DEPENDENCIES).await?;
            gardener.until_more(FreeMachine, 3).await?;
            assert_status_names(&shoot.get().await?, &old, true);
            assert_eq!(gardener.metal.requests_to(AllocateFirewall).len(), count);
            gardener.metal.edit_firewall(&old.id, |firewall| firewall.is_locked = false)?;
            assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
            Ok(())
        });
        scenario.await?;
    }
    Ok(())
}

#[tokio::test]
async fn delete_first_needs_a_spare_machine_only_for_a_new_size() -> Result<()> {
    delete_first()
        .settings(no_spare())
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let (old, elsewhere) = (gardener.firewall()?, gardener.add_network(None)?);
            for _ in 0..2 {
                gardener.add_firewall("another", &elsewhere, json!({"sizeid": LARGER_SIZE}))?;
            }

            shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;
            shoot.until_error("no machine of size", DEPLETED).await?;
            assert_eq!(gardener.history().order(), "+^");

            gardener.metal.set(|metal| metal.boot = Boot::Stuck);
            shoot.reconfigure(json!({"size": SIZE, "image": NEXT_IMAGE})).await?;

            // The same machine is allocated again. It must not inherit the readiness of the old firewall.
            let waits = "/status/lastOperation/description";
            assert_status_names(
                &shoot.until("waits", |infra| infra.text(waits).contains("phone home")).await?,
                &old,
                false,
            );
            gardener.boot(&old)?;
            shoot.until_ready().await?;
            assert_eq!(gardener.history().order(), "+^-+^");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_quota_error_is_cleared_once_the_successor_is_allocated() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        gardener.metal.set(|metal| (metal.quota, metal.boot) = (Some(2), Boot::Stuck));
        shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
        shoot.until_error("quota", QUOTA).await?;

        gardener.metal.set(|metal| metal.quota = None);

        let described = "/status/lastOperation/description";
        let booting = shoot.until("waits", |infra| infra.text(described).contains("phone home")).await?;
        assert!(booting["status"]["lastError"].is_null(), "{booting:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_rollover_is_finished_although_the_shoot_has_failed() -> Result<()> {
    scenario(async |gardener| {
        let (shoot, [_, successor]) = mid_rollover(gardener).await?;
        shoot.change_shoot(json!({"status": {"lastOperation": {"state": "Failed"}}})).await?;
        until_next_pass(gardener, &shoot).await?;

        gardener.boot(&successor)?;

        assert_status_names(&shoot.until_ready().await?, &successor, true);
        assert_eq!(gardener.history().order(), "+^+^-");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_network_without_a_free_ip_is_a_refusal_with_its_code() -> Result<()> {
    Scenario::default()
        .flag("--create-settle-time", "1h")
        .run(async |gardener| {
            gardener.metal.edit_network(INTERNET, |network| network.is_full = true)?;
            let shoot = gardener.shoot().create().await?;

            shoot.until_error("no ips left", DEPLETED).await?;

            gardener.metal.edit_network(INTERNET, |network| network.is_full = false)?;
            shoot.until_ready().await.map(drop)
        })
        .await
}

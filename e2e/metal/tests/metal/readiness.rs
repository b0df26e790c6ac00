//! A firewall counts as ready once it has phoned home.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, FindFirewalls};
use keelson_e2e_metal::metal_stack::catalog::{LARGER_SIZE, NEXT_IMAGE};
use keelson_e2e_metal::metal_stack::{Access, Boot, Calls, Outcome};
use keelson_e2e_metal::{operation, scenario};
use serde_json::json;

use crate::{NO_CODE, UNAUTHORIZED, assert_status_names, stuck};

#[tokio::test]
async fn the_operation_is_processing_until_the_firewall_phones_home_and_polls_write_nothing() -> Result<()> {
    stuck()
        .run(async |gardener| {
            let shoot = gardener.shoot().create().await?;

            let waiting = (shoot.until("waits", |infra| {
                infra.text("/status/lastOperation/description").contains("Installing")
            }))
            .await?;

            assert_eq!(operation(&waiting), "Create Processing");
            assert_status_names(&waiting, &gardener.firewall()?, false);
            gardener.until_more(FindFirewalls, 3).await?;
            let unchanged = shoot.get().await?;
            gardener.until_more(FindFirewalls, 3).await?;
            assert_eq!(shoot.get().await?, unchanged);
            gardener.boot(&gardener.firewall()?)?;
            assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_ready_timeout_and_a_crash_loop_are_errors_and_the_machine_is_kept() -> Result<()> {
    stuck()
        .flag("--firewall-ready-timeout", "1s")
        .run(async |gardener| {
            let shoot = gardener.shoot().create().await?;

            assert!(shoot.until_error("not phoned home within 1s", NO_CODE).await?.contains("Installing"));
            gardener
                .metal
                .edit_firewall(&gardener.firewall()?.id, |firewall| firewall.boot = Boot::CrashLoop)?;
            assert!(shoot.until_error("crash loop", NO_CODE).await?.contains("PXE Booting"));

            gardener.boot(&gardener.firewall()?)?;
            shoot.until_ready().await?;
            assert_eq!(gardener.history().order(), "+^");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn while_it_boots_a_refusal_is_reported_and_a_lost_machine_is_replaced() -> Result<()> {
    stuck()
        .run(async |gardener| {
            let shoot = gardener.shoot().create().await?;
            let [first] = gardener.until_firewalls().await?;

            gardener.metal.set(|metal| metal.access = Access::TenantRefused);
            shoot.until_error("not allowed", UNAUTHORIZED).await?;
            gardener.metal.free_machine(&first.id)?;
            gardener.metal.set(|metal| (metal.access, metal.boot) = (Access::Granted, Boot::Normal));

            shoot.until_ready().await?;
            assert_eq!(gardener.history().order(), "+-+^");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_new_size_and_image_replace_a_firewall_that_has_never_been_ready() -> Result<()> {
    stuck()
        .run(async |gardener| {
            let shoot = gardener.shoot().create().await?;
            gardener.until_firewalls::<1>().await?;
            gardener.metal.set(|metal| metal.boot = Boot::Normal);

            shoot.reconfigure(json!({"size": LARGER_SIZE, "image": NEXT_IMAGE})).await?;

            shoot.until_ready().await?;
            let firewall = gardener.firewall()?;
            assert_eq!((&*firewall.size, &*firewall.image), (LARGER_SIZE, NEXT_IMAGE));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_firewall_that_becomes_unhealthy_gets_a_warning_and_is_kept() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        gardener.metal.edit_firewall(&gardener.firewall()?.id, |firewall| firewall.liveliness = "Dead")?;

        assert_status_names(&shoot.reconcile().await?, &gardener.firewall()?, true);

        let warning = shoot.until_event("warns", |event| event.reason == "FirewallUnhealthy").await?;
        assert!(warning.is_warning && warning.note.contains("Dead"), "{warning:?}");
        assert_eq!(gardener.history().order(), "+^");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn omitted_fields_are_not_drift_and_a_reply_without_an_allocation_is_resolved_by_a_search() -> Result<()>
{
    scenario(async |gardener| {
        let incomplete = Outcome::Edited(|firewall| firewall["allocation"] = json!(null));
        gardener.metal.inject(Calls::to(AllocateFirewall).after_work(incomplete));
        let shoot = gardener.shoot().ready().await?;

        for omitted in ["/size", "/partition", "/allocation/image", "/allocation"] {
            gardener
                .metal
                .edit_firewall(&gardener.firewall()?.id, |firewall| firewall.omitted = vec![omitted])?;
            assert_status_names(&shoot.reconcile().await?, &gardener.firewall()?, true);
        }

        assert_eq!(gardener.history().order(), "+^");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_crash_loop_from_before_the_allocation_is_not_an_error() -> Result<()> {
    stuck()
        .run(async |gardener| {
            gardener.metal.restart_spare_machines();
            let shoot = gardener.shoot().create().await?;

            let described = "/status/lastOperation/description";
            let booting = shoot.until("boots", |infra| infra.text(described).contains("Installing")).await?;

            assert_eq!(operation(&booting), "Create Processing");
            gardener.boot(&gardener.firewall()?)?;
            shoot.until_ready().await.map(drop)
        })
        .await
}

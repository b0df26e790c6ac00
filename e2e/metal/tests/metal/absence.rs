//! An empty search or a refused read does not prove that a resource is gone. A deletion still finishes once
//! everything really is gone.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_metal::metal_stack::Operation::{
    AllocateFirewall, AllocateNetwork, FindFirewalls, FindIps, FindNetworks, GetFirewall, GetNetwork,
};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, OTHER_PROJECT, PROJECT};
use keelson_e2e_metal::metal_stack::{Calls, Outcome};
use keelson_e2e_metal::{
    FINALIZER, Gardener, INVENTORY, Scenario, Shoot, UID, in_external_mode, scenario, service_tag,
};
use keelson_harness::backup::Backup;
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{
    DEPENDENCIES, NO_CODE, RETRYABLE, assert_status_names, empty_search, in_both_modes, until_next_pass,
};

async fn with_egress(gardener: &Gardener) -> Result<Shoot> {
    gardener.shoot().egress(&[&gardener.add_static_ip(INTERNET, &[])?]).ready().await
}

fn empty_all_searches(gardener: &Gardener) {
    for search in [FindFirewalls, FindNetworks, FindIps] {
        empty_search(gardener, Calls::to(search));
    }
}

async fn until_waiting(shoot: &Shoot, reason: &str) -> Result<()> {
    shoot
        .until("waits", |infra| infra.text("/status/lastOperation/description").contains(reason))
        .await
        .map(drop)
}

#[tokio::test]
async fn an_empty_search_on_a_converged_shoot_allocates_nothing() -> Result<()> {
    scenario(async |gardener| {
        let shoot = with_egress(gardener).await?;
        let (before, writes) = (shoot.get().await?, gardener.metal.writes());
        empty_search(gardener, Calls::to(FindFirewalls).times(1));
        shoot.reconcile().await?;
        assert_eq!(gardener.metal.writes(), writes);

        empty_all_searches(gardener);

        assert_eq!(shoot.reconcile().await?["status"]["egressCIDRs"], before["status"]["egressCIDRs"]);
        assert_eq!(gardener.metal.writes(), writes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn empty_searches_during_a_deletion_leak_nothing() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = with_egress(gardener).await?;
        gardener.metal.add_ip(PROJECT, INTERNET, &[&service_tag(UID, "web")])?;
        empty_search(gardener, Calls::to(FindIps).containing("ephemeral").times(2));
        empty_search(gardener, Calls::to(FindIps).containing("static"));
        empty_search(gardener, Calls::to(FindFirewalls));
        empty_search(gardener, Calls::to(FindNetworks));

        shoot.destroy().await?;

        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn a_refused_read_allocates_nothing_and_blocks_the_deletion() -> Result<()> {
    for read in [GetFirewall, GetNetwork] {
        scenario(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let writes = gardener.metal.writes();
            empty_all_searches(gardener);
            let refusal = gardener.metal.inject(Calls::to(read).instead(Outcome::Html(404)));

            shoot.ask_for("reconcile").await?;
            shoot.until_error("HTTP 404", NO_CODE).await?;
            assert_eq!(gardener.metal.writes(), writes);
            shoot.delete().await?;
            shoot.until_error("Error deleting Infrastructure: failed to read", NO_CODE).await?;

            refusal.clear();
            shoot.until_gone().await?;
            gardener.ensure_nothing_left()
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_deletion_does_not_wait_for_what_is_gone_and_leaves_the_machine_to_its_new_tenant() -> Result<()> {
    Scenario::default()
        .flag("--create-settle-time", "1h")
        .run(async |gardener| {
            gardener.metal.set(|metal| metal.release_time = std::time::Duration::ZERO);
            let shoot = gardener.shoot().ready().await?;
            let (lost, elsewhere) = (gardener.firewall()?, gardener.add_network(None)?);
            gardener.metal.free_machine(&lost.id)?;
            gardener.metal.free_network(&gardener.network()?.id)?;
            // In another project, even a firewall with the same name and tag does not belong to the shoot.
            assert_eq!(gardener.add_firewall(UID, &elsewhere, json!({"name": lost.name}))?.id, lost.id);
            gardener.metal.edit_firewall(&lost.id, |firewall| firewall.project = OTHER_PROJECT.into())?;
            let writes = gardener.metal.writes();

            shoot.destroy().await?;

            assert_eq!(gardener.metal.writes(), writes);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_firewall_that_has_lost_its_tag_is_not_duplicated() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let (firewall, writes) = (gardener.firewall()?, gardener.metal.writes());
        gardener.metal.edit_firewall(&firewall.id, |firewall| firewall.tags.clear())?;

        shoot.ask_for("reconcile").await?;

        shoot.until_error("has lost the tag", DEPENDENCIES).await?;
        until_next_pass(gardener, &shoot).await?;
        gardener.metal.edit_firewall(&firewall.id, |it| it.tags.clone_from(&firewall.tags))?;
        shoot.until_ready().await?;
        assert_eq!(gardener.metal.writes(), writes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_new_shoot_uid_gets_no_second_firewall() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let writes = gardener.metal.writes();

        shoot.change_shoot(json!({"metadata": {"uid": "after-a-restore-of-the-garden"}})).await?;
        shoot.ask_for("reconcile").await?;

        shoot.until_error(&format!("they belong to the shoot UID {UID}"), RETRYABLE).await?;
        assert_eq!(gardener.metal.writes(), writes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn after_a_restore_from_a_backup_the_record_finds_what_no_search_lists() -> Result<()> {
    Scenario::default()
        .without_core()
        .run(async |gardener| {
            let shoot = with_egress(gardener).await?;
            let (before, writes) = (shoot.get().await?, gardener.metal.writes());
            stop(gardener).await?;
            Backup::of(&[&shoot]).await?.restore(&gardener.api).await?;
            empty_all_searches(gardener);

            gardener.controller.start().await?;

            let after = shoot.until_ready().await?;
            for field in ["nodesCIDR", "egressCIDRs", "providerStatus", "state"] {
                assert_eq!(after["status"][field], before["status"][field]);
            }
            assert_eq!(gardener.metal.writes(), writes);
            shoot.destroy().await?;
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn without_any_record_an_empty_search_is_repeated_a_settle_time_later() -> Result<()> {
    for (search, is_deleted) in [(FindFirewalls, false), (FindNetworks, false), (FindNetworks, true)] {
        let set_up = Scenario::default().stopped().flag("--create-settle-time", "1h");
        let scenario = set_up.run(async |gardener| {
            let firewall = gardener.add_firewall(UID, &gardener.add_node_network()?, json!({}))?;
            let restored = json!({"metadata": {"annotations": null, "finalizers": [FINALIZER]}});
            let shoot = gardener.shoot().infra(restored).create().await?;
            if is_deleted {
                shoot.delete().await?;
            }
            let fault = empty_search(gardener, Calls::to(search));

            gardener.controller.start().await?;

            until_waiting(&shoot, "search found nothing").await?;
            fault.clear();
            gardener.controller.restart().await?;
            if is_deleted {
                shoot.until_gone().await?;
                return gardener.ensure_nothing_left();
            }
            assert_status_names(&shoot.until_ready().await?, &firewall, true);
            assert_eq!(gardener.metal.writes(), []);
            Ok(())
        });
        scenario.await?;
    }
    Ok(())
}

#[tokio::test]
async fn without_any_record_two_empty_searches_confirm_absence() -> Result<()> {
    scenario(async |gardener| {
        let restored = gardener.shoot().infra(json!({"metadata": {"finalizers": [FINALIZER]}}));
        let waiting = restored.clone().asking_for("wait-for-state").create().await?;
        waiting.delete().await?;
        waiting.ask_for("reconcile").await?;
        waiting.until_gone().await?;
        assert_eq!(gardener.metal.writes(), []);

        restored.ready().await?;

        assert_eq!(gardener.metal.writes(), [AllocateNetwork, AllocateFirewall]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_malformed_record_is_reported_and_never_treated_as_missing() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let annotate =
            async |record| shoot.patch(json!({"metadata": {"annotations": {INVENTORY: record}}})).await;
        annotate(Some("{")).await?;

        shoot.delete().await?;

        shoot.until_error(INVENTORY, NO_CODE).await?;
        annotate(None).await?;
        shoot.until_gone().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn by_default_an_allocation_of_two_minutes_ago_is_not_sent_again() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            gardener.controller.unset_flag("--create-settle-time");
            let shoot = gardener.shoot().create().await?;
            for (minutes, creates) in [(2, 0), (6, 3)] {
                let sent = (Timestamp::now() - SignedDuration::from_mins(minutes)).to_string();
                let intent = json!({"keelson/create-intent": sent, "keelson/create-target": "network"});
                shoot.patch(json!({"metadata": {"annotations": intent}})).await?;

                assert_eq!(plan(gardener).await?.len(), creates, "after {minutes} minutes");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_firewall_unlisted_beyond_the_settle_time_is_freed_if_it_appears_before_the_finalizer_is_removed()
-> Result<()> {
    scenario(async |gardener| {
        let own = gardener.add_network(None)?;
        let unseen = empty_search(gardener, Calls::to(FindFirewalls));
        gardener.metal.inject(Calls::to(AllocateFirewall).times(1).after_work(Outcome::Cut));
        let nodes = json!({"spec": {"networking": {"nodes": own.prefixes[0]}}});
        let shoot = gardener.shoot().shoot(nodes).create().await?;
        gardener.until_firewalls::<2>().await?;
        let past_the_firewalls =
            gardener.metal.inject(Calls::to(FindIps).containing("ephemeral").hold_reply());
        shoot.delete().await?;
        past_the_firewalls.wait_for_hits(1).await?;

        unseen.clear();
        past_the_firewalls.clear();

        shoot.until_gone().await?;
        assert_eq!(gardener.firewalls(), []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_network_that_was_allocated_twice_is_reported_and_freed_with_the_shoot() -> Result<()> {
    in_external_mode()
        .run(async |gardener| {
            let unseen = empty_search(gardener, Calls::to(FindNetworks));
            gardener.metal.inject(Calls::to(AllocateNetwork).times(1).after_work(Outcome::Cut));
            let shoot = gardener.shoot().ready().await?;
            assert_eq!(gardener.networks().len(), 2);
            unseen.clear();

            shoot.reconcile().await?;

            shoot
                .until_event("warns", |event| event.is_warning && event.reason == "DuplicateNetwork")
                .await?;
            shoot.destroy().await?;
            gardener.ensure_nothing_left()
        })
        .await
}

//! The results of a search take precedence over the status.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{FindFirewalls, FreeMachine};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, LARGER_SIZE, NEXT_IMAGE};
use keelson_e2e_metal::metal_stack::{Calls, Outcome};
use keelson_e2e_metal::{
    FINALIZER, INVENTORY, NEIGHBOUR_UID, PROVIDER_VERSION, Scenario, UID, cluster_tag, egress_tag,
    machine_id, scenario,
};
use keelson_harness::inspection::plan;
use serde_json::json;

use crate::{DEPENDENCIES, NO_CODE, assert_status_names, until_next_pass};

#[tokio::test]
async fn a_shoot_that_the_go_controller_built_is_untouched_until_it_drifts() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            let network = gardener.add_network(Some(UID))?;
            let firewall = gardener.add_firewall(UID, &network, json!({}))?;
            let status = json!({
                "observedGeneration": 1,
                "nodesCIDR": network.prefixes[0],
                "lastOperation": {
                    "type": "Reconcile", "state": "Succeeded", "progress": 100,
                    "description": "Successfully reconciled infrastructure", "lastUpdateTime": "2026-01-01T00:00:00Z",
                },
                // Later releases write no `succeeded`.
                "providerStatus": {
                    "apiVersion": PROVIDER_VERSION, "kind": "InfrastructureStatus",
                    "firewall": {"machineID": machine_id(&firewall)},
                },
            });
            let idle = json!({"metadata": {"annotations": null, "finalizers": [FINALIZER]}});
            let shoot = gardener.shoot().infra(idle).status(status).create().await?;

            let before = shoot.get().await?;

            gardener.controller.start().await?;

            let recorded = shoot.until("has its record", |infra| infra["status"]["state"].is_object()).await?;
            let record = recorded.annotation(INVENTORY).unwrap_or_default();
            assert!(record.contains(&network.id) && record.contains(&firewall.name), "{record}");
            assert_eq!(recorded["status"]["lastOperation"], before["status"]["lastOperation"]);
            let calls = gardener.metal.requests().len();
            until_next_pass(gardener, &shoot).await?;
            assert_eq!((gardener.metal.requests().len(), gardener.metal.writes()), (calls, vec![]));
            gardener.controller.run(&["plan"]).await?.success()?;

            assert_status_names(&shoot.reconcile().await?, &firewall, true);
            assert_eq!((gardener.metal.writes(), shoot.certificate.find().await?), (vec![], None));

            let address = gardener.add_static_ip(INTERNET, &[&egress_tag(UID)])?;
            assert_eq!(plan(gardener).await?, [format!("update IP {address}: remove the egress tag")]);
            shoot.reconcile().await?;
            assert_eq!((gardener.metal.writes().len(), gardener.tags_of(&address)?), (1, vec![]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_lost_status_is_rebuilt_and_nothing_is_allocated() -> Result<()> {
    Scenario::default()
        .without_core()
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let (before, writes) = (shoot.get().await?, gardener.metal.writes());

            shoot.patch_status(json!(null)).await?;

            let after = shoot.until_ready().await?;
            for field in ["nodesCIDR", "egressCIDRs", "providerStatus"] {
                assert_eq!(after["status"][field], before["status"][field]);
            }
            assert_eq!(gardener.metal.writes(), writes);
            shoot.until_event("says so", |event| event.reason == "FirewallAdopted").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_firewall_that_was_freed_by_hand_is_replaced_and_its_old_machine_is_left_to_its_new_tenant()
-> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let lost = gardener.firewall()?;
        gardener.metal.free_machine(&lost.id)?;
        let tenants = gardener.add_firewall(NEIGHBOUR_UID, &gardener.add_network(None)?, json!({}))?;
        assert_eq!(tenants.id, lost.id);
        gardener.metal.protect(&tenants.id);

        let infra = shoot.reconcile().await?;

        assert_status_names(&infra, &gardener.firewall()?, true);
        assert_eq!(gardener.history().order(), "+^-+^");
        shoot.until_event("warns", |event| event.is_warning && event.reason == "FirewallLost").await?;
        shoot.destroy().await
    })
    .await
}

#[tokio::test]
async fn a_firewall_that_the_status_does_not_name_is_adopted_with_a_warning_and_checked_for_drift()
-> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let first = gardener.firewall()?;
        gardener.add_firewall(UID, &gardener.network()?, json!({"imageid": NEXT_IMAGE}))?;
        gardener.metal.free_machine(&first.id)?;

        let infra = shoot.reconcile().await?;

        shoot.until_event("warns", |event| event.is_warning && event.reason == "FirewallMismatch").await?;
        assert_eq!(gardener.firewall()?.image, first.image);
        assert_status_names(&infra, &gardener.firewall()?, true);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn of_several_firewalls_none_is_freed_and_none_is_added() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let (named, writes) = (gardener.firewall()?, gardener.metal.writes());
        let stray = gardener.add_firewall(UID, &gardener.network()?, json!({}))?;

        shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;

        let error =
            shoot.until_error(&format!("the status names machine {}", named.id), DEPENDENCIES).await?;
        assert!(error.contains(&stray.id), "{error}");
        assert_eq!(gardener.metal.writes(), writes);
        shoot.destroy().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn a_failed_search_is_never_read_as_no_firewall() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let (firewall, writes) = (gardener.firewall()?, gardener.metal.writes());

        for outcome in [
            Outcome::Error(500, "no database"),
            Outcome::Error(404, "no route"),
            Outcome::Html(200),
            Outcome::Html(403),
            Outcome::Truncated,
            Outcome::Cut,
            Outcome::Edited(|found| *found = json!({})),
        ] {
            let fault = gardener.metal.inject(Calls::to(FindFirewalls).after_work(outcome));
            shoot.ask_for("reconcile").await?;
            shoot.until_error("find the firewalls", NO_CODE).await?;
            assert_status_names(&shoot.get().await?, &firewall, true);
            fault.clear();
            shoot.until_ready().await?;
        }

        assert_eq!(gardener.metal.writes(), writes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn beside_firewall_controller_manager_no_machine_is_allocated_or_freed() -> Result<()> {
    scenario(async |gardener| {
        let deployment = gardener.add_firewall_deployment().await?;
        let shoot = gardener.shoot().create().await?;
        let error = shoot.until_error("FirewallDeployment shoot-firewall", DEPENDENCIES).await?;
        assert!(error.contains("--firewall-mode=external"), "{error}");
        assert_eq!(gardener.firewalls(), []);

        let tags = [cluster_tag(UID), "firewall.metal.stack.io/set=shoot-firewall-1".into()];
        let theirs =
            gardener.add_firewall(UID, &gardener.network()?, json!({"tags": tags, "sizeid": LARGER_SIZE}))?;
        deployment.delete().await?;
        shoot.delete().await?;

        shoot.until_error("Error deleting Infrastructure: failed to manage", DEPENDENCIES).await?;
        assert_eq!(gardener.firewall()?.name, theirs.name);
        assert!(!gardener.metal.writes().contains(&FreeMachine));
        Ok(())
    })
    .await
}

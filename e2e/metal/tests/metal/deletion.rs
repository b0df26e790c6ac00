//! A deletion frees all of the shoot's resources, and touches no other resource.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{
    FindFirewalls, FindIps, FreeIp, FreeMachine, FreeNetwork, UpdateIp,
};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, OTHER_PROJECT, PARTITION, PROJECT};
use keelson_e2e_metal::metal_stack::{Calls, Outcome, Settings};
use keelson_e2e_metal::{
    CLUSTER_LABEL, NEIGHBOUR_UID, Scenario, UID, cluster_tag, operation, scenario, service_tag,
};
use keelson_harness::witness::stop;
use keelson_harness::{Kind, Object};
use serde_json::json;

use crate::{DEPENDENCIES, NO_CODE, RETRYABLE, UNAUTHENTICATED, in_both_modes};

#[tokio::test]
async fn only_ephemeral_ips_that_nobody_else_uses_are_freed() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let (web, mail, theirs) =
            (service_tag(UID, "web"), service_tag(UID, "mail"), service_tag(NEIGHBOUR_UID, "web"));
        let machine = "machine.metal-stack.io/id=some-machine";
        let add = |tags: &[&str]| gardener.metal.add_ip(PROJECT, INTERNET, tags);
        let (alone, twice) = (add(&[&web])?, add(&[&web, &mail])?);
        let (shared, attached) = (add(&[&web, &theirs])?, add(&[&web, machine])?);
        gardener.metal.protect(&gardener.add_static_ip(INTERNET, &[&web])?);

        shoot.destroy().await?;

        assert_eq!((gardener.metal.ip(&alone), gardener.metal.ip(&twice)), (None, None));
        assert_eq!(
            (gardener.tags_of(&shared)?, gardener.tags_of(&attached)?),
            (vec![theirs], vec![machine.into()])
        );
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn an_ip_that_another_shoot_starts_to_use_after_the_search_is_not_freed() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let address = gardener.metal.add_ip(PROJECT, INTERNET, &[&service_tag(UID, "web")])?;
        let slow = gardener.metal.inject(Calls::to(FindIps).containing("ephemeral").skip(1).hold_reply());
        shoot.delete().await?;
        slow.wait_for_hits(1).await?;

        gardener.metal.edit_ip(&address, |ip| ip.tags.push(service_tag(NEIGHBOUR_UID, "web")))?;
        slow.clear();

        shoot.until_gone().await?;
        assert_eq!(gardener.tags_of(&address)?, [service_tag(NEIGHBOUR_UID, "web")]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_that_is_reallocated_after_the_search_is_not_freed() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        // Hold the last search before the free.
        let slow = gardener.metal.inject(Calls::to(FindFirewalls).skip(1).hold_reply());
        shoot.delete().await?;
        slow.wait_for_hits(1).await?;

        let ours = gardener.firewall()?;
        gardener.metal.free_machine(&ours.id)?;
        assert_eq!(gardener.add_firewall("tenant", &gardener.add_network(None)?, json!({}))?.id, ours.id);
        slow.clear();

        shoot.until_gone().await?;
        assert_eq!(gardener.metal.firewalls(&cluster_tag("tenant")).len(), 1);
        assert!(!gardener.metal.writes().contains(&FreeMachine));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn resources_missing_from_the_status_are_freed_too_and_late_ips_are_waited_for() -> Result<()> {
    Scenario::default()
        .settings(Settings { release_time: Duration::from_secs(3600), ..Settings::default() })
        .without_core()
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            shoot.patch_status(json!({"providerStatus": null, "nodesCIDR": null})).await?;
            let mut watch = shoot.watch_versions().await?;

            shoot.delete().await?;

            let error = shoot.until_error("has ips", DEPENDENCIES).await?;
            assert!(error.starts_with("Error deleting Infrastructure: "), "{error}");
            gardener.metal.set(|metal| metal.release_time = Duration::ZERO);
            watch.until("is deleted", |infra| operation(infra) == "Delete Succeeded").await?;
            shoot.until_gone().await?;
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn a_shoot_that_never_got_a_network_is_deleted_with_no_write() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().firewall(json!({"size": "unknown"})).create().await?;
        shoot.until_error("size unknown", RETRYABLE).await?;

        shoot.destroy().await?;

        assert_eq!(gardener.metal.writes(), []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_404_for_a_network_that_is_still_there_does_not_end_the_deletion() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let lie =
            gardener.metal.inject(Calls::to(FreeNetwork).instead(Outcome::Error(404, "NotFound no network")));

        shoot.delete().await?;

        shoot.until_error("still exists", NO_CODE).await?;
        lie.clear();
        shoot.until_gone().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn a_server_from_before_2022_frees_by_post() -> Result<()> {
    Scenario::default()
        .settings(Settings { frees_by_post: true, ..Settings::default() })
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            gardener.metal.add_ip(PROJECT, INTERNET, &[&service_tag(UID, "web")])?;

            shoot.destroy().await?;

            let methods: Vec<_> =
                gardener.metal.requests_to(FreeIp).iter().map(|call| call.method.to_string()).collect();
            assert_eq!(methods, ["DELETE", "POST"]);
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn the_shoots_own_webhook_configurations_are_deleted() -> Result<()> {
    in_both_modes(async |gardener| {
        let (shoot, seed) = (gardener.shoot().ready().await?, gardener.installation.plane.api()?);
        let mut configurations = Vec::new();
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            for (suffix, stays) in [("", false), ("-b", true)] {
                let metadata = json!({"name": format!("firewall-controller-manager-{}{suffix}", gardener.namespace)});
                let manifest = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata});
                configurations.push((seed.create(manifest).await?, stays));
            }
        }

        shoot.destroy().await?;

        for (configuration, stays) in configurations {
            assert_eq!(configuration.find().await?.is_some(), stays, "{}", configuration.name());
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_forced_deletion_needs_no_credentials_and_makes_no_call() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let force = async |value| {
            let annotations = json!({"confirmation.gardener.cloud/force-deletion": value});
            shoot.change_shoot(json!({"metadata": {"annotations": annotations}})).await
        };
        shoot.credentials.delete().await?;
        let calls = gardener.metal.requests().len();
        force("yes").await?;
        shoot.delete().await?;
        shoot.until_error("does not exist", NO_CODE).await?;

        force("T").await?;

        shoot.until_gone().await?;
        assert_eq!(gardener.metal.requests().len(), calls);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn of_the_networks_with_the_shoots_label_only_the_node_network_is_freed() -> Result<()> {
    in_both_modes(async |gardener| {
        let labelled = |shared| {
            let labels = json!({CLUSTER_LABEL: UID});
            let order =
                json!({"projectid": PROJECT, "partitionid": PARTITION, "labels": labels, "shared": shared});
            gardener.metal.add_network(&order)
        };
        let shoot = gardener.shoot().ready().await?;
        let others = [labelled(true)?, labelled(false)?];
        shoot.reconcile().await?;

        shoot.destroy().await?;

        assert_eq!(gardener.networks(), others);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_ephemeral_ip_with_only_the_cluster_tag_is_freed() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let address = gardener.metal.add_ip(PROJECT, INTERNET, &[&cluster_tag(UID)])?;

        shoot.destroy().await?;

        assert_eq!(gardener.metal.ip(&address), None);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_tag_that_another_seed_puts_back_on_a_shared_ip_is_noticed() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let ours = service_tag(UID, "web");
        let address = gardener.metal.add_ip(PROJECT, INTERNET, &[&ours, &service_tag("elsewhere", "web")])?;
        let slow = gardener.metal.inject(Calls::to(UpdateIp).hold_reply());
        shoot.delete().await?;
        slow.wait_for_hits(1).await?;

        // The other seed had read both tags, and removes its own.
        gardener.metal.edit_ip(&address, |ip| ip.tags = vec![ours])?;
        slow.clear();

        shoot.until_gone().await?;
        assert_eq!(gardener.metal.ip(&address), None);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_deletion_uses_the_record_whatever_has_happened_to_the_configuration() -> Result<()> {
    for config in [json!({"projectID": OTHER_PROJECT}), json!({"firewall": 7}), json!(null)] {
        scenario(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            shoot.patch(json!({"spec": {"providerConfig": config}})).await?;
            shoot.change_shoot(json!({"metadata": {"uid": "after-a-restore-of-the-garden"}})).await?;

            shoot.destroy().await?;

            gardener.ensure_nothing_left()
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_shoot_that_never_requested_a_resource_is_deleted_without_credentials_or_a_cluster() -> Result<()> {
    in_both_modes(async |gardener| {
        for loses_cluster in [false, true] {
            let shoot = gardener.shoot().credentials(json!({"metalAPIHMac": "misspelt"})).create().await?;
            shoot.until_error("Wrong HMAC", UNAUTHENTICATED).await?;
            if loses_cluster {
                shoot.cluster.delete().await?;
            }

            shoot.destroy().await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_namespace_that_takes_the_credentials_with_it_waits_for_others_and_leaks_nothing() -> Result<()> {
    Scenario::default()
        .allow_forbidden()
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            let elsewhere = format!("{}-other", gardener.namespace);
            gardener.shoot_in(&elsewhere).await?.create_dependencies().await?;
            let namespace =
                gardener.api.cluster_scope().object(Kind::new("v1", "Namespace"), &gardener.namespace);
            stop(gardener).await?;
            namespace.delete().await?;
            shoot.credentials.until_gone().await?;
            shoot.until("is being deleted", Object::is_deleting).await?;

            gardener.controller.start().await?;

            shoot.until_error("cloudprovider: it does not exist", &[]).await?;
            gardener.firewall()?;
            shoot.patch(json!({"spec": {"secretRef": {"namespace": elsewhere}}})).await?;
            namespace.until_gone().await?;
            gardener.ensure_nothing_left()
        })
        .await
}

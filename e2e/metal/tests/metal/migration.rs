//! The migration of a shoot from one seed to another.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Calls;
use keelson_e2e_metal::metal_stack::Operation::{FindFirewalls, FindIps, FindNetworks};
use keelson_e2e_metal::metal_stack::catalog::INTERNET;
use keelson_e2e_metal::{Gardener, OPERATION, Shoot, VersionWatch, is_ready, operation, scenario};
use keelson_harness::backup::Backup;
use keelson_harness::witness::stop;
use keelson_harness::{Handle, Object};
use serde_json::json;

use crate::{assert_status_names, empty_search, in_both_modes, until_next_pass};

const MACHINE_CONTROLLER: &str = "machine.sapcloud.io/machine-controller";

async fn migrate(shoot: &Shoot) -> Result<Vec<Object>> {
    let mut watch = shoot.watch_versions().await?;
    shoot.ask_for("migrate").await?;
    watch.until("has migrated", |infra| is_ready(infra) && operation(infra) == "Migrate Succeeded").await
}

async fn add_secret(gardener: &Gardener, name: &str, purpose: &str) -> Result<Handle> {
    let metadata = json!({
        "name": name,
        "labels": {"garden.sapcloud.io/purpose": purpose},
        "finalizers": [MACHINE_CONTROLLER, "keelson.example/other"],
    });
    gardener.api.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await
}

#[tokio::test]
async fn after_a_migration_the_old_seed_never_calls_metal_api_again() -> Result<()> {
    in_both_modes(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let secrets = [
            (add_secret(gardener, "shoot--acme--alpha-pool", "machineclass").await?, 1),
            (add_secret(gardener, "shoot--acme--alpha-other", "other").await?, 2),
            (add_secret(gardener, "another-class", "machineclass").await?, 2),
        ];
        shoot.credentials.delete().await?;
        let calls = gardener.metal.requests().len();

        let outline = VersionWatch::outline(&migrate(&shoot).await?);

        assert_eq!(
            outline[1..],
            ["Migrate Processing [migrate]", "Migrate Succeeded [migrate]", "Migrate Succeeded"]
        );
        let migrated = shoot.get().await?;
        assert_eq!(
            migrated.text("/status/lastOperation/description"),
            "Successfully migrated Infrastructure"
        );
        assert!(migrated.finalizers().is_empty());
        for (secret, finalizers) in secrets {
            assert_eq!(secret.get().await?.finalizers().len(), finalizers, "{}", secret.name());
        }
        shoot.ask_for("reconcile").await?;
        until_next_pass(gardener, &shoot).await?;
        assert_eq!(shoot.get().await?.annotation(OPERATION), Some("reconcile"));
        shoot.destroy().await?;
        assert_eq!(gardener.metal.requests().len(), calls);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_migrated_shoot_that_comes_back_from_a_backup_frees_nothing_of_the_new_seed() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        migrate(&shoot).await?;
        stop(gardener).await?;
        Backup::of(&[&shoot]).await?.restore(&gardener.api).await?;
        let calls = gardener.metal.requests().len();

        gardener.controller.start().await?;
        until_next_pass(gardener, &shoot).await?;
        shoot.destroy().await?;

        assert_eq!((gardener.firewalls().len(), gardener.metal.requests().len()), (1, calls));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_restore_on_a_new_seed_adopts_what_exists_and_allocates_nothing() -> Result<()> {
    scenario(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let draft = gardener.shoot().egress(&[&egress]);
        let old = draft.clone().ready().await?;
        let (before, writes) = (old.get().await?, gardener.metal.writes());
        migrate(&old).await?;
        old.destroy().await?;
        old.certificate.delete().await?;

        let new = draft.asking_for("wait-for-state").create().await?;
        let mut watch = new.watch_versions().await?;
        new.ask_for("restore").await?;

        let outline = VersionWatch::outline(&watch.until("is restored", is_ready).await?);
        assert_eq!(
            outline,
            ["[restore]", "Restore Processing [restore]", "Restore Processing", "Restore Succeeded"]
        );
        let after = new.get().await?;
        assert_eq!(after.text("/status/lastOperation/description"), "Successfully restored Infrastructure");
        for field in ["nodesCIDR", "egressCIDRs"] {
            assert_eq!(after["status"][field], before["status"][field]);
        }
        assert_status_names(&after, &gardener.firewall()?, true);
        assert_eq!(gardener.metal.writes(), writes);
        new.destroy().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn the_state_lets_a_new_seed_read_what_no_search_lists() -> Result<()> {
    scenario(async |gardener| {
        let draft = gardener.shoot().egress(&[&gardener.add_static_ip(INTERNET, &[])?]);
        let old = draft.clone().ready().await?;
        migrate(&old).await?;
        let (state, writes) = (old.get().await?["status"]["state"].clone(), gardener.metal.writes());
        old.destroy().await?;
        for search in [FindFirewalls, FindNetworks, FindIps] {
            empty_search(gardener, Calls::to(search));
        }

        let new = draft.asking_for("wait-for-state").status(json!({"state": state})).create().await?;
        new.ask_for("restore").await?;

        assert_status_names(&new.until_ready().await?, &gardener.firewall()?, true);
        assert_eq!(gardener.metal.writes(), writes);
        new.destroy().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

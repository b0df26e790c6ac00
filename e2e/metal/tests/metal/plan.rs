//! `plan` is a dry run of the next reconcile, whether or not one was requested.

use anyhow::{Result, bail};
use keelson_e2e_metal::metal_stack::catalog::{IMAGE, INTERNET, LARGER_SIZE, NEXT_IMAGE, SIZE};
use keelson_e2e_metal::{Gardener, Scenario, scenario};
use keelson_harness::witness::{ensure_only_read, new_token, stop};
use serde_json::json;

async fn assert_plans(gardener: &Gardener, code: i32, phrases: &[&str]) -> Result<()> {
    let (token, writes) = (new_token(gardener).await?, gardener.metal.writes());

    let plan = gardener.controller.run(&["plan"]).await?;

    assert_eq!(plan.code, code, "{plan:?}");
    let mut rest = plan.stdout.as_str();
    for phrase in phrases {
        let Some((_, after)) = rest.split_once(phrase) else {
            bail!("{phrase:?} is not next in\n{}", plan.stdout)
        };
        rest = after;
    }
    assert_eq!(gardener.metal.writes(), writes);
    ensure_only_read(&token)
}

#[tokio::test]
async fn a_new_shoot_is_planned_to_its_firewall_with_or_without_a_network() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            let egress = gardener.add_static_ip(INTERNET, &[])?;
            let shoot = gardener.shoot().egress(&[&egress]).create().await?;
            assert_plans(
                gardener,
                1,
                &["create network alpha", &format!("{egress}: add the egress tag"), "create firewall"],
            )
            .await?;

            let own = gardener.add_network(None)?;
            shoot.change_shoot(json!({"spec": {"networking": {"nodes": own.prefixes[0]}}})).await?;

            assert_plans(gardener, 1, &["create Secret", "create firewall", "the shoot has none"]).await
        })
        .await
}

#[tokio::test]
async fn a_replacement_says_which_drift_causes_it() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        stop(gardener).await?;
        assert_plans(gardener, 0, &["1 object"]).await?;
        let edit =
            async |firewall| shoot.patch(json!({"spec": {"providerConfig": {"firewall": firewall}}})).await;

        edit(json!({"size": LARGER_SIZE, "image": NEXT_IMAGE})).await?;

        let drift = format!("size {SIZE} -> {LARGER_SIZE}, image {IMAGE} -> {NEXT_IMAGE}");
        assert_plans(
            gardener,
            1,
            &["create firewall", &gardener.firewall()?.name, &drift, "destroy firewall"],
        )
        .await?;
        gardener.controller.set_flag("--firewall-rollover", "delete-first");
        assert_plans(gardener, 1, &["destroy firewall", &drift, "create firewall"]).await?;
        edit(json!({"size": "unknown"})).await?;
        assert_plans(gardener, 2, &["Could not be evaluated", "size unknown"]).await
    })
    .await
}

#[tokio::test]
async fn a_deletion_is_planned_to_its_end() -> Result<()> {
    scenario(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let shoot = gardener.shoot().egress(&[&egress]).ready().await?;
        stop(gardener).await?;

        shoot.delete().await?;

        assert_plans(gardener, 1, &["destroy firewall", "remove the egress tag", "destroy network"]).await
    })
    .await
}

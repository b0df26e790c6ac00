//! `plan` and `doctor` say why the next firewall of a shoot could not be built.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{GetCapacity, ListImages, ListNetworks, ListSizes};
use keelson_e2e_metal::metal_stack::catalog::{
    IMAGE, INTERNET, NEXT_IMAGE, PROJECT, SIZE, UNDERLAY, WORKER_IMAGE,
};
use keelson_e2e_metal::metal_stack::{Calls, Outcome, Settings};
use keelson_e2e_metal::{SHOOT, Scenario};
use keelson_harness::inspection::doctor;
use keelson_harness::preview::{Preview, preview};
use serde_json::json;

/// Checks that the problems contain these texts, one each and in this order.
#[track_caller]
fn assert_problems(planned: &Preview, expected: &[&str]) {
    let problems = planned.problems();
    assert_eq!((planned.code, problems.len()), (2, expected.len()), "{problems:#?}");
    for (problem, text) in problems.iter().zip(expected) {
        assert!(problem.contains(text), "{text:?} is not in {problem:?}");
    }
}

#[tokio::test]
async fn every_mistake_is_reported_at_once_with_the_nearest_names() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            gardener.shoot().create_dependencies().await?;
            let (free, taken) = (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &["a=b"])?);
            let ephemeral = gardener.metal.add_ip(PROJECT, INTERNET, &[])?;

            let sound = preview(gardener, &[gardener.shoot().egress(&[&free]).manifest()], &[]).await?;
            assert_eq!((sound.code, sound.unchecked()), (1, vec![]), "{sound:?}");
            assert!([ListSizes, ListImages, ListNetworks].iter().all(|it| gardener.metal.requests_to(*it).is_empty()));

            let typos = json!({"size": "c1-lagre-x86", "image": "firewall-ubunut-3.0.20260105", "networks": ["internte", UNDERLAY]});
            let draft = gardener.shoot().firewall(typos).egress(&["nonsense", &taken, &ephemeral, "203.0.113.250"]);
            let files = [draft.manifest()];
            let expected = [
                &format!(r#"found no size "c1-lagre-x86"; did you mean "{SIZE}""#),
                &format!(r#"did you mean "{IMAGE}""#),
                r#"found no network "internte"; did you mean "internet""#,
                "is an underlay network",
                "is not an IP address",
                "it has other tags: a=b",
                "it is not static",
                &format!(r#"found no egress IP "203.0.113.250"; did you mean "{free}"?"#),
            ];
            assert_problems(&preview(gardener, &files, &[]).await?, &expected);

            let unsuitable = gardener.shoot().firewall(json!({"size": null, "image": WORKER_IMAGE}));
            let unsuitable = unsuitable.shoot(json!({"spec": {"dns": {"domain": ""}, "networking": {"nodes": "10.9.0.0/22"}}}));
            assert_problems(
                &preview(gardener, &[unsuitable.manifest(), unsuitable.cluster_manifest()], &[]).await?,
                &["no spec.dns.domain", "no firewall.size", "lacks the feature firewall", "holds 10.9.0.0/22"],
            );

            gardener.controller.set_flag("--firewall-mode", "external");
            assert_problems(&preview(gardener, &files, &[]).await?, &expected[4..]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_running_firewall_does_not_excuse_a_full_partition_or_a_withdrawn_image() -> Result<()> {
    // The neighbour's firewall and the shoot's take both machines.
    (Scenario::default().settings(Settings { machines: 2, ..Settings::default() }))
        .run(async |gardener| {
            gardener.shoot().ready().await?;
            gardener.metal.remove_image(IMAGE);

            let planned = preview(gardener, &[], &[]).await?;

            assert_problems(&planned, &[&format!("no machine of size {SIZE} is free"), NEXT_IMAGE]);
            assert_eq!(planned.summary(), [""; 0]);
            let finding = format!("preflight: Infrastructure {}/{SHOOT}", gardener.namespace);
            assert_eq!(doctor(gardener).await?.findings().iter().filter(|it| **it == finding).count(), 2);

            gardener.metal.add_image(IMAGE);
            gardener.metal.inject(
                Calls::to(GetCapacity).instead(Outcome::Error(403, "you are not member in one of [admin]")),
            );
            let denied = preview(gardener, &[], &[]).await?;
            assert!(matches!(denied.unchecked()[..], [only] if only.contains("free machines")), "{denied:?}");
            assert_eq!(denied.code, 0);
            Ok(())
        })
        .await
}

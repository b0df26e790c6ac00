//! Input that exceeds a limit fails only its own object. The controller runs with a memory cap.

use anyhow::Result;
use keelson_e2e_crit::WORKER_CONFIG;
use keelson_harness::hostile::{alias_bomb, deep_yaml, padding};

use super::{bootstrap_only, running, until_unready};

#[tokio::test]
async fn a_config_that_is_too_large_too_deep_or_expands_too_far_gets_no_data() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            crit.controller.cap_memory()?;
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            for (name, excess, complaint) in [
                ("large", padding(257), "larger than 256 KiB"),
                ("deep", deep_yaml(), "nested more than 32 levels"),
                ("bomb", alias_bomb(), "aliases expand"),
            ] {
                let worker =
                    crit.worker(&cluster, name).config(&format!("{WORKER_CONFIG}{excess}")).create().await?;

                until_unready(&worker, complaint).await?;
            }
            crit.worker(&cluster, "sibling").create().await?.until_data().await.map(drop)
        })
        .await
}

//! Input that exceeds a limit is refused on its own object, and other objects carry on. The controller runs
//! with a memory limit.

use anyhow::Result;
use keelson_e2e_hive::{put_secret, scenario};
use keelson_harness::hostile::{alias_bomb, deep_yaml, padding};
use serde_json::json;

use crate::{GENERATED, SYNCED};

#[tokio::test]
async fn a_kubeconfig_that_is_too_large_too_deep_or_expands_too_far_is_refused() -> Result<()> {
    scenario(async |hive| {
        hive.controller.cap_memory()?;
        for (name, excess, complaint) in [
            ("large", padding(257), "larger than 256 KiB"),
            ("deep", deep_yaml(), "the kubeconfig cannot be used"),
            ("bomb", alias_bomb(), "the kubeconfig cannot be used"),
        ] {
            let cluster = hive.cluster(name).create().await?;
            let text = excess + &serde_saphyr::to_string(&cluster.remote.kubeconfig())?;
            put_secret(&hive.api, &cluster.kubeconfig_secret(), &json!({"kubeconfig": text})).await?;

            cluster.pool("worker").create().await?.until_failed(SYNCED, complaint).await?;

            assert_eq!(cluster.remote.calls().len(), 0);
        }
        hive.synced_pool("sibling").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_aws_config_that_is_too_large_or_has_a_cycle_of_roles_is_refused() -> Result<()> {
    scenario(async |hive| {
        hive.controller.cap_memory()?;
        let role = format!("role_arn = {}", hive.aws.role(&hive.aws.account, None));
        let circle =
            format!("[default]\n{role}\nsource_profile = b\n[profile b]\n{role}\nsource_profile = default\n");
        for (name, config, complaint) in
            [("large", padding(65), "larger than 64 KiB"), ("circle", circle, "within 5 roles")]
        {
            let cluster = hive.cluster(name).create().await?;
            cluster.set_cloud_secret(json!({"aws_config": config})).await?;

            cluster.pool("worker").create().await?.until_failed(GENERATED, complaint).await?;
        }
        assert_eq!(hive.aws.calls(), []);
        hive.synced_pool("sibling").await.map(drop)
    })
    .await
}

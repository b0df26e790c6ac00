//! Which identity the controller uses for AWS calls.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::aws::Account;
use keelson_e2e_hive::{Cluster, Generation, Hive, Scenario, in_both_generations, put_secret, scenario};
use serde_json::{Value, json};

use crate::{GENERATED, SYNCED};

const ZONES: &str = "DescribeAvailabilityZones";

/// A cluster that names no AWS Secret. Only its own account has its subnets.
async fn with_role(hive: &Hive, name: &str, account: &Account, role: Value) -> Result<Cluster> {
    let aws = json!({"credentialsSecretRef": null, "credentialsAssumeRole": role});
    hive.cluster(name).in_account(account).with(json!({"spec": {"platform": {"aws": aws}}})).create().await
}

#[tokio::test]
async fn keys_work_however_they_were_saved_and_a_rotation_takes_effect_at_once() -> Result<()> {
    in_both_generations(
        |scenario| scenario.flag("--retry-interval", "1h").flag("--error-backoff-min", "5m"),
        async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            hive.aws.revoke(&cluster.key);
            let pool = cluster.pool("worker").create().await?;
            pool.until_failed(GENERATED, "check the AWS credentials").await?;

            let key = hive.aws.key(&hive.aws.account);
            let (id, secret) = (format!("{}\n", key.id), format!("{}\r\n", key.secret));
            let saved = json!({"aws_access_key_id": id, "aws_secret_access_key": secret, "aws_session_token": "tok\n"});
            cluster.set_cloud_secret(saved).await?;

            pool.until_spread("a=2 b=2 c=1").await?;
            let last = hive.aws.calls_to(ZONES).pop().map(|call| (call.key, call.session_token));
            assert_eq!(last, Some((key.id, "tok".into())));

            let key = hive.aws.key(&hive.aws.account);
            let file = format!("\u{feff}[default]\nregion = eu-west-1\n{}", key.as_settings()).replace('\n', "\r\n");
            cluster.set_cloud_secret(json!({"aws_config": file})).await?;

            hive.reconcile_again(&[&pool]).await?;
            let last = hive.aws.calls_to(ZONES).pop().map(|call| (call.key, call.region));
            assert_eq!(last, Some((key.id, "us-east-2".into())), "the cluster's region wins");
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn a_missing_or_incomplete_secret_is_named() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.set_cloud_secret(json!({"aws_access_key_id": cluster.key.id})).await?;

        let pool = cluster.pool("worker").create().await?;

        pool.until_failed(GENERATED, "lacks `aws_secret_access_key`").await?;
        hive.kubectl(&["delete", "secret", "alpha-aws-creds"]).await?.success()?;
        pool.until_failed(GENERATED, "alpha-aws-creds: it does not exist").await?;
        assert_eq!((hive.aws.calls(), cluster.remote.changes()), (vec![], vec![]));
        cluster.set_cloud_secret(cluster.key.as_data()).await?;
        pool.until_spread("a=2 b=2 c=1").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_role_is_assumed_by_the_service_provider_with_the_external_id() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let (provider, tenant) = (hive.aws.key(&hive.aws.account), hive.aws.new_account());
            put_secret(&hive.hive_namespace, "provider", &provider.as_data()).await?;
            let role = hive.aws.role(&tenant, Some("agreed"));
            let cluster =
                with_role(hive, "alpha", &tenant, json!({"roleARN": role, "externalID": "guessed"})).await?;
            hive.controller
                .set_env("HIVE_AWS_SERVICE_PROVIDER_CREDENTIALS_SECRET", "provider")
                .start()
                .await?;

            let pool = cluster.pool("worker").create().await?;

            pool.until_failed(GENERATED, "external ID").await?;
            let corrected = json!({"aws": {"credentialsAssumeRole": {"externalID": "agreed"}}});
            cluster.deployment.patch(json!({"spec": {"platform": corrected}})).await?;
            pool.until_spread("a=2 b=2 c=1").await?;
            hive.reconcile_again(&[&pool]).await?;
            let assumed = hive.aws.calls_to("AssumeRole");
            assert!(assumed.iter().all(|call| call.key == provider.id), "{assumed:?}");
            let granted = assumed.iter().filter(|call| call.parameter("ExternalId") == "agreed");
            assert_eq!(granted.count(), 1, "the role's keys are kept");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_config_file_may_name_a_role_to_assume_with_its_keys() -> Result<()> {
    scenario(async |hive| {
        let (source, tenant) = (hive.aws.key(&hive.aws.account), hive.aws.new_account());
        let cluster = hive.cluster("alpha").in_account(&tenant).create().await?;
        let file = format!(
            "[default]\nrole_arn = {}\nexternal_id = agreed\nrole_session_name = alpha\nsource_profile = base\n\
             [profile base]\n{}",
            hive.aws.role(&tenant, Some("agreed")),
            source.as_settings()
        );
        cluster.set_cloud_secret(json!({"aws_config": file})).await?;

        cluster.pool("worker").synced("a=2 b=2 c=1").await?;

        let assumed = &hive.aws.calls_to("AssumeRole")[0];
        assert_eq!((&assumed.key, assumed.parameter("RoleSessionName")), (&source.id, "alpha"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_controllers_own_identity_is_used_only_if_the_administrator_allows_it() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let no_secret = match hive.generation {
            Generation::V1 => json!({"platform": {"aws": {"credentialsSecretRef": null}}}),
            Generation::V1alpha1 => json!({"platformSecrets": null}),
        };
        let mut clusters = vec![hive.cluster("alpha").with(json!({"spec": no_secret})).create().await?];
        if hive.generation == Generation::V1 {
            let tenant = hive.aws.new_account();
            let role = json!({"roleARN": hive.aws.role(&tenant, None)});
            clusters.push(with_role(hive, "beta", &tenant, role).await?);
        }
        let mut pools = Vec::new();
        for cluster in &clusters {
            let pool = cluster.pool("worker").create().await?;
            pool.until_failed(GENERATED, "--allow-own-aws-identity").await?;
            pools.push(pool);
        }
        assert_eq!(hive.aws.calls(), []);

        // The variable alone now names the endpoint.
        hive.controller.unset_flag("--aws-endpoint-url").set_flag("--allow-own-aws-identity", "true");
        hive.controller.restart().await?;

        for pool in &pools {
            pool.until_spread("a=2 b=2 c=1").await?;
        }
        assert!(hive.aws.calls_to(ZONES).iter().any(|call| call.key == hive.own_key.id));
        if hive.generation == Generation::V1 {
            pools[1].until_true(SYNCED).await?;
            assert_eq!(hive.aws.calls_to("AssumeRole")[0].key, hive.own_key.id);
        }
        Ok(())
    })
    .await
}

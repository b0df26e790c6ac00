//! Workers' bootstrap tokens.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_crit::{CloudConfig, NEXT_VERSION, VERSION, WORKER_CONFIG};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::witness::{stop, until_passes};
use keelson_harness::{ApiProxy, Kind, Object, eventually};
use serde_json::json;

use super::{
    TOKEN_ID, bootstrap_only, expiry, registered_token, running, token_in, token_secret, with_short_intervals,
};

#[tokio::test]
async fn the_token_and_the_authority_in_a_workers_data_get_it_into_a_real_api_server() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha").real_api_server()).await?;
            let start = Timestamp::now();
            let data = crit.worker(&cluster, "worker").create().await?.until_data().await?;
            let token = token_in(&data)?;
            crit.keep_secret("the worker's token", &token[7..]);

            let authority =
                reqwest::Certificate::from_pem(data.file("/etc/kubernetes/pki/ca.crt")?.as_bytes())?;
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build()?;
            let url = format!(
                "https://{}/apis/authentication.k8s.io/v1/selfsubjectreviews",
                cluster.workload.address()
            );
            let who_am_i = async |token: &str| {
                let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
                Ok(client.post(&url).bearer_auth(token).json(&review).send().await?.json::<Object>().await?)
            };
            let is_known = |review: &Object| review["kind"] == "SelfSubjectReview";
            let review =
                eventually("the API server knows the token", async || who_am_i(&token).await, is_known)
                    .await?;

            assert_eq!(review.text("/status/userInfo/username"), format!("system:bootstrap:{}", &token[..6]));
            let mut groups = review.items("/status/userInfo/groups");
            assert!(
                groups.any(|group| group == "system:bootstrappers:crit:default-node-token"),
                "{review:?}"
            );
            assert_eq!(who_am_i(&format!("{}.0000000000000000", &token[..6])).await?["code"], 401);
            let secret = token_secret(&cluster, &token).await?.get().await?;
            let ttl = SignedDuration::from_mins(15);
            assert!(
                (start + ttl..=Timestamp::now() + ttl + SignedDuration::from_secs(1))
                    .contains(&expiry(&secret).unwrap())
            );
            assert_eq!(secret.secret_value("usage-bootstrap-signing")?, "true");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_token_is_renewed_only_until_the_machine_has_a_node() -> Result<()> {
    bootstrap_only()
        .flag("--token-ttl", "2s")
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            let worker = crit.worker(&cluster, "worker").create().await?;
            let token = token_in(&worker.until_data().await?)?;
            let (secret, data) = (token_secret(&cluster, &token).await?, worker.data.get().await?);
            let is_up =
                |machine: &Object| machine["status"]["initialization"]["infrastructureProvisioned"] == true;
            worker.core.until("has its server", is_up).await?;

            let first = expiry(&secret.get().await?);
            secret.until("is renewed", |secret| expiry(secret) > first).await?;
            // The workload cluster's token cleaner would do this if the controller were down for long.
            secret.delete().await?;
            assert_eq!(registered_token(&secret.until("is back", |_| true).await?)?, token);

            crit.hosts.boot("worker").await?;
            stop(crit).await?;
            secret.delete().await?;
            crit.controller.set_flag("--sync-period", "100ms").start().await?;
            until_passes(crit, &[&worker.config], 3).await?;
            assert_eq!((secret.find().await?, worker.data.get().await?), (None, data));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_users_own_token_is_passed_on_and_never_touched() -> Result<()> {
    with_short_intervals()
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            let config = format!("{WORKER_CONFIG}bootstrapToken: abcdef.0123456789abcdef");
            let worker = crit.worker(&cluster, "worker").config(&config).create().await?;
            let pool = crit.pool(&cluster, "pool").config(&config).create().await?;

            for member in [&worker, &pool] {
                assert_eq!(token_in(&member.until_data().await?)?, "abcdef.0123456789abcdef");
            }

            until_passes(crit, &[&worker.config, &pool.config], 2).await?;
            assert_eq!(cluster.workload.calls()?, []);
            assert!(!crit.controller.logs()?.contains("0123456789abcdef"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_pool_gets_one_new_token_after_another_and_follows_its_version() -> Result<()> {
    bootstrap_only()
        .flag("--token-ttl", "2s")
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            let pool = crit.pool(&cluster, "pool").create().await?;
            let first = pool.until_data().await?;
            assert_eq!(first.crit_config()?["node"]["kubernetesVersion"], VERSION);
            let given = |secret: &Object| Object(CloudConfig::of(secret).unwrap().crit_config().unwrap());
            let old = token_in(&first)?;

            let rotated =
                pool.data.until("has another token", |data| given(data)["bootstrapToken"] != old).await?;

            // Hosts that have just started still need the old token.
            for token in [&old, given(&rotated).text("/bootstrapToken")] {
                assert_eq!(registered_token(&token_secret(&cluster, token).await?.get().await?)?, token);
            }
            pool.core.patch(json!({"spec": {"template": {"spec": {"version": NEXT_VERSION}}}})).await?;
            let is_upgraded = |data: &Object| given(data)["node"]["kubernetesVersion"] == NEXT_VERSION;
            pool.data.until("has the new version", is_upgraded).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn whichever_write_is_lost_or_ends_in_a_kill_a_worker_gets_one_token_and_it_exists() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            let (proxy, system) = (ApiProxy::interpose(crit).await?, cluster.workload.system().await?);
            let writes = [
                (false, "patch", "critconfigs"),
                (true, "create", "secrets"),
                (false, "create", "secrets"),
                (false, "patch", "critconfigs/status"),
            ];
            let mut workers = 0;
            for (is_in_workload, verb, resource) in writes {
                let once = || calls(verb, resource).times(1);
                let faults = [
                    (once().instead(Outcome::Hang), true),
                    (once().after_work(Outcome::Hang), true),
                    (once().after_work(Outcome::Cut), false),
                ];
                for (fault, is_killed) in faults {
                    let fault =
                        if is_in_workload { cluster.workload.inject(fault)? } else { proxy.inject(fault) };
                    workers += 1;
                    let worker = crit.worker(&cluster, &format!("worker-{workers}")).create().await?;
                    fault.wait_for_hits(1).await?;
                    if is_killed {
                        crit.controller.kill().await?;
                        if let Some(data) = worker.data.find().await? {
                            token_secret(&cluster, &token_in(&CloudConfig::of(&data)?)?).await?.get().await?;
                        }
                        fault.clear();
                        crit.controller.start().await?;
                    }

                    let token = token_in(&worker.until_data().await?)?;
                    assert_eq!(registered_token(&token_secret(&cluster, &token).await?.get().await?)?, token);
                    assert_eq!(worker.config.get().await?.annotation(TOKEN_ID), Some(&token[..6]));
                    assert_eq!(system.list(Kind::SECRET).await?.len(), workers, "after {verb} {resource}");
                }
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_plan_lists_the_token_that_is_due_and_makes_none() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            stop(crit).await?;
            let worker = crit.worker(&cluster, "worker").create().await?;
            let before =
                worker.config.until("has its owner", |config| config.owner("Machine").is_some()).await?;

            let plan = crit.controller.run(&["plan"]).await?;

            assert!(plan.code == 1 && plan.stdout.contains("create bootstrap token"), "{plan:?}");
            assert_eq!((cluster.workload.writes()?, worker.config.get().await?), (vec![], before));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn workers_that_wait_for_a_hanging_cluster_hold_up_no_control_plane_host() -> Result<()> {
    (bootstrap_only().flag("--workload-timeout", "1h").flag("--reconcile-timeout", "1h"))
        .run(async |crit| {
            let (cluster, _) = running(crit, crit.cluster("alpha")).await?;
            let hanging = cluster.workload.inject(calls("create", "secrets").hold_reply())?;
            for name in ["one", "two", "three"] {
                crit.worker(&cluster, name).create().await?;
            }
            hanging.wait_for_hits(2).await?;

            crit.worker(&cluster, "second").control_plane().create().await?.until_data().await?;

            assert_eq!(hanging.hits(), 2);
            hanging.clear();
            Ok(())
        })
        .await
}

//! Connecting to a cluster, and clusters that do not reply.

use std::convert::identity;

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_hive::remote::Quirk;
use keelson_e2e_hive::{Generation, MACHINE_SET, Scenario, in_both_generations, put_secret, scenario};
use keelson_harness::api_fault::{Calls, Outcome};
use keelson_harness::relay::{Relay, unresolvable_host};
use keelson_harness::{Presence, leash};
use serde_json::json;

use crate::SYNCED;

/// Nothing listens here.
const CLOSED: &str = "https://127.0.0.1:1";

#[tokio::test]
async fn twenty_clusters_that_hang_do_not_hold_up_a_healthy_one() -> Result<()> {
    // No timeout expires during the test, so the healthy pool cannot succeed by waiting for the others to
    // fail.
    let patient =
        |scenario: Scenario| scenario.flag("--remote-timeout", "1h").flag("--reconcile-timeout", "1h");
    in_both_generations(patient, async |hive| {
        let hang = async |index| {
            let cluster = hive.cluster(&format!("hung-{index}")).subnets_in(&[]).create().await?;
            let hang = cluster.remote.inject(Calls::all().instead(Outcome::Hang));
            cluster.pool("worker").create().await?;
            // One hit is the pass's list, and the other is the watch's initial list.
            hang.wait_for_hits(2).await
        };
        try_join_all((0..20).map(hang)).await?;

        let pool = hive.synced_pool("healthy").await?;

        pool.edit(json!({"replicas": 3})).await?;
        pool.until_spread("a=1 b=1 c=1").await?;
        assert!(!hive.controller.logs()?.contains("the pass failed"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_timeout_or_an_oversized_reply_is_reported_only_on_the_pool() -> Result<()> {
    Scenario::default()
        .flag("--remote-timeout", "3s")
        .flag("--error-backoff-max", "200ms")
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            let (remote, deployment) = (&pool.cluster.remote, pool.cluster.deployment.get().await?);

            remote.set_presence(Presence::Silent).await?;
            pool.edit(json!({"replicas": 3})).await?;
            pool.until_failed(SYNCED, "3s").await?;
            assert_eq!(pool.get().await?.condition(SYNCED).reason, "RemoteUnavailable");

            hive.controller.cap_memory()?;
            remote.set_quirk(Some(Quirk::OversizedLists));
            remote.set_presence(Presence::Up).await?;
            pool.until_failed(SYNCED, "8 MiB").await?;

            remote.set_quirk(None);
            pool.until_spread("a=1 b=1 c=1").await?;
            assert_eq!(pool.cluster.deployment.get().await?, deployment);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_new_kubeconfig_takes_effect_at_once_however_it_was_saved() -> Result<()> {
    in_both_generations(
        |scenario| scenario.flag("--error-backoff-min", "5m"),
        async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            let (cluster, secret) = (&pool.cluster, pool.cluster.kubeconfig_secret());

            cluster.remote.rotate_token();
            pool.edit(json!({"replicas": 3})).await?;
            pool.until_failed(SYNCED, "Unauthorized").await?;
            hive.kubectl(&["delete", "secret", &secret]).await?.success()?;
            pool.until_failed(SYNCED, "alpha-admin-kubeconfig: it does not exist").await?;
            put_secret(&hive.api, &secret, &json!({"kubeconfig": "clusters: [unclosed"})).await?;
            pool.until_failed(SYNCED, "the kubeconfig cannot be used").await?;

            let yaml = serde_saphyr::to_string(&cluster.remote.kubeconfig())?.replace('\n', "\r\n");
            put_secret(&hive.api, &secret, &json!({"kubeconfig": format!("\u{feff}{yaml}")})).await?;

            pool.until_spread("a=1 b=1 c=1").await?;
            // Only a watch with the new token can notice this.
            pool.set("a").delete().await?;
            pool.until_spread("a=1 b=1 c=1").await.map(drop)
        },
    )
    .await
}

#[tokio::test]
async fn the_url_override_counts_only_while_hive_reports_it_active() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let mut kubeconfig = cluster.remote.kubeconfig();
        let server = std::mem::replace(&mut kubeconfig["clusters"][0]["cluster"]["server"], json!(CLOSED));
        cluster.set_kubeconfig(&kubeconfig).await?;
        cluster.deployment.patch(json!({"spec": {"controlPlaneConfig": {"apiURLOverride": server}}})).await?;
        cluster.set_condition("ActiveAPIURLOverride", "False").await?;

        let pool = cluster.pool("worker").create().await?;

        pool.until_reason(SYNCED, "RemoteUnavailable").await?;
        assert_eq!(cluster.remote.calls().len(), 0);
        cluster.set_condition("ActiveAPIURLOverride", "True").await?;
        pool.until_true(SYNCED).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_ip_override_changes_the_address_but_not_the_name() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let host = format!("localhost:{}", cluster.remote.address().port());
        let mut kubeconfig = cluster.remote.kubeconfig();
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{host}"));
        cluster.set_kubeconfig(&kubeconfig).await?;
        let dial = async |address| {
            cluster
                .deployment
                .patch(json!({"spec": {"controlPlaneConfig": {"apiServerIPOverride": address}}}))
                .await
        };
        dial("not an address").await?;
        let pool = cluster.pool("worker").create().await?;
        pool.until_failed(SYNCED, "apiServerIPOverride").await?;

        // The host name resolves to the server, but nothing listens at this address.
        dial("127.0.0.2").await?;
        pool.until_failed(SYNCED, "list the remote MachineSets").await?;
        assert_eq!(cluster.remote.calls().len(), 0);

        dial("127.0.0.1").await?;
        pool.until_true(SYNCED).await?;
        assert!(cluster.remote.calls().iter().all(|call| call.host == host), "{:?}", cluster.remote.calls());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_v1alpha1_prefers_the_raw_kubeconfig_and_trusts_the_additional_ca() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        let (cluster, other) = (hive.cluster("alpha").create().await?, hive.cluster("other").create().await?);
        let files = leash::directory("additional-ca")?;
        let authority = files.path().join("ca.crt");
        std::fs::write(&authority, &cluster.remote.authority)?;
        let (mut raw, built) = (cluster.remote.kubeconfig(), other.remote.kubeconfig());
        let data = "certificate-authority-data";
        raw["clusters"][0]["cluster"][data] = built["clusters"][0]["cluster"][data].clone();
        let keys = json!({"raw-kubeconfig": raw.to_string(), "kubeconfig": built.to_string()});
        put_secret(&hive.api, &cluster.kubeconfig_secret(), &keys).await?;

        hive.controller.set_env("ADDITIONAL_CA", &authority.to_string_lossy()).start().await?;
        cluster.pool("worker").create().await?;

        let (reached, spared) = match hive.generation {
            Generation::V1alpha1 => (&cluster, &other),
            Generation::V1 => (&other, &cluster),
        };
        reached
            .remote
            .api
            .object(MACHINE_SET, &cluster.set_name("worker", "c"))
            .until("exists", |_| true)
            .await?;
        assert_eq!(spared.remote.changes(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_lost_list_reply_is_an_error_and_not_an_empty_list() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        let remote = &pool.cluster.remote;
        let cut = remote.inject(Calls::to("list").instead(Outcome::Cut));

        hive.reconcile_again(&[&pool]).await?;

        pool.until_failed(SYNCED, "list the remote MachineSets").await?;
        cut.clear();
        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(remote.writes().len(), 3);
        Ok(())
    })
    .await
}

/// The Packet suite compares these rules with kubectl. curl, whose rules the AWS SDK follows, knows no `*.`.
#[tokio::test]
async fn aws_and_remote_clusters_are_reached_through_the_proxy_unless_go_would_exempt_them() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let (aws, remote) = (unresolvable_host("aws.test"), unresolvable_host("remote.test"));
            let proxy = Relay::proxy(([127, 0, 0, 1], 1).into()).await?;
            hive.cluster("alpha").create().await?.pool("worker").create().await?;
            let beta = hive.cluster("beta").create().await?;
            let elsewhere = json!({
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": format!("https://{remote}"), "tls-server-name": "a.test"}}],
            });
            beta.set_kubeconfig(&elsewhere).await?;
            beta.pool("worker").create().await?;
            // The SDK would refuse this host as a TLS name before it connects.
            hive.controller.set_flag("--aws-endpoint-url", &format!("http://{aws}"));
            let address = proxy.address.to_string();
            hive.controller.set_env("HTTPS_PROXY", &address).set_env("HTTP_PROXY", &address);

            for (exempt, proxied) in [("*.aws.test,", &remote), ("*.remote.test,", &aws)] {
                hive.controller.set_env("NO_PROXY", exempt).run(&["plan"]).await?;

                let requests = proxy.take_requests();
                assert!(
                    !requests.is_empty() && requests.iter().all(|it| it.contains(proxied)),
                    "{requests:?}"
                );
            }
            Ok(())
        })
        .await
}

//! When bootstrap data is written, and what it holds.

use anyhow::Result;
use keelson_e2e_crit::{CERTIFICATES, CONTROL_PLANE_CONFIG, CloudConfig, Pair, VERSION, WORKER_CONFIG};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::capi::CLUSTER_NAME_LABEL;
use keelson_harness::witness::until_passes;
use keelson_harness::{ApiProxy, Kind};
use serde_json::{Value, json};

use super::{bootstrap_only, prepared, running, until_unready, with_short_intervals};

fn paths_and_modes(data: &CloudConfig) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let describe = |file: &Value| ["path", "owner", "permissions"].map(|field| text(&file[field])).join(" ");
    data.0.items("/write_files").map(describe).collect()
}

#[tokio::test]
async fn a_control_plane_host_gets_every_authority_the_auth_proxys_included() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = prepared(crit.cluster("alpha")).await?;
            let spec = json!({
                "files": [{"path": "/own", "content": "own"}],
                "preCritCommands": ["before"], "postCritCommands": ["after"], "verbosity": true,
            });
            let host = crit.worker(&cluster, "host").control_plane().spec(spec).create().await?;

            let data = host.until_data().await?;

            let mut expected =
                vec!["/own - -".to_owned(), "/var/lib/crit/config.yaml root:root 0640".to_owned()];
            let stems = ["ca", "etcd/ca", "front-proxy-ca", "auth-proxy-ca", "sa"];
            for (suffix, stem) in CERTIFICATES.into_iter().zip(stems) {
                let pair = Pair::of(&cluster.secret(suffix).get().await?)?;
                let public = if stem == "sa" { "pub" } else { "crt" };
                for (extension, mode, pem) in [(public, "0640", pair.public), ("key", "0600", pair.private)] {
                    let path = format!("/etc/kubernetes/pki/{stem}.{extension}");
                    assert!(data.file(&path)? == pem, "{path} is not from the Secret {suffix}");
                    expected.push(format!("{path} root:root {mode}"));
                }
            }
            assert_eq!(paths_and_modes(&data), expected);
            let crit_up = "crit up --config /var/lib/crit/config.yaml -v && mkdir -p /run/cluster-api && \
                           echo success > /run/cluster-api/bootstrap-success.complete";
            assert_eq!(data.0["runcmd"], json!(["before", crit_up, "after"]));

            let (config, secret) = (host.config.get().await?, host.data.get().await?);
            assert!(secret.secret_value("value")?.starts_with("## template: jinja\n#cloud-config\n"));
            assert_eq!(
                [secret.text("/type"), &secret.secret_value("format")?],
                ["cluster.x-k8s.io/secret", "cloud-config"]
            );
            assert_eq!(secret["metadata"]["labels"][CLUSTER_NAME_LABEL], "alpha");
            let status = &config["status"];
            assert_eq!([&status["ready"], &status["initialization"]["dataSecretCreated"]], [true, true]);
            assert_eq!((config.text("/status/dataSecretName"), config.finalizers()), ("host", vec![]));

            host.core.delete().await?;
            host.data.until_gone().await
        })
        .await
}

#[tokio::test]
async fn an_external_etcd_needs_no_key_and_its_client_files_are_delivered() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = prepared(crit.cluster("alpha")).await?;
            cluster.secret("etcd").patch(json!({"data": {"tls.key": null}})).await?;
            let client =
                cluster.provide_secret("apiserver-etcd-client", json!({"tls.crt": "certificate"})).await?;
            let config = format!("{CONTROL_PLANE_CONFIG}node: {{kubeDir: /kube}}");
            let host = crit.worker(&cluster, "host").control_plane().config(&config).create().await?;
            until_unready(&host, "alpha-apiserver-etcd-client: it has no tls.key").await?;

            client.patch(json!({"stringData": {"tls.key": "key"}})).await?;

            let data = host.until_data().await?;
            let mut files = paths_and_modes(&data);
            files.retain(|file| file.starts_with("/kube/pki/etcd/"));
            let expected =
                ["ca.crt root:root 0640", "client.crt root:root 0640", "client.key root:root 0600"];
            assert_eq!(files, expected.map(|file| format!("/kube/pki/etcd/{file}")));
            assert_eq!(data.file("/kube/pki/etcd/client.key")?, "key");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_config_is_filled_in_within_the_data_alone_and_keeps_unknown_fields() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cluster, first) = running(crit, crit.cluster("alpha")).await?;
            let unknown = "fork:\n  mode: \"0640\"\n  release: 1.10\n  enabled: yes\n";
            let text = format!("\u{feff}{WORKER_CONFIG}{unknown}").replace('\n', "\r\n");
            let worker = crit.worker(&cluster, "worker").config(&text).create().await?;

            let data = worker.until_data().await?;

            let (address, given) = (cluster.workload.address(), data.crit_config()?);
            assert_eq!(given["controlPlaneEndpoint"], json!({"host": address.ip(), "port": address.port()}));
            assert_eq!(given["node"]["kubernetesVersion"], VERSION);
            assert!(data.file("/var/lib/crit/config.yaml")?.contains(unknown));
            assert_eq!(paths_and_modes(&data)[1..], ["/etc/kubernetes/pki/ca.crt root:root 0640"]);
            let config = worker.config.get().await?;
            assert_eq!((config.text("/spec/config"), &config["metadata"]["generation"]), (&*text, &json!(1)));
            assert_eq!(config.annotation(super::TOKEN_ID), Some(&super::token_in(&data)?[..6]));
            let names = &first.until_data().await?.crit_config()?["kubeAPIServer"]["extraSans"];
            assert_eq!(*names, json!([address.ip()]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_worker_waits_for_each_thing_that_it_needs_and_says_which() -> Result<()> {
    bootstrap_only()
        .stopped()
        .run(async |crit| {
            let cluster = crit.cluster("alpha").unprovisioned().without_endpoint().create().await?;
            cluster.set_paused(true).await?;
            crit.controller.start().await?;
            let worker = crit.worker(&cluster, "worker").create().await?;
            assert_eq!(worker.config.until_true("Paused").await?.condition("Ready").status, "");

            cluster.set_paused(false).await?;
            until_unready(&worker, "waiting for the infrastructure").await?;
            cluster.mark_provisioned().await?;
            until_unready(&worker, "waiting for the control plane").await?;
            cluster.mark_initialized().await?;
            until_unready(&worker, "waiting for the endpoint").await?;
            cluster.publish_endpoint().await?;
            until_unready(&worker, "alpha-ca: it does not exist").await?;

            assert_eq!(crit.api.list(Kind::SECRET).await?, []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_malformed_config_is_named_in_a_condition_and_blocks_no_other_config() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = prepared(crit.cluster("alpha")).await?;
            crit.hosts.hold_boots();
            let host = |name| crit.worker(&cluster, name).control_plane();
            let broken = host("broken").config(&format!("{WORKER_CONFIG}a: [b")).create().await?;
            let mistaken = host("mistaken").config(WORKER_CONFIG).create().await?;
            let sound = host("sound").create().await?;

            let config =
                until_unready(&broken, &format!("spec.config of CritConfig {}/broken", crit.namespace))
                    .await?;
            let ready = config.condition("Ready");
            assert!(ready.reason == "InvalidConfig" && ready.message.contains("at line 3"), "{ready:?}");
            until_unready(&mistaken, "Machine mistaken needs a ControlPlaneConfiguration").await?;
            sound.until_data().await?;
            assert_eq!([broken.data.find().await?, mistaken.data.find().await?], [None, None]);

            broken.config.patch(json!({"spec": {"config": CONTROL_PLANE_CONFIG}})).await?;
            broken.until_data().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn data_whose_status_was_lost_is_reported_as_ready_and_not_written_again() -> Result<()> {
    bootstrap_only()
        .stopped()
        .run(async |crit| {
            let proxy = ApiProxy::interpose(crit).await?;
            let refusal = proxy.inject(calls("patch", "critconfigs/status").instead(Outcome::Status(500)));
            let cluster = prepared(crit.cluster("alpha")).await?;
            let host = crit.worker(&cluster, "host").control_plane().create().await?;
            crit.controller.start().await?;
            let written = host.data.until("exists", |_| true).await?;
            crit.controller.kill().await?;
            host.config.patch(json!({"spec": {"verbosity": true}})).await?;

            refusal.clear();
            crit.controller.start().await?;

            assert!(host.config.until_true("Ready").await?.is("SettingsApplied"));
            assert_eq!(host.data.get().await?, written);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_secret_counts_as_the_data_only_if_the_config_owns_it_or_the_machine_names_it() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = prepared(crit.cluster("alpha")).await?;
            crit.hosts.hold_boots();
            let foreign = cluster.provide_secret("taken", json!({"value": "someone else's"})).await?;
            let before = foreign.get().await?;
            let clashing = crit.worker(&cluster, foreign.name()).control_plane().create().await?;
            let named = json!({"spec": {"bootstrap": {"dataSecretName": "from-before-the-move"}}});
            let moved = crit.worker(&cluster, "moved").core(named).create().await?;

            until_unready(&clashing, "does not belong to this CritConfig").await?;
            let config = moved.config.until_true("Ready").await?;

            assert_eq!(config.text("/status/dataSecretName"), "from-before-the-move");
            assert_eq!((moved.data.find().await?, foreign.get().await?), (None, before));
            foreign.delete().await?;
            clashing.until_data().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn under_a_control_plane_certificates_are_only_read() -> Result<()> {
    with_short_intervals()
        .run(async |crit| {
            let cluster = crit.cluster("alpha").create().await?;
            let host = crit.worker(&cluster, "host").control_plane().create().await?;

            until_unready(&host, "alpha-ca: it does not exist").await?;
            until_passes(crit, &[&host.config], 2).await?;
            assert_eq!(crit.api.list(Kind::SECRET).await?, []);

            cluster.provide_credentials().await?;
            host.until_data().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn without_a_control_plane_certificates_are_the_clusters_and_are_made_only_once() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = crit.cluster("alpha").without_plane().create().await?;
            crit.hosts.hold_boots();
            let host = |name| crit.worker(&cluster, name).control_plane().create();
            let (first, second) = tokio::try_join!(host("first"), host("second"))?;

            let authority = |data: CloudConfig| data.file("/etc/kubernetes/pki/ca.crt");
            assert_eq!(authority(first.until_data().await?)?, authority(second.until_data().await?)?);
            let owner = cluster.core.get().await?.as_owner();
            for suffix in CERTIFICATES {
                assert_eq!(
                    cluster.secret(suffix).get().await?["metadata"]["ownerReferences"],
                    json!([owner])
                );
            }

            cluster.secret("etcd").delete().await?;
            // Restart, because the running controller may still have the deleted Secret in its cache.
            crit.controller.restart().await?;
            until_unready(&host("third").await?, "alpha-etcd: it does not exist").await?;
            assert_eq!(cluster.secret("etcd").find().await?, None);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_config_outside_the_watch_filter_or_paused_by_annotation_gets_no_data() -> Result<()> {
    with_short_intervals()
        .flag("--watch-filter", "ours")
        .run(async |crit| {
            let cluster = prepared(crit.cluster("alpha")).await?;
            let host = |name, shard| {
                crit.worker(&cluster, name).control_plane().label("cluster.x-k8s.io/watch-filter", shard)
            };
            let pause = |value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
            let foreign = host("foreign", "theirs").create().await?;
            let paused = host("paused", "ours").patch(pause(Some(""))).create().await?;

            paused.config.until_true("Paused").await?;
            assert_eq!(paused.data.find().await?, None);
            paused.config.patch(pause(None)).await?;
            paused.until_data().await?;

            assert_eq!(
                (&foreign.config.get().await?["status"], foreign.data.find().await?),
                (&Value::Null, None)
            );
            Ok(())
        })
        .await
}

//! The command line, the environment and the logs.

use std::fs;

use anyhow::Result;
use keelson_e2e_packet::Scenario;
use keelson_harness::witness::stop;
use keelson_harness::{Kind, leash, manifests};
use serde_json::Value;

const EFFECTIVE_FLAGS: &str = "--leader-elect=true --leader-elect-lease-duration=10m0s \
    --leader-elect-renew-deadline=300s --leader-elect-retry-period=2s --leader-election-namespace= \
    --watch-filter= --sync-period=10m0s --packetcluster-concurrency=3 --packetmachine-concurrency=4 \
    --max-concurrent-reconciles=5 --insecure-diagnostics=false --metrics-bind-addr=127.0.0.1:0 --v=4 \
    --kube-api-qps=100 --kube-api-burst=200 --tls-min-version=VersionTLS12 \
    --tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA \
    --feature-gates=MachinePool=true,ClusterTopology=false";
const IGNORED_FLAGS: &str = "--webhook-port=9443 --webhook-host=localhost --webhook-cert-dir=/certs \
    --webhook-cert-name=tls.crt --webhook-key-name=tls.key --profiler-address=localhost:6060 \
    --contention-profiling=true --skip-crd-migration-phases=StorageVersionMigration --vmodule=a=2 \
    --log-flush-frequency=5s --log-json-split-stream=true --log-json-info-buffer-size=1Ki \
    --log-text-split-stream=false --log-text-info-buffer-size=0";

fn flags(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split_whitespace().filter_map(|flag| flag.split_once('='))
}

#[tokio::test]
async fn all_flags_of_the_go_controller_are_accepted_and_those_without_effect_get_a_warning() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            for (flag, value) in flags(EFFECTIVE_FLAGS).chain(flags(IGNORED_FLAGS)) {
                packet.controller.set_flag(flag, value);
            }
            let home = &packet.installation.namespace;
            packet.controller.set_flag("--leader-election-id", &format!("{home}/{}", packet.namespace));

            packet.controller.start().await?;

            packet.ready_cluster("alpha").await?;
            packet.api.within(home).object(Kind::LEASE, &packet.namespace).get().await?;
            stop(packet).await?;
            let log = packet.controller.logs()?;
            let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
            let warned = |of: &str| {
                let warning = format!("{of} has no effect");
                lines.iter().any(|line| line["level"] == "WARN" && line["message"] == warning)
            };
            assert!(flags(IGNORED_FLAGS).all(|(flag, _)| warned(flag)), "{log}");
            assert!(warned("the feature gate MachinePool") && !warned("--sync-period"), "{log}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_missing_or_blank_key_or_a_bad_flag_stops_the_process_with_an_error_that_names_it() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let controller = &packet.controller;
            let bad_flag = controller.run(&["--sync-period=often"]).await?;
            let blank = controller.set_env("PACKET_API_KEY", " \r\n").run(&[]).await?;
            let missing = controller.unset_env("PACKET_API_KEY").run(&[]).await?;

            for (output, name) in
                [(bad_flag, "--sync-period"), (blank, "PACKET_API_KEY"), (missing, "PACKET_API_KEY")]
            {
                assert!(output.code != 0 && output.stderr.contains(name), "{output:?}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn values_with_a_byte_order_mark_or_line_breaks_are_accepted() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let directory = leash::directory("kubeconfig")?;
            let file = directory.path().join("from windows");
            let kubeconfig = manifests::read(packet.controller.identity().kubeconfig())?;
            let yaml = serde_saphyr::to_string(&kubeconfig[0])?;
            fs::write(&file, format!("\u{feff}{}", yaml.replace('\n', "\r\n")))?;
            (packet.controller.unset_env("KUBECONFIG").set_flag("--kubeconfig", &file.to_string_lossy()))
                .set_env("PACKET_API_KEY", &format!("{}\r\n", packet.metal.api_key()))
                .set_env("METAL_API_URL", &format!("{}/\n", packet.metal.url()))
                .unset_flag("--metal-api-url");

            packet.controller.start().await?;

            packet.ready_cluster("alpha").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn the_error_for_a_broken_kubeconfig_quotes_none_of_it() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let directory = leash::directory("kubeconfig")?;
            let file = directory.path().join("config");
            packet.keep_secret("the kubeconfig's token", "t0p-s3cr3t-t0k3n");
            packet.controller.set_env("KUBECONFIG", &file.to_string_lossy());
            for broken in ["users:\n- user: {token: \"t0p-s3cr3t-t0k3n\n", "users: t0p-s3cr3t-t0k3n\n"] {
                fs::write(&file, broken)?;

                let output = packet.controller.run(&[]).await?;

                assert!(output.code == 1 && output.stderr.contains("not a valid kubeconfig"), "{output:?}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_version_and_the_crds_need_no_cluster_and_no_key() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let controller =
                packet.controller.set_env("KUBECONFIG", "/nonexistent").unset_env("PACKET_API_KEY");

            let version = controller.run(&["--version"]).await?.success()?.stdout;
            let crds = manifests::parse(&controller.run(&["crds"]).await?.success()?.stdout)?;

            let deployed = manifests::deployed(&packet.installation.plane, "capp-packet").await?;
            let image = format!("/{}\"", version.trim().replace(' ', ":v"));
            assert!(deployed.iter().any(|object| object.to_string().contains(&image)), "{version}");
            let kinds: Vec<_> = crds.iter().map(|crd| &crd["spec"]["names"]["kind"]).collect();
            assert_eq!(
                kinds,
                ["PacketCluster", "PacketClusterTemplate", "PacketMachine", "PacketMachineTemplate"]
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_default_log_is_plain_text_that_names_each_change_and_its_object() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            packet.controller.unset_flag("--logging-format").unset_flag("--v").spawn()?;

            packet.ready_cluster("alpha").await?;

            let log = packet.controller.process()?.log()?;
            let change = log.lines().find(|line| line.contains("create elastic IP")).unwrap();
            assert!(
                change.contains(" INFO ") && change.contains(&format!("{}/alpha", packet.namespace)),
                "{log}"
            );
            assert!(!log.contains("DEBUG") && !log.contains('\u{1b}'), "{log}");
            Ok(())
        })
        .await
}

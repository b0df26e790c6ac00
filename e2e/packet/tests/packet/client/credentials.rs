//! Kubeconfigs, token files, client certificates and exec plugins.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_packet::{Packet, Scenario};
use keelson_harness::authority::Pair;
use keelson_harness::witness::until_logged;
use keelson_harness::{Presence, eventually, https};
use serde_json::json;

use super::{kubectl, plan, write_file, write_kubeconfig};

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

async fn ensure_both_connect(packet: &Packet, kubeconfig: &str) -> Result<()> {
    kubectl(&[("KUBECONFIG", kubeconfig)]).await?.success()?;
    plan(packet, &[("KUBECONFIG", kubeconfig)]).await?.success().map(drop)
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_kubeconfig_may_list_a_missing_file() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            write_file(packet, "token", format!("{}\r\n", packet.controller.identity().token()))?;
            for token in [json!(null), json!(""), json!("outdated")] {
                let kubeconfig =
                    write_kubeconfig(packet, json!({}), json!({"token": token, "tokenFile": "token"}))?;
                ensure_both_connect(packet, &format!("/nonexistent/a::{kubeconfig}:/nonexistent/b")).await?;
            }

            let output = plan(packet, &[("KUBECONFIG", "/nonexistent/a:/nonexistent/b")]).await?;
            assert!(output.code == 2 && output.stderr.contains("/nonexistent/a"), "{output:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_token_file_that_is_huge_or_in_utf_16_is_refused_with_the_cause() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let kubeconfig =
                write_kubeconfig(packet, json!({}), json!({"token": null, "tokenFile": "token"}))?;
            let file = write_file(packet, "token", b"\xff\xfea\0b\0")?;
            let wide = plan(packet, &[("KUBECONFIG", &kubeconfig)]).await?;
            File::create(file)?.set_len(1 << 30)?;
            let huge = plan(packet, &[("KUBECONFIG", &kubeconfig)]).await?;

            assert!(wide.stderr.contains("UTF-16"), "{wide:?}");
            assert!(huge.stderr.contains("token is larger than 1024 KiB"), "{huge:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_token_file_is_read_again_after_a_refusal() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let file = write_file(packet, "token", "revoked")?;
            let kubeconfig = write_kubeconfig(packet, json!({}), json!({"token": null, "tokenFile": file}))?;
            packet.controller.set_env("KUBECONFIG", &kubeconfig).spawn()?;
            until_logged(&packet.controller, "cannot watch; retrying").await?;

            fs::write(file, format!("{}\n", packet.controller.identity().token()))?;

            packet.ready_cluster("alpha").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_client_certificate_may_be_x509_v1_and_that_of_an_exec_plugin_is_renewed() -> Result<()> {
    Scenario::default()
        .stopped()
        .private(|_| {})
        .run(async |packet| {
            let authority = Pair::authority("clients")?;
            let flag = format!("--client-ca-file={}", write_file(packet, "ca.crt", &authority.public)?);
            packet.installation.plane.restart_api_server(&[&flag]).await?;
            let with_certificate = |pair: &Pair| {
                let (chain, key) = (write_file(packet, "crt", &pair.public)?, write_file(packet, "key", &pair.private)?);
                write_kubeconfig(packet, json!({}), json!({"token": null, "client-certificate": chain, "client-key": key}))
            };
            let lasting = authority.administrator(Duration::from_secs(3600))?;
            ensure_both_connect(packet, &with_certificate(&authority.reissue_as_v1(&lasting)?)?).await?;

            let lifetime = Duration::from_secs(3);
            let (expiry, brief) = (Timestamp::now() + lifetime, authority.administrator(lifetime)?);
            let issue = |pair: &Pair, expiry: Timestamp| {
                // A certificate's times are whole seconds.
                let expiry = Timestamp::from_second(expiry.as_second())?.to_string();
                let status = json!({"clientCertificateData": pair.public, "clientKeyData": pair.private, "expirationTimestamp": expiry});
                write_file(packet, "issued", json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}).to_string())
            };
            let plugin = json!({"apiVersion": EXEC_VERSION, "command": "/bin/cat", "args": [issue(&brief, expiry)?], "interactiveMode": "Never"});
            let kubeconfig = write_kubeconfig(packet, json!({}), json!({"token": null, "exec": plugin}))?;
            packet.controller.set_env("KUBECONFIG", &kubeconfig).spawn()?;
            packet.controller.address("health").await?;
            issue(&lasting, expiry + lifetime * 1000)?;

            let kubeconfig = with_certificate(&brief)?;
            let use_brief = async || kubectl(&[("KUBECONFIG", &kubeconfig)]).await;
            eventually("the first certificate has expired", use_brief, |output| output.code != 0).await?;

            packet.ready_cluster("alpha").await.map(drop)
        })
        .await
}

/// kubectl refuses such a server too, because a v1 certificate cannot name its host.
#[tokio::test]
async fn the_error_for_a_server_with_an_x509_v1_certificate_says_how_to_reissue_it() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let authority = Pair::authority("clients")?;
            let old = authority.reissue_as_v1(&authority.administrator(Duration::from_secs(3600))?)?;
            let port = https::Port::reserve()?;
            port.offer(&https::Service::handshakes_only(&old)?, Presence::Up).await?;
            let trusted = write_file(packet, "ca.crt", &authority.public)?;
            let cluster =
                json!({"server": format!("https://{}", port.address), "certificate-authority": trusted});
            let kubeconfig = write_kubeconfig(packet, cluster, json!({}))?;

            let (theirs, ours) = (
                kubectl(&[("KUBECONFIG", &kubeconfig)]).await?,
                plan(packet, &[("KUBECONFIG", &kubeconfig)]).await?,
            );

            assert!(theirs.stderr.contains("x509"), "{theirs:?}");
            assert!(ours.stderr.contains("is X.509 v1; reissue it as v3"), "{ours:?}");
            Ok(())
        })
        .await
}

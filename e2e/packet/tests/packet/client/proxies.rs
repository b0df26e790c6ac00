//! Which requests go through a proxy.

use anyhow::Result;
use keelson_e2e_packet::{Packet, Scenario};
use keelson_harness::relay::{Relay, unresolvable_host};
use serde_json::{Value, json};

use super::{kubectl, plan, write_kubeconfig};

const DOMAIN: &str = "cd.example.test";

/// Values of `NO_PROXY`, and whether they exempt port 6443 of a host in [`DOMAIN`]. `HOST` stands for that host.
const EXEMPTIONS: [(&str, bool); 16] = [
    ("", false),
    ("example.test", true),
    ("EXAMPLE.Test", true),
    (".example.test", true),
    ("*.example.test", true),
    ("HOST", true),
    (".HOST", false),
    ("ample.test", false),
    ("example.test:6443", true),
    ("example.test:443", false),
    ("a.test,", false),
    ("a.test,, example.test ,", true),
    ("a.test,*", true),
    ("*example.test", false),
    ("10.0.0.0/8,not a name,https://a.test/", false),
    ("10.0.0.0/8,not a name,example.test", true),
];

fn behind_proxy() -> Value {
    json!({"server": format!("https://{}:6443", unresolvable_host(DOMAIN)), "tls-server-name": "127.0.0.1"})
}

/// Runs kubectl and then `plan`, and returns the first request of each to the proxy. Each must succeed exactly
/// if it has used the proxy.
async fn requests(
    packet: &Packet,
    proxy: &Relay,
    environment: &[(&str, &str)],
) -> Result<[Option<String>; 2]> {
    let theirs = (kubectl(environment).await?, proxy.take_requests());
    let ours = (plan(packet, environment).await?, proxy.take_requests());
    Ok([theirs, ours].map(|(output, requests)| {
        assert_eq!(output.code == 0, !requests.is_empty(), "{environment:?}: {output:?}");
        requests.into_iter().next()
    }))
}

#[tokio::test]
async fn no_proxy_is_read_as_kubectl_reads_it_for_the_api_server_and_for_the_cloud() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let proxy = Relay::proxy(packet.installation.plane.address()).await?;
            let (host, url) = (unresolvable_host(DOMAIN), format!("http://{}", proxy.address));
            let cases = EXEMPTIONS.map(|(list, is_exempt)| (list.replace("HOST", &host), is_exempt));
            let kubeconfig = write_kubeconfig(packet, behind_proxy(), json!({}))?;
            for (list, is_exempt) in &cases {
                let environment = [("KUBECONFIG", &*kubeconfig), ("HTTPS_PROXY", &url), ("NO_PROXY", list)];
                let went_directly = requests(packet, &proxy, &environment).await?.map(|it| it.is_none());
                assert_eq!(went_directly, [*is_exempt; 2], "NO_PROXY={list}");
            }

            packet.cluster("alpha").create().await?;
            packet.controller.set_flag("--metal-api-url", &format!("https://{host}:6443"));
            for (list, is_exempt) in &cases {
                plan(packet, &[("HTTPS_PROXY", &url), ("NO_PROXY", list)]).await?;
                let requests = proxy.take_requests();
                assert_eq!(requests.is_empty(), *is_exempt, "NO_PROXY={list}");
                assert!(requests.iter().all(|request| request.contains(&host)), "loopback was proxied");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_proxy_may_lack_a_scheme_have_a_password_or_speak_socks() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let proxy = Relay::proxy(packet.installation.plane.address()).await?;
            let kubeconfig = write_kubeconfig(packet, behind_proxy(), json!({}))?;
            for (variable, start, expected) in [
                ("HTTPS_PROXY", "", "CONNECT aaa"),
                ("https_proxy", "http://me:p%40ss@", "Basic bWU6cEBzcw=="),
                ("HTTPS_PROXY", "socks5://", "SOCKS aaa"),
            ] {
                let environment =
                    [("KUBECONFIG", &*kubeconfig), (variable, &format!("{start}{}", proxy.address))];
                for request in requests(packet, &proxy, &environment).await? {
                    assert!(request.as_ref().is_some_and(|it| it.contains(expected)), "{start}: {request:?}");
                }
            }

            for (url, cause) in [
                ("me:s3cr3t@127.0.0.1:1", "through the proxy 127.0.0.1:1"),
                ("ftp://me:s3cr3t@127.0.0.1:1", "HTTPS_PROXY must be"),
            ] {
                let output = plan(packet, &[("KUBECONFIG", &kubeconfig), ("HTTPS_PROXY", url)]).await?;
                assert!(output.stderr.contains(cause) && !output.stderr.contains("s3cr3t"), "{output:?}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_proxy_of_a_kubeconfig_is_used_despite_no_proxy_and_for_loopback() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let proxy = Relay::proxy(packet.installation.plane.address()).await?;
            for mut cluster in [behind_proxy(), json!({})] {
                cluster["proxy-url"] = format!("http://{}", proxy.address).into();
                let kubeconfig = write_kubeconfig(packet, cluster, json!({}))?;
                let environment =
                    [("KUBECONFIG", &*kubeconfig), ("NO_PROXY", "*"), ("HTTPS_PROXY", "127.0.0.1:1")];

                assert!(requests(packet, &proxy, &environment).await?.iter().all(Option::is_some));
            }
            Ok(())
        })
        .await
}

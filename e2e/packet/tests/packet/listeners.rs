//! The probes and the metrics.

use anyhow::Result;
use keelson_e2e_packet::{Packet, Scenario};
use keelson_harness::{Identity, eventually};
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

async fn get(url: &str, token: Option<&str>) -> Result<(u16, String)> {
    // The controller generates a self-signed certificate at each start.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let reply = token.into_iter().fold(client.get(url), reqwest::RequestBuilder::bearer_auth).send().await?;
    Ok((reply.status().as_u16(), reply.text().await?))
}

async fn account(packet: &Packet, name: &str) -> Result<Identity> {
    packet
        .api
        .create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
        .await?;
    packet.installation.plane.identity(&packet.namespace, name).await
}

/// Replaces the permissions of one of the scenario's service accounts with `rule`.
async fn grant(packet: &Packet, account: &str, rule: Value) -> Result<()> {
    let api = packet.installation.plane.api()?;
    let metadata = json!({"name": format!("{}-{account}", packet.namespace)});
    api.apply(json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}))
        .await?;
    let binding = json!({
        "apiVersion": RBAC,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "namespace": packet.namespace, "name": account}],
    });
    api.apply(binding).await.map(drop)
}

#[tokio::test]
async fn the_readiness_probe_names_a_forbidden_kind_and_passes_once_it_is_permitted() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let read = |resources: &[&str]| json!({"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]});
            let limited = account(packet, "limited").await?;
            grant(packet, "limited", read(&["packetclusters", "packetmachines", "clusters"])).await?;
            packet.controller.set_env("KUBECONFIG", &limited.kubeconfig().to_string_lossy()).spawn()?;
            let address = packet.controller.address("health").await?;
            let probe = async |path| get(&format!("http://{address}/{path}"), None).await;

            let unready = (503, "not loaded yet: Machine (cluster.x-k8s.io/v1beta2)".to_owned());
            eventually("only Machines are missing", async || probe("readyz").await, |r| *r == unready).await?;
            assert_eq!(probe("healthz").await?.0, 200);

            grant(packet, "limited", read(&["packetclusters", "packetmachines", "clusters", "machines"])).await?;
            eventually("it is ready", async || probe("readyz").await, |reply| reply.0 == 200).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn metrics_are_served_over_tls_only_to_authorised_clients() -> Result<()> {
    Scenario::default()
        .flag("--insecure-diagnostics", "false")
        .run(async |packet| {
            let url = format!("https://{}/metrics", packet.controller.address("diagnostics").await?);
            let scraper = account(packet, "scraper").await?;
            packet.keep_secret("the scraper's token", scraper.token());

            assert_eq!(get(&url, None).await?.0, 401);
            assert_eq!(get(&url, Some("made-up")).await?.0, 401);
            let scrape = async || get(&url, Some(scraper.token())).await;
            // The API server may need a moment to recognise the new account.
            assert_eq!(eventually("the token is known", scrape, |reply| reply.0 != 401).await?.0, 403);

            grant(packet, "scraper", json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]})).await?;
            let (_, metrics) =
                eventually("the scraper is authorised", scrape, |reply| reply.0 == 200).await?;
            assert!(metrics.contains("controller_runtime_reconcile_total"), "{metrics}");
            Ok(())
        })
        .await
}

/// The expected line prefix for each metric series that controller-runtime exports.
fn expected_series(packet: &Packet) -> Vec<String> {
    let host = packet.installation.plane.url().replace("https://", "");
    let mut series = vec![
        format!(r#"rest_client_requests_total{{code="200",host="{host}",method="PATCH"}} "#),
        format!(r#"leader_election_master_status{{name="{}"}} 1"#, packet.namespace),
    ];
    if cfg!(target_os = "linux") {
        series.extend(["process_cpu_seconds_total ", "process_resident_memory_bytes "].map(String::from));
    }
    for (kind, workers) in [("packetcluster", 3), ("packetmachine", 10)] {
        let controller = format!(r#"controller="{kind}""#);
        series.push(format!("controller_runtime_max_concurrent_reconciles{{{controller}}} {workers}"));
        for result in ["success", "error", "requeue", "requeue_after"] {
            series.push(format!(r#"controller_runtime_reconcile_total{{{controller},result="{result}"}} "#));
        }
        for bound in ["0.005", "60.0"] {
            series.push(format!(
                r#"controller_runtime_reconcile_time_seconds_bucket{{le="{bound}",{controller}}} "#
            ));
        }
        for name in [
            "reconcile_errors_total",
            "terminal_reconcile_errors_total",
            "reconcile_panics_total",
            "active_workers",
        ] {
            series.push(format!("controller_runtime_{name}{{{controller}}} "));
        }
        for name in [
            "depth",
            "unfinished_work_seconds",
            "longest_running_processor_seconds",
            "adds_total",
            "retries_total",
            "queue_duration_seconds_count",
            "work_duration_seconds_count",
        ] {
            series.push(format!(r#"workqueue_{name}{{{controller},name="{kind}"}} "#));
        }
    }
    series
}

#[tokio::test]
async fn insecure_diagnostics_serve_the_controller_runtime_series_without_authentication() -> Result<()> {
    Scenario::default()
        .flag("--leader-elect", "true")
        .flag("--leader-elect-lease-duration", "10m")
        .flag("--leader-elect-renew-deadline", "5m")
        .flag("--packetcluster-concurrency", "3")
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            packet.machine(&cluster, "worker").create().await?.until_provisioned().await?;
            let url = format!("http://{}/metrics", packet.controller.address("diagnostics").await?);

            let (status, metrics) = get(&url, None).await?;

            let mut missing = expected_series(packet);
            missing.push(
                r#"keelson_changes_total{controller="packetmachine",result="success",action="create",resource="device"} 1"#.into(),
            );
            missing.retain(|series| !metrics.lines().any(|line| line.starts_with(series)));
            assert!(status == 200 && missing.is_empty(), "{missing:#?} are not in\n{metrics}");
            Ok(())
        })
        .await
}

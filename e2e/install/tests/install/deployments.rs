//! Every manifest is applied, and its binary started as its Deployment says.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_e2e_hive as hive;
use keelson_e2e_metal as gardener;
use keelson_harness::manifests::{self, open_crd};
use keelson_harness::{ControlPlane, Controller, Kind, Object, capi, cert_manager, eventually, leash, pod};
use serde_json::{Value, json};

use crate::{components, release};

/// Nothing listens here.
const CLOSED: &str = "http://127.0.0.1:1";

/// The controller of a Deployment, with every cloud's endpoint on loopback.
pub async fn pod_of(plane: &ControlPlane, deployment: &Object) -> Result<Controller> {
    cert_manager::issue(&plane.api()?).await?;
    let controller = pod::of(plane, deployment).await?;
    controller.set_env("METAL_API_URL", CLOSED).set_env("AWS_ENDPOINT_URL", CLOSED);
    if deployment.name().starts_with("capv") {
        controller.set_flag("--credentials-file", &pod::mounted(&controller, "/etc/capv/credentials.yaml"));
        controller.set_flag(
            "--webhook-cert-dir",
            &pod::mounted(&controller, "/tmp/k8s-webhook-server/serving-certs"),
        );
        controller.set_flag("--webhook-host", "127.0.0.1").set_flag("--webhook-port", "0");
    }
    Ok(controller)
}

/// Returns the controller's metrics, once it has become ready and the leader, and has stopped in order.
async fn install_and_run(plane: &ControlPlane, objects: Vec<Value>) -> Result<String> {
    let (crds, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition");
    plane.establish(&crds).await?;
    plane.apply(&others).await?;
    let deployment =
        Object(others.into_iter().find(|object| object["kind"] == "Deployment").context("no Deployment")?);
    ensure_hardened(&deployment)?;
    let controller = pod_of(plane, &deployment).await?;

    controller.start().await?;

    // Prometheus would come with a token of its own.
    let (address, scraper) =
        (controller.address("diagnostics").await?, plane.identity("default", "scraper").await?);
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let scrape = async || {
        Ok(client
            .get(format!("https://{address}/metrics"))
            .bearer_auth(scraper.token())
            .send()
            .await?
            .text()
            .await?)
    };
    let leads = |metrics: &String| {
        metrics.lines().any(|line| line.starts_with("leader_election_master_status") && line.ends_with(" 1"))
    };
    let metrics = eventually("it leads", scrape, leads).await?;
    controller.terminate()?;
    ensure!(controller.exit_code().await? == 0, "{}", controller.logs()?);
    let forbidden = controller.api_calls()?.into_iter().find(|call| call.code == 403);
    ensure!(
        forbidden.is_none() && !controller.logs()?.contains("no effect"),
        "{forbidden:?}\n{}",
        controller.logs()?
    );
    // The next manifest may have the same Deployment with another selector.
    plane.api()?.within(deployment.text("/metadata/namespace")).handle(&deployment).delete().await?;
    Ok(metrics)
}

/// Beyond the restricted Pod Security level, which applying it has checked.
fn ensure_hardened(deployment: &Object) -> Result<()> {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let found = json!([
        container["securityContext"]["readOnlyRootFilesystem"],
        container["livenessProbe"]["httpGet"]["path"],
        container["readinessProbe"]["httpGet"]["path"],
        container["resources"]["requests"]["memory"].is_string(),
        deployment["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/part-of"],
    ]);
    ensure!(found == json!([true, "/healthz", "/readyz", true, "keelson"]), "{found}");
    Ok(())
}

async fn seed() -> Result<ControlPlane> {
    let mut crds = capi::crds()?;
    crds.extend(cert_manager::crds());
    crds.extend([hive::MACHINE_POOL, hive::CLUSTER_DEPLOYMENT, gardener::INFRASTRUCTURE].map(open_crd));
    crds.extend(
        ["ServiceMonitor", "PrometheusRule"]
            .map(|kind| open_crd(Kind::new("monitoring.coreos.com/v1", kind))),
    );
    for kind in [
        gardener::CLUSTER,
        Kind::new("core.gardener.cloud/v1", "ControllerDeployment"),
        Kind::new("core.gardener.cloud/v1beta1", "ControllerRegistration"),
    ] {
        crds.push(open_crd(kind));
        crds.last_mut().context("no CRD")?["spec"]["scope"] = json!("Cluster");
    }
    let plane = ControlPlane::start().await?;
    plane.establish(&crds).await?;
    for command in [
        "create serviceaccount scraper",
        "create clusterrole scraper --verb=get --non-resource-url=/metrics",
        "create clusterrolebinding scraper --clusterrole=scraper --serviceaccount=default:scraper",
    ] {
        plane.kubectl(&command.split(' ').collect::<Vec<_>>()).await?.success()?;
    }
    Ok(plane)
}

/// What the comment of a base tells its user to create.
fn beside(provider: &str) -> Option<Value> {
    let (kind, namespace, name, field, data) = match provider {
        "capp-packet" => {
            let name = "cluster-api-provider-packet-manager-api-credentials";
            (
                "Secret",
                "cluster-api-provider-packet-system",
                name,
                "stringData",
                json!({"PACKET_API_KEY": "key"}),
            )
        }
        "metal-firewall" => {
            ("ConfigMap", "extension-metal-firewall", "metal-firewall", "data", json!({"mode": "managed"}))
        }
        _ => return None,
    };
    Some(
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, field: data}),
    )
}

#[tokio::test]
async fn each_released_manifest_runs_its_provider() -> Result<()> {
    let plane = seed().await?;
    for label in components::LABELS {
        let metrics = install_and_run(&plane, components::of(label)?).await.context(label)?;

        let runs = |kind: &str| metrics.contains(&format!("controller=\"{kind}\""));
        assert_eq!(
            (runs("critconfig"), runs("critcontrolplane")),
            (label == "bootstrap-crit", label == "control-plane-crit")
        );
    }
    for provider in ["hive-machineset", "metal-firewall"] {
        let mut objects = manifests::read(&release::version_of(provider)?.join(format!("{provider}.yaml")))?;
        objects.extend(beside(provider));
        install_and_run(&plane, objects).await.context(provider)?;
    }

    let registration =
        manifests::read(&release::version_of("metal-firewall")?.join("controller-registration.yaml"))?;
    plane.apply(&registration).await?;
    let namespace = "extension-metal-firewall-x7k2p";
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
    ];
    objects.extend(render_chart(&registration[0]["helm"], namespace)?);
    install_and_run(&plane, objects).await.context("the chart")?;
    plane.api()?.within(namespace).object(Kind::LEASE, "gardener-extension-heartbeat").get().await.map(drop)
}

/// As gardenlet does, for a chart that has no other actions than these two.
fn render_chart(helm: &Value, namespace: &str) -> Result<Vec<Value>> {
    let folder = leash::directory("chart")?;
    fs::write(
        folder.path().join("chart.tgz"),
        BASE64_STANDARD.decode(helm["rawChart"].as_str().unwrap_or_default())?,
    )?;
    ensure!(Command::new("tar").args(["-xzf", "chart.tgz"]).current_dir(&folder).status()?.success());
    let text = fs::read_to_string(folder.path().join("metal-firewall/templates/extension.yaml"))?
        .replace("{{ .Release.Namespace }}", namespace)
        .replace("{{ .Values.mode }}", helm["values"]["mode"].as_str().unwrap_or_default());
    ensure!(!text.contains("{{"), "the chart has an unforeseen action");
    manifests::parse(&text)
}

#[tokio::test]
async fn each_base_runs_its_provider_which_has_every_metric_that_the_alerts_read() -> Result<()> {
    let (plane, deploy) = (seed().await?, keelson_harness::manifests::deploy_directory());
    for provider in ["capp-packet", "capv-vsphere", "crit-controlplane", "hive-machineset", "metal-firewall"]
    {
        // kustomize takes no absolute path.
        let overlay = leash::directory("overlay")?;
        std::os::unix::fs::symlink(&deploy, overlay.path().join("deploy"))?;
        let namespace =
            manifests::read(&deploy.join(provider).join("kustomization.yaml"))?[0]["namespace"].take();
        let kustomization = json!({"namespace": namespace, "resources": [format!("deploy/{provider}")], "components": ["deploy/monitoring"]});
        fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string())?;
        let mut objects = manifests::deployed(&plane, &overlay.path().to_string_lossy()).await?;
        let rules = objects
            .iter()
            .find(|object| object["kind"] == "PrometheusRule")
            .context("no alerts")?
            .to_string();
        objects.extend(beside(provider));

        let metrics = install_and_run(&plane, objects).await.context(provider)?;

        let read: Vec<_> = rules
            .split("{job=")
            .filter_map(|before| before.rsplit(['(', ' ']).next())
            .filter(|name| name.contains('_'))
            .collect();
        assert_eq!(read.len(), 3, "{read:?}");
        assert!(read.iter().all(|name| metrics.contains(&format!("\n{name}{{"))), "{read:?} in {metrics}");
    }
    Ok(())
}

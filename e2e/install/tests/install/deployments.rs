//! Applies every manifest, and starts the binary with the settings of the Deployment in it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_harness::manifests::{self, open_crd};
use keelson_harness::{ControlPlane, Controller, Kind, Object, capi, cert_manager, eventually, leash, pod};
use serde_json::{Value, json};

use crate::setup::Setup;
use crate::{components, release};

/// The controller that a Deployment would run, with its cloud's endpoint on loopback. It is not started yet.
pub async fn pod_of(plane: &ControlPlane, deployment: &Object) -> Result<Controller> {
    cert_manager::issue(&plane.api()?).await?;
    let (controller, setup) = (pod::of(plane, deployment).await?, Setup::for_deployment(deployment)?);
    for (name, value) in &setup.environment {
        controller.set_env(name, value);
    }
    for (flag, value) in setup.flags {
        let value = if value.starts_with('/') { pod::mounted(&controller, &value) } else { value };
        controller.set_flag(&flag, &value);
    }
    Ok(controller)
}

fn deployment_in(objects: &[Value]) -> Result<Object> {
    objects.iter().find(|object| object["kind"] == "Deployment").cloned().map(Object).context("no Deployment")
}

/// Runs the controller until it is the leader, and shuts it down. Returns the metrics that it served.
async fn install_and_run(plane: &ControlPlane, objects: Vec<Value>) -> Result<String> {
    let (crds, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition");
    plane.establish(&crds).await?;
    plane.apply(&others).await?;
    let deployment = deployment_in(&others)?;
    ensure_hardened(&deployment)?;
    ensure_runs_as_any_user(&deployment)?;
    let controller = pod_of(plane, &deployment).await?;

    controller.start().await?;

    // Prometheus would scrape with the token of its own service account.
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
    let metrics = eventually("the controller is the leader", scrape, leads).await?;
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

/// Checks the settings that go beyond the restricted Pod Security level. The API server checks that level.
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

/// OpenShift assigns the user and the groups, and refuses a pod that names others.
fn ensure_runs_as_any_user(deployment: &Object) -> Result<()> {
    const READABLE_BY_OTHERS: u64 = 0o004;
    let mut unvisited = vec![&deployment["spec"]["template"]["spec"]];
    while let Some(value) = unvisited.pop() {
        for (name, field) in value.as_object().into_iter().flatten() {
            let is_fixed_id =
                ["runAsUser", "runAsGroup", "fsGroup", "supplementalGroups"].contains(&name.as_str());
            let is_private_file = ["defaultMode", "mode"].contains(&name.as_str())
                && field.as_u64().is_none_or(|mode| mode & READABLE_BY_OTHERS == 0);
            ensure!(!is_fixed_id && !is_private_file, "the pod sets {name} to {field}");
            unvisited.push(field);
        }
        unvisited.extend(value.as_array().into_iter().flatten());
    }
    // The kubelet can verify `runAsNonRoot` only if the image's user is a number.
    let recipe = fs::read_to_string(manifests::deploy_directory().with_file_name("Containerfile"))?;
    let user = recipe.lines().filter_map(|line| line.strip_prefix("USER ")?.split(':').next()).next_back();
    ensure!(
        user.and_then(|user| user.parse::<u32>().ok()).is_some_and(|id| id > 0),
        "the image's user is {user:?}"
    );
    Ok(())
}

/// A control plane that serves every foreign kind that a provider needs.
async fn start_control_plane() -> Result<ControlPlane> {
    let mut crds = capi::crds()?;
    crds.extend(cert_manager::crds());
    crds.extend(
        ["ServiceMonitor", "PrometheusRule"]
            .map(|kind| open_crd(Kind::new("monitoring.coreos.com/v1", kind))),
    );
    for foreign in Setup::all()?.iter().flat_map(|setup| &setup.foreign_kinds) {
        let mut crd = open_crd(Kind::new(&foreign.api_version, &foreign.kind));
        crd["spec"]["scope"] = json!(foreign.scope);
        crds.push(crd);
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

#[tokio::test]
async fn each_released_manifest_runs_its_provider() -> Result<()> {
    let plane = start_control_plane().await?;
    for label in &release::labels()? {
        let objects = components::of(label)?;
        let setup = Setup::for_deployment(&deployment_in(&objects)?)?;

        let metrics = install_and_run(&plane, objects).await.context(label.clone())?;

        for (controller, expected_label) in &setup.controller_labels {
            let is_running = metrics.contains(&format!("controller=\"{controller}\""));
            assert_eq!(is_running, expected_label == label, "{controller} in {label}");
        }
    }
    for provider in &release::providers()? {
        // A provider that clusterctl installs has folders that are named after its labels instead.
        if release::folder()?.join(provider).exists() {
            let mut objects =
                manifests::read(&release::version_of(provider)?.join(format!("{provider}.yaml")))?;
            objects.extend(Setup::of(provider)?.objects);
            install_and_run(&plane, objects).await.context(provider.clone())?;
        }
    }
    for provider in &release::gardener_extensions()? {
        run_as_gardener_extension(&plane, provider)
            .await
            .with_context(|| format!("the chart of {provider}"))?;
    }
    Ok(())
}

async fn run_as_gardener_extension(plane: &ControlPlane, provider: &str) -> Result<()> {
    let registration = manifests::read(&release::version_of(provider)?.join("controller-registration.yaml"))?;
    plane.apply(&registration).await?;
    let namespace = format!("extension-{provider}-x7k2p");
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
    ];
    objects.extend(render_chart(&registration[0]["helm"], provider, &namespace)?);
    install_and_run(plane, objects).await?;
    plane.api()?.within(&namespace).object(Kind::LEASE, "gardener-extension-heartbeat").get().await.map(drop)
}

/// Renders the chart as gardenlet would. It may use only the namespace and top-level values.
fn render_chart(helm: &Value, provider: &str, namespace: &str) -> Result<Vec<Value>> {
    let folder = leash::directory("chart")?;
    fs::write(
        folder.path().join("chart.tgz"),
        BASE64_STANDARD.decode(helm["rawChart"].as_str().unwrap_or_default())?,
    )?;
    ensure!(Command::new("tar").args(["-xzf", "chart.tgz"]).current_dir(&folder).status()?.success());
    let template = fs::read_to_string(folder.path().join(provider).join("templates/extension.yaml"))?;
    let mut text = template.replace("{{ .Release.Namespace }}", namespace);
    for (name, value) in helm["values"].as_object().into_iter().flatten() {
        text = text.replace(&format!("{{{{ .Values.{name} }}}}"), value.as_str().unwrap_or_default());
    }
    ensure!(!text.contains("{{"), "the chart has a template action that this test cannot render");
    manifests::parse(&text)
}

#[tokio::test]
async fn each_base_runs_its_provider_which_has_every_metric_that_the_alerts_read() -> Result<()> {
    let (plane, deploy) = (start_control_plane().await?, keelson_harness::manifests::deploy_directory());
    for provider in &release::providers()? {
        // kustomize refuses absolute paths.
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
        objects.extend(Setup::of(provider)?.objects);

        let metrics = install_and_run(&plane, objects).await.context(provider.clone())?;

        let read: Vec<_> = rules
            .split("{job=")
            .filter_map(|before| before.rsplit(['(', ' ']).next())
            .filter(|name| name.contains('_'))
            // It has a series only while a template fails.
            .filter(|name| *name != "keelson_preflight_failing")
            .collect();
        assert_eq!(read.len(), 3, "{read:?}");
        assert!(read.iter().all(|name| metrics.contains(&format!("\n{name}{{"))), "{read:?} in {metrics}");
    }
    Ok(())
}

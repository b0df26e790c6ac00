//! The patches that `doctor` prints keep a Go controller's flags when Keelson replaces its Deployment.

use std::fs;

use anyhow::{Context, Result};
use keelson_harness::inspection::Diagnosis;
use keelson_harness::{Fixture, Kind, Object, Scenario, Scene, leash, manifests, merge};
use serde_json::{Value, json};

const DEFAULT_FLAGS: [&str; 3] = ["--leader-elect", "--diagnostics-address=:8443", "--v=4"];
const SHARD_FLAGS: [&str; 4] =
    ["--namespace", "blue", "--watch-filter=blue", "--feature-gates=NodeAntiAffinity=true"];
const CARRIED_OVER: [&str; 3] =
    ["--namespace=blue", "--watch-filter=blue", "--feature-gates=NodeAntiAffinity=true"];

/// Runs `doctor --fix`. Returns the remedy of its finding about flags, if there is one.
async fn remedy(scene: &Scene) -> Result<Option<String>> {
    let (admin, folder) = (scene.controller.replica(), leash::directory("backup")?);
    admin.set_env("KUBECONFIG", &scene.installation.plane.kubeconfig().to_string_lossy());
    let backup = folder.path().join("saved");
    let output = admin.run(&["doctor", "--fix", "-o", "json", "--backup", &backup.to_string_lossy()]).await?;
    let diagnosis = Diagnosis::of(&output)?;
    let finding = diagnosis.0.items("/findings").find(|finding| finding["check"] == "flags");
    Ok(finding.and_then(|finding| finding["remedy"].as_str()).map(String::from))
}

fn deployment_in(objects: Vec<Value>) -> Result<Value> {
    objects.into_iter().find(|object| object["kind"] == "Deployment").context("no Deployment")
}

/// Applies the Deployment as the takeover page says.
async fn install(scene: &Scene, deployment: &Value) -> Result<()> {
    let folder = leash::directory("manifests")?;
    let file = folder.path().join("deployment.json");
    fs::write(&file, deployment.to_string())?;
    let arguments = ["apply", "--server-side", "--force-conflicts", "--filename", &file.to_string_lossy()];
    scene.installation.plane.kubectl(&arguments).await?.success().map(drop)
}

async fn take_over(scene: &Scene, provider: &str) -> Result<()> {
    let plane = &scene.installation.plane;
    let ours = deployment_in(manifests::deployed(plane, provider).await?)?;
    let api = plane.api()?.within(&scene.installation.namespace);
    let installed = api.object(Kind::DEPLOYMENT, Object(ours.clone()).name());
    let arguments = async || {
        anyhow::Ok(installed.get().await?["spec"]["template"]["spec"]["containers"][0]["args"].clone())
    };
    let install_go_deployment = async |arguments: &[&str]| {
        let manager = json!({"name": "manager", "image": "registry.example/go", "args": arguments});
        let template = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": null}}, "spec": {"containers": [manager]}});
        let mut go = ours.clone();
        merge(&mut go, json!({"spec": {"replicas": 0, "template": template}}));
        installed.delete().await?;
        installed.until_gone().await?;
        api.create(go).await
    };
    let mut expected = ours["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    expected.as_array_mut().context("no arguments")?.extend(CARRIED_OVER.map(Value::from));

    install_go_deployment(&DEFAULT_FLAGS).await?;
    assert_eq!(remedy(scene).await?, None);

    // With the overlay, Keelson has the flags from its first start.
    install_go_deployment(&[&DEFAULT_FLAGS[..], &SHARD_FLAGS].concat()).await?;
    let advice = remedy(scene).await?.context("doctor has no finding about the flags")?;
    let entry = manifests::parse(&advice[advice.find('{').context("no patch")?..])?;
    let overlay = leash::directory("overlay")?;
    // kustomize refuses absolute paths.
    std::os::unix::fs::symlink(
        keelson_harness::manifests::deploy_directory(),
        overlay.path().join("deploy"),
    )?;
    let kustomization = json!({"resources": [format!("deploy/{provider}")], "patches": entry});
    fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string())?;
    install(scene, &deployment_in(manifests::deployed(plane, &overlay.path().to_string_lossy()).await?)?)
        .await?;
    assert_eq!((arguments().await?, remedy(scene).await?), (expected.clone(), None));

    // Without the overlay the flags are dropped, but `doctor` prints a command that restores them.
    install(scene, &ours).await?;
    let advice = remedy(scene).await?.context("doctor does not report the dropped flags")?;
    let (_, command) = advice.split_once("run: kubectl ").context("no command")?;
    plane
        .kubectl(&command.split(' ').map(|word| word.trim_matches('\'')).collect::<Vec<_>>())
        .await?
        .success()?;
    assert_eq!((arguments().await?, remedy(scene).await?), (expected, None));
    Ok(())
}

pub async fn ensure_flags_are_kept<F: Fixture>(scenario: Scenario<F>, provider: &str) -> Result<()> {
    scenario.private(|_| {}).stopped().run(async |fixture| take_over(fixture, provider).await).await
}

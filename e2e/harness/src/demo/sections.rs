//! The sections that every demo has.

use std::path::Path;

use anyhow::{Result, ensure};

use super::screen::{Screen, Tone};
use crate::{Fixture, Scene, programs};

/// The name of the Cluster, and of its namespace.
pub const CLUSTER: &str = "demo";

/// Starts Kubernetes and the simulator. `prepare` finishes the set-up, and returns the simulator's name and
/// address.
pub async fn start<F: Fixture>(
    screen: &Screen,
    binary: &str,
    settings: F::Settings,
    prepare: impl FnOnce(&F) -> Result<(&'static str, String)>,
) -> Result<F> {
    screen.section(&format!("Start Kubernetes and the simulator, and install deploy/{binary}")).await?;
    let mut fixture = F::new(F::provider().private(|_| {}).await?, Some(CLUSTER), settings).await?;
    fixture.start_fake_core();
    fixture.controller.unset_flag("--v");
    for (name, address) in [("Kubernetes", fixture.installation.plane.url()), prepare(&fixture)?] {
        screen.note(Tone::Plain, &format!("{name:<15}{address}"))?;
    }
    Ok(fixture)
}

/// Shows the output of `plan`, and checks that running it did not increase `changes`.
pub async fn plan(
    screen: &Screen,
    scene: &Scene,
    expected_code: i32,
    changes: impl Fn() -> usize,
) -> Result<()> {
    screen.note(Tone::Faint, &format!("$ {} plan", scene.installation.provider))?;
    let before = changes();
    let plan = scene.controller.run(&["plan"]).await?;
    ensure!(plan.code == expected_code, "plan should have exited with {expected_code}: {plan:?}");
    ensure!(changes() == before, "plan changed something");
    screen.note(Tone::Plain, &plan.stdout)
}

/// Prints how to reach the cluster, and never returns.
///
/// `example_command` is a kubectl command that gives the controller something to do. `environment` has the
/// `NAME=value` pairs that the binary needs in addition to a kubeconfig.
pub async fn keep_running(
    screen: &Screen,
    scene: &Scene,
    kinds: &str,
    example_command: &str,
    environment: Vec<String>,
) -> Result<()> {
    screen.section("Look around from another terminal; Ctrl-C here ends it all").await?;
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let kubectl = format!("{} --namespace {CLUSTER}", quoted(&programs::tool("kubectl")?));
    let kubeconfig = format!("KUBECONFIG={}", quoted(&scene.installation.plane.kubeconfig()));
    let exports = [kubeconfig].into_iter().chain(environment).map(|pair| format!("export {pair}"));
    let commands = [
        format!("{kubectl} get {kinds}"),
        format!("{kubectl} events"),
        format!("{kubectl} {example_command}"),
        format!("{} plan", quoted(&programs::built(scene.installation.provider)?)),
    ];
    screen.note(Tone::Plain, &exports.chain(commands).collect::<Vec<_>>().join("\n"))?;
    std::future::pending().await
}

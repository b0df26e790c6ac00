//! The section that previews an edit: the workers get another template, first with a mistake in it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::screen::{Screen, Tone};
use super::sections::CLUSTER;
use crate::capi::deployment;
use crate::inspection::as_admin;
use crate::{Scene, leash};

const FILE: &str = "workers.yaml";

/// The manifests of a provider's machine templates.
pub struct TemplateEdit {
    /// The template that the workers have.
    pub current: Value,
    /// The new template, with a mistyped name in its spec.
    pub mistyped: Value,
    /// The new template as it was meant.
    pub corrected: Value,
}

/// `changes` counts the mutating calls that the simulator has received.
pub(super) async fn show(
    screen: &Screen,
    scene: &Scene,
    TemplateEdit { current, mistyped, corrected }: TemplateEdit,
    workers: usize,
    changes: impl Fn() -> usize,
) -> Result<()> {
    screen.section("Preview an edit that gives the workers another template").await?;
    let group = |template: &Value| deployment::manifest(CLUSTER, "workers", workers, template);
    scene.api.create(current.clone()).await?;
    let stored = scene.api.create(group(&current)).await?;
    let (before, folder) = ((stored.get().await?, changes()), leash::directory("edit")?);
    let file = folder.path().join(FILE).to_string_lossy().into_owned();
    let replacement = format!("{workers} machines will be replaced");
    for (remark, template, code, expected) in [
        ("The new template has a typo.", mistyped, 2, "did you mean"),
        ("\nNow it is corrected.", corrected, 1, replacement.as_str()),
    ] {
        fs::write(&file, format!("{template}\n---\n{}\n", group(&template)))?;
        screen.note(Tone::Plain, remark)?;
        screen.note(Tone::Faint, &format!("$ {} plan -f {FILE}", scene.installation.provider))?;
        let plan = as_admin(scene, &["plan", "-f", &file]).await?;
        let is_shown = [expected, "[destructive]"].iter().all(|part| plan.stdout.contains(part));
        ensure!(
            plan.code == code && is_shown,
            "plan should have said {expected:?}, with code {code}: {plan:?}"
        );
        screen.note(Tone::Plain, &plan.stdout.replace(&file, FILE))?;
        screen.note(Tone::Faint, &format!("Exit code {code}"))?;
        screen.linger().await;
    }
    ensure!((stored.get().await?, changes()) == before, "the preview changed something");
    Ok(())
}

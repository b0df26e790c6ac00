//! Runs `plan -f` on manifests.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;

use super::inspection::{as_admin, as_reader};
use super::{Object, Output, Scene, leash};

/// What `plan -o json` printed, and its exit code.
#[derive(Debug)]
pub struct Preview {
    /// The exit code.
    pub code: i32,
    /// The whole output.
    pub plan: Object,
}

/// Runs `plan -f` on the manifests as the administrator, so that the API server makes its dry runs. Without
/// manifests it runs a plain `plan`. `flags` are further arguments, such as `--delete`.
pub async fn preview(scene: &Scene, manifests: &[Value], flags: &[&str]) -> Result<Preview> {
    with_file(manifests, flags, async |arguments| as_admin(scene, arguments).await).await
}

/// Like [`preview`], with read access alone.
pub async fn preview_as_reader(scene: &Scene, manifests: &[Value], flags: &[&str]) -> Result<Preview> {
    with_file(manifests, flags, async |arguments| as_reader(scene, arguments).await).await
}

async fn with_file(
    manifests: &[Value],
    flags: &[&str],
    run: impl AsyncFnOnce(&[&str]) -> Result<Output>,
) -> Result<Preview> {
    let folder = leash::directory("manifests")?;
    let file = folder.path().join("manifests.yaml");
    fs::write(&file, manifests.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"))?;
    let file = ["-f", &file.to_string_lossy()];
    let file = if manifests.is_empty() { &[][..] } else { &file };
    Preview::of(&run(&[&["plan", "-o", "json"], file, flags].concat()).await?)
}

impl Preview {
    /// Parses the output of `plan -o json`.
    pub fn of(output: &Output) -> Result<Self> {
        Ok(Self { code: output.code, plan: Object(output.json().with_context(|| format!("{output:?}"))?) })
    }

    /// Every change of every object, in order.
    pub fn changes(&self) -> Vec<Object> {
        let changes = |object: &Value| object["changes"].as_array().cloned().unwrap_or_default();
        self.plan.items("/objects").flat_map(changes).map(Object).collect()
    }

    /// Each change as "action resource name". The ID stands in for a missing name, and a destructive change
    /// ends with `!`.
    pub fn summary(&self) -> Vec<String> {
        let line = |change: Object| {
            let subject = change["name"].as_str().unwrap_or(change.text("/id"));
            let words = [change.text("/action"), change.text("/resource"), subject].join(" ");
            format!("{}{}", words.trim_end(), if change["destructive"] == true { "!" } else { "" })
        };
        self.changes().into_iter().map(line).collect()
    }

    /// Each preflight problem, as "name: problem".
    pub fn problems(&self) -> Vec<String> {
        let line = |problem: Object| format!("{}: {}", problem.text("/name"), problem.text("/problem"));
        self.plan.items("/problems").cloned().map(Object).map(line).collect()
    }

    /// What could not be checked.
    pub fn unchecked(&self) -> Vec<&str> {
        self.plan.items("/unchecked").filter_map(Value::as_str).collect()
    }
}

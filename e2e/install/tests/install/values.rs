//! Values for clusterctl's variables.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use keelson_harness::{Output, compatibility, leash, manifests, programs};
use serde_json::Value;

/// Pasted into YAML unprotected, this would be a comment or a mapping.
pub const AWKWARD_PASSWORD: &str = "#0123: it's {no} *alias";

/// A valid Kubernetes name, kind and API group. Pasted into YAML unprotected, it would be a boolean.
pub const AWKWARD_NAME: &str = "no";

#[derive(Clone, Debug)]
pub struct Values(BTreeMap<String, String>);

impl Values {
    /// The variables that `clusterctl generate cluster` sets from its arguments.
    pub fn new() -> Self {
        Self(BTreeMap::new()).with_all(&[
            ("CLUSTER_NAME", "alpha"),
            ("KUBERNETES_VERSION", "v1.34.3"),
            ("CONTROL_PLANE_MACHINE_COUNT", "1"),
            ("WORKER_MACHINE_COUNT", "2"),
        ])
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn with_all(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self, |values, (name, value)| values.with(name, value))
    }

    pub fn pairs(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    /// These values, and [`AWKWARD_NAME`] for every other variable that the file requires.
    pub fn completed_for(&self, file: &Path) -> Result<Self> {
        let mut values = self.clone();
        for (name, is_required) in compatibility::variables(&fs::read_to_string(file)?) {
            if is_required {
                values.0.entry(name).or_insert_with(|| AWKWARD_NAME.to_owned());
            }
        }
        Ok(values)
    }

    /// The text of a file, with its variables replaced by our stand-in for clusterctl.
    pub fn substitute(&self, file: &Path) -> Result<String> {
        compatibility::substitute(&fs::read_to_string(file)?, &self.completed_for(file)?.pairs())
    }

    /// The objects of a file, with its variables replaced by our stand-in for clusterctl.
    pub fn fill(&self, file: &Path) -> Result<Vec<Value>> {
        manifests::parse(&self.substitute(file)?)
    }

    /// Runs the real `clusterctl generate yaml` on a file, with exactly these values.
    pub async fn run_clusterctl(&self, file: &Path) -> Result<Output> {
        let home = leash::directory("clusterctl")?;
        let mut command = self.clusterctl()?;
        command.args(["generate", "yaml", "--from"]).arg(file).env("HOME", home.path());
        Output::of(command).await
    }

    /// The real clusterctl, with these values in its environment, and set up to need no network.
    pub fn clusterctl(&self) -> Result<std::process::Command> {
        let mut command = leash::command(&programs::named_by("KEELSON_CLUSTERCTL")?)?;
        command.envs(&self.0).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").env("GOPROXY", "off");
        Ok(command)
    }
}

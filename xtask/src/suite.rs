//! Finds the test suites, and through them the providers. Each folder of `e2e/` is one suite.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use crate::{files, manifest};

/// The `[package.metadata.keelson]` table of a package in `e2e/`.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Suite {
    /// The package's folder, which is also the name of its test binary.
    #[serde(skip)]
    pub folder: String,
    /// The provider under test: the name of its binary, and of its folders in `crates/` and `deploy/`.
    provider: Option<String>,
    /// Other providers whose binaries the suite runs.
    also_runs: Vec<String>,
    runs_every_provider: bool,
    /// The programs that everything in the package needs, beside the control plane.
    pub tools: Vec<String>,
    /// The programs that only its tests need.
    pub test_tools: Vec<String>,
    /// Whether its benchmark can also measure the Go controller.
    pub benchmark_peer: bool,
}

/// A provider, with its suite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Provider {
    pub name: &'static str,
    pub suite: &'static Suite,
}

impl Suite {
    pub fn all() -> Result<&'static [Self]> {
        static ALL: LazyLock<Result<Vec<Suite>>> = LazyLock::new(|| {
            let mut folders = files::entries(&crate::cargo::workspace_root().join("e2e"))?;
            folders.retain(|folder| folder.join("Cargo.toml").exists());
            folders.iter().map(|folder| Suite::read(folder)).collect()
        });
        ALL.as_deref().map_err(|error| anyhow!("{error:#}"))
    }

    /// The suite with this folder or this provider.
    pub fn named(name: &str) -> Result<&'static Self> {
        let suites = Self::all()?;
        let found = suites.iter().find(|suite| suite.folder == name || suite.name() == name);
        found.with_context(|| choose_from(suites.iter().map(Self::name)))
    }

    pub fn one_or_all(suite: Option<&'static Self>) -> Result<&'static [Self]> {
        suite.map_or_else(Self::all, |suite| Ok(std::slice::from_ref(suite)))
    }

    pub fn provider(&'static self) -> Option<Provider> {
        self.provider.as_deref().map(|name| Provider { name, suite: self })
    }

    /// The providers whose binaries must be built before the suite can run.
    pub fn providers_run(&self) -> Result<Vec<&str>> {
        if self.runs_every_provider {
            return Ok(Provider::all()?.iter().map(|provider| provider.name).collect());
        }
        Ok(self.provider.iter().chain(&self.also_runs).map(String::as_str).collect())
    }

    fn name(&self) -> &str {
        self.provider.as_deref().unwrap_or(&self.folder)
    }

    fn read(folder: &Path) -> Result<Self> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { folder: name, ..manifest::read(folder)?.metadata.keelson })
    }
}

impl Provider {
    /// All providers, in the order of their names.
    pub fn all() -> Result<Vec<Self>> {
        let mut providers: Vec<_> = Suite::all()?.iter().filter_map(Suite::provider).collect();
        providers.sort_by_key(|provider| provider.name);
        Ok(providers)
    }

    /// The provider with this name, or with this folder in `e2e/`.
    pub fn named(name: &str) -> Result<Self> {
        let providers = Self::all()?;
        let found = providers.iter().find(|provider| provider.name == name || provider.suite.folder == name);
        found.copied().with_context(|| choose_from(providers.iter().map(|provider| provider.name)))
    }

    /// The binary that holds its demo, sweep and benchmark.
    pub fn e2e_binary(self) -> String {
        format!("e2e-{}", self.suite.folder)
    }
}

fn choose_from<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("choose from: {}", names.collect::<Vec<_>>().join(", "))
}

//! Builds the test binaries of a suite, and the programs that they run.

use std::process::Command;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::SHARED_SUITE;
use super::binary::TestBinary;
use crate::suite::Suite;
use crate::{cargo, command, manifest};

/// Cargo's arguments that choose what to build.
pub struct Selection {
    /// The `--exclude` arguments.
    packages: Vec<String>,
    /// The binaries that tests run.
    programs: Vec<String>,
    /// The targets whose tests run.
    tests: Vec<String>,
}

impl Selection {
    /// What one suite needs, or else everything.
    pub fn of(suite: Option<&'static Suite>) -> Result<Self> {
        let everything =
            |packages| Self { packages, programs: vec!["--bins".into()], tests: vec!["--tests".into()] };
        let Some(suite) = suite else { return Ok(everything(Vec::new())) };
        if suite.folder == SHARED_SUITE {
            return Ok(everything(exclusions_of_other_suites()?));
        }
        let programs = suite.providers_run()?.into_iter().chain(["leash", "xtask"]);
        let unit_tests = suite.provider().map(|provider| format!("--bin={}", provider.name));
        Ok(Self {
            packages: Vec::new(),
            programs: programs.map(|name| format!("--bin={name}")).collect(),
            tests: unit_tests.into_iter().chain([format!("--test={}", suite.folder)]).collect(),
        })
    }

    pub fn build(&self) -> Result<Vec<TestBinary>> {
        // `cargo test` builds a binary only for the integration tests of its own package. Naming the tests
        // here too makes cargo choose the same features for both builds.
        command::run(self.cargo("build").args(&self.programs).args(&self.tests))?;
        let mut tests = self.cargo("test");
        tests.args(["--no-run", "--message-format=json-render-diagnostics"]).args(&self.tests);
        let messages = command::read(&mut tests)?;
        messages.lines().filter_map(|message| TestBinary::announced_in(message).transpose()).collect()
    }

    pub fn run_doc_tests(&self, arguments: &[String]) -> Result<()> {
        command::run(self.cargo("test").args(["--doc", "--no-fail-fast", "--"]).args(arguments))
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo::in_workspace(subcommand);
        cargo.args(&self.packages);
        cargo
    }
}

fn exclusions_of_other_suites() -> Result<Vec<String>> {
    let mut packages = Vec::new();
    for suite in Suite::all()?.iter().filter(|suite| suite.folder != SHARED_SUITE) {
        let folder = cargo::workspace_root().join("e2e").join(&suite.folder);
        packages.push(manifest::read::<IgnoredAny>(&folder)?.name);
        packages.extend(suite.provider().map(|provider| provider.name.to_owned()));
    }
    Ok(packages.iter().map(|package| format!("--exclude={package}")).collect())
}

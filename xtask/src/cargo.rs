//! Calls to cargo. They select the whole workspace, so that every task resolves the same features and
//! can reuse the artifacts of the others.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command;

pub fn workspace_root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}

/// Cargo puts the workspace's binaries beside this one.
pub fn binary_directory() -> Result<PathBuf> {
    Ok(env::current_exe().context("locate xtask")?.with_file_name(""))
}

pub fn binary(name: &str) -> Result<PathBuf> {
    Ok(binary_directory()?.join(name))
}

pub fn target_dir() -> Result<PathBuf> {
    Ok(binary_directory()?.parent().context("xtask is not in a target directory")?.to_owned())
}

pub fn build_binaries(names: &[&str]) -> Result<()> {
    command::run(&mut building(names))
}

/// The simulators share the machine with the controller that is measured, so they are optimised here.
pub fn build_benchmark(e2e_binary: &str) -> Result<()> {
    let optimised = format!("profile.dev.package.keelson-{e2e_binary}.opt-level=1");
    command::run(building(&[e2e_binary, "leash"]).args(["--config", &optimised]))
}

fn building(names: &[&str]) -> Command {
    // Dev-dependencies turn on features of tokio and core. Naming any test target turns them on here too, so
    // the demo and the tests share their build. Otherwise the AWS SDK would be compiled twice.
    let binaries = names.iter().flat_map(|name| ["--bin", name]);
    let mut build = in_workspace("build");
    build.args(binaries).arg("--test=harness");
    build
}

pub fn in_workspace(subcommand: &str) -> Command {
    selecting(subcommand, &["--workspace"])
}

pub fn selecting(subcommand: &str, packages: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace_root()).args([subcommand, "--locked"]).args(packages);
    // `cargo run` sets these variables to xtask's own values. Build scripts that watch them would run again
    // after every switch between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

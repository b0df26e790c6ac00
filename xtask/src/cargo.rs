//! Calls to cargo. They select the whole workspace, so that features resolve alike and one task's
//! artifacts serve the next.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command;

pub fn workspace_root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}

/// Cargo puts the workspace's binaries beside this one.
pub fn binary(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe().context("locate xtask")?.with_file_name(name))
}

pub fn target_dir() -> Result<PathBuf> {
    let xtask = binary("xtask")?;
    Ok(xtask.ancestors().nth(2).context("xtask is not in a target directory")?.to_owned())
}

pub fn build_binaries(names: &[&str]) -> Result<()> {
    command::run(cargo("build").args(names.iter().flat_map(|name| ["--bin", name])))
}

/// `cargo test` builds only the binaries of packages that have integration tests, and scenarios need the
/// providers'. With `--tests`, dev-dependencies take part in feature resolution, as they do there.
pub fn build_for_tests() -> Result<()> {
    command::run(cargo("build").args(["--bins", "--tests"]))
}

/// A provider's version, as its manifest has it.
pub fn version_of(provider: &str) -> Result<String> {
    let manifest =
        std::fs::read_to_string(workspace_root().join("crates").join(provider).join("Cargo.toml"))?;
    let version = manifest.lines().find_map(|line| line.strip_prefix("version = "));
    Ok(format!("v{}", version.with_context(|| format!("{provider} has no version"))?.trim_matches('"')))
}

pub fn test(arguments: &[String]) -> Result<()> {
    command::run(cargo("test").args(["--no-fail-fast", "--"]).args(arguments))
}

/// With a second crypto provider in the graph, rustls cannot choose one and panics at first use.
pub fn forbid_ring() -> Result<()> {
    let packages = command::read(cargo("tree").args(["--prefix", "none", "--format", "{p}"]))?;
    ensure!(
        !packages.lines().any(|package| package.starts_with("ring v")),
        "`ring` is in the build graph; `cargo tree --workspace --invert ring` shows what brings it"
    );
    Ok(())
}

fn cargo(subcommand: &str) -> Command {
    selecting(subcommand, &["--workspace"])
}

pub fn selecting(subcommand: &str, packages: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace_root()).args([subcommand, "--locked"]).args(packages);
    // `cargo run` describes xtask in these. Build scripts that watch them would run again whenever
    // one switches between xtask and plain cargo.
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

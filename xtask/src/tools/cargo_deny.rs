//! Runs cargo-deny, which checks the dependencies against the rules in `deny.toml`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Draft;
use super::{Sources, conda, find};
use crate::{cargo, command};

const PROGRAM: &str = "cargo-deny";
const VERSION: &str = "0.19.0";

/// Leaves out the check for advisories, which needs a database from the internet.
pub fn lint(sources: &Sources) -> Result<()> {
    let mut deny = Command::new(get(sources)?);
    command::run(deny.current_dir(cargo::workspace_root()).args(["--locked", "check", "bans", "licenses"]))
}

fn get(sources: &Sources) -> Result<PathBuf> {
    let (entry, package) = (format!("{PROGRAM}-{VERSION}"), format!("{PROGRAM}=={VERSION}"));
    let present = find(&sources.path, PROGRAM).or_else(|| sources.cache.find(&entry, PROGRAM));
    let compile = |draft: &Draft| {
        let arguments = ["install", "--locked", "--debug", PROGRAM, "--version", VERSION, "--root"];
        command::run(draft.command("cargo")?.args(arguments).arg(draft.directory))
    };
    (present.map_or_else(|| conda::create(&entry, &package, PROGRAM, &sources.path, &sources.cache), Ok))
        .or_else(|_| sources.cache.install(&entry, PROGRAM, compile))
        .context("cargo-deny could not be installed from conda-forge or compiled; put it on PATH")
}

//! Runs shellcheck on the scripts of the cluster templates and of CI.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Draft;
use super::{Sources, apt, conda, find};
use crate::{cargo, command, files};

const PROGRAM: &str = "shellcheck";

pub fn lint(sources: &Sources) -> Result<()> {
    let root = cargo::workspace_root();
    let mut scripts = files::below(&root.join("deploy"))?;
    scripts.retain(|file| file.extension().is_some_and(|extension| extension == "sh"));
    command::run(Command::new(get(sources)?).arg(root.join(".ci/run")).args(scripts))
}

fn get(sources: &Sources) -> Result<PathBuf> {
    let (debian, conda) = ("debian-shellcheck", "conda-shellcheck");
    let present = find(&sources.path, PROGRAM).or_else(|| sources.cache.find(conda, PROGRAM));
    let unpack =
        |draft: &Draft| apt::unpack_program(PROGRAM, (PROGRAM, "usr/bin/shellcheck"), &sources.path, draft);
    (present.map_or_else(|| sources.cache.install(debian, PROGRAM, unpack), Ok))
        .or_else(|_| conda::create(conda, PROGRAM, PROGRAM, &sources.path, &sources.cache))
        .context("shellcheck could not be installed from Debian or conda-forge; put it on PATH")
}

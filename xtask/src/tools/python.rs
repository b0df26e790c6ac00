//! Installs Python programs into virtual environments in the cache, and lints the workspace's Python.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use super::cache::Draft;
use super::{Sources, conda, find, vendor_sdk};
use crate::{cargo, command, files};

const LINTERS: [&str; 2] = ["ruff==0.17.5", "mypy==2.4.1"];

/// Installs `packages` from PyPI, and returns the path of `program`. `finish` may add files to the environment.
pub fn install(
    sources: &Sources,
    program: &str,
    packages: &[&str],
    finish: impl Fn(&Path) -> Result<()>,
) -> Result<PathBuf> {
    // The name holds the versions, so a new version gets a new environment.
    let entry = packages
        .join("-")
        .replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-")
        .replace("--", "-");
    if let Some(path) = sources.cache.find(&entry, program) {
        return Ok(path);
    }
    let install_with = |python: PathBuf| {
        sources.cache.install(&entry, program, |draft| {
            fill(draft, &python, packages).and_then(|()| finish(draft.directory))
        })
    };
    let with_system =
        match find(&sources.path, "python3").context("python3 is not on PATH").and_then(install_with) {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
    // The system's Python may be too old, and Debian's comes without `venv`.
    let other = conda::create("conda-python-3.12", "python=3.12", "python3", &sources.path, &sources.cache);
    other.and_then(install_with).map_err(|with_conda| {
        anyhow!(
            "{program} is not on PATH, and could not be installed\n  \
             with the system's Python: {with_system:#}\n  \
             with conda-forge's: {with_conda:#}\n\
             Install Python's venv module (python3-venv on Debian), and try again."
        )
    })
}

fn fill(draft: &Draft, python: &Path, packages: &[&str]) -> Result<()> {
    eprintln!("Installing {} into {}", packages.join(", "), draft.directory.display());
    command::run(draft.command(python)?.args(["-m", "venv"]).arg(draft.directory))?;
    let mut pip = draft.command(draft.directory.join("bin/python"))?;
    command::run(pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]).args(packages))
}

/// Runs ruff and mypy on every Python file of the tests.
pub fn lint(sources: &Sources) -> Result<()> {
    let mut scripts = files::below(&cargo::workspace_root().join("e2e"))?;
    scripts.retain(|file| file.extension().is_some_and(|extension| extension == "py"));
    // mypy needs the SDKs that the scripts import.
    let imported = vendor_sdk::ALL.iter().flat_map(|sdk| sdk.packages);
    let packages: Vec<&str> = LINTERS.iter().chain(imported).copied().collect();
    let ruff = install(sources, "ruff", &packages, |_| Ok(()))?;
    command::run(Command::new(&ruff).args(["check", "--quiet", "--no-cache"]).args(&scripts))?;
    command::run(Command::new(&ruff).args(["format", "--diff", "--quiet", "--no-cache"]).args(&scripts))?;
    let mut mypy = Command::new(ruff.with_file_name("mypy"));
    mypy.arg("--config-file").arg(cargo::workspace_root().join("mypy.ini"));
    mypy.args(["--no-error-summary", "--cache-dir"]).arg(cargo::target_dir()?.join("mypy"));
    command::run(mypy.args(&scripts))
}

//! moto, which answers as EC2 and STS. It gets a Python virtual environment of its own in the cache.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::cache::Draft;
use super::{Sources, conda, find};
use crate::command;

pub const PROGRAM: &str = "moto_server";

const VERSION: &str = "5.2.7";
/// All that the server needs for these two services. The `server` extra would add every other service's.
const WEB_SERVER: [&str; 2] = ["flask", "flask-cors"];

pub fn get(sources: &Sources) -> Result<PathBuf> {
    let entry = format!("moto-{VERSION}");
    let present = find(sources.assets.iter().chain(&sources.path), PROGRAM)
        .or_else(|| sources.cache.find(&entry, PROGRAM));
    if let Some(path) = present {
        return Ok(path);
    }
    let install = |python: PathBuf| sources.cache.install(&entry, PROGRAM, |draft| fill(draft, python));
    let own = find(&sources.path, "python3").context("python3 is not on PATH");
    let with_own = match own.and_then(install) {
        Ok(path) => return Ok(path),
        Err(error) => error,
    };
    // The system's Python may be too old for moto, and Debian's comes without `venv`.
    let other = conda::create("conda-python-3.12", "python=3.12", "python3", &sources.path, &sources.cache);
    other.and_then(install).map_err(|with_conda| {
        anyhow!(
            "{PROGRAM} is not on PATH, and could not be installed\n  \
             with the system's Python: {with_own:#}\n  \
             with conda-forge's: {with_conda:#}\n\
             Install Python's venv module (python3-venv on Debian), or run `pipx install 'moto[server]'`."
        )
    })
}

fn fill(draft: &Draft, python: PathBuf) -> Result<()> {
    eprintln!("Installing moto {VERSION} into {}", draft.directory.display());
    command::run(draft.command(python)?.args(["-m", "venv"]).arg(draft.directory))?;
    command::run(
        draft
            .command(draft.directory.join("bin/python"))?
            .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
            .arg(format!("moto[ec2,sts]=={VERSION}"))
            .args(WEB_SERVER),
    )
}

//! Debian's cloud-init, whose schema check the bootstrap data must pass. It is unpacked and never
//! installed, so none of its services can run.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::cache::Draft;
use super::{Sources, apt, find};

pub const PROGRAM: &str = "cloud-init";

pub fn get(sources: &Sources) -> Result<PathBuf> {
    if let Some(path) = find(sources.assets.iter().chain(&sources.path), PROGRAM) {
        return Ok(path);
    }
    let unpack = |draft: &Draft| {
        apt::unpack(&[PROGRAM], &sources.path, draft)?;
        // Some of the packages that it depends on have a `bin` of their own.
        let bin = draft.directory.join("bin");
        std::fs::create_dir_all(&bin)?;
        Ok(std::os::unix::fs::symlink("../usr/bin/cloud-init", bin.join(PROGRAM))?)
    };
    sources.cache.install("debian-cloud-init", PROGRAM, unpack).map_err(|error| {
        anyhow!(
            "cloud-init is not on PATH, and could not be had from Debian: {error:#}\n\
             Put cloud-init on PATH, for instance from a Python virtual environment."
        )
    })
}

//! Debian's cloud-init, which validates bootstrap data in the tests. It is unpacked and never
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
    let unpack =
        |draft: &Draft| apt::unpack_program(PROGRAM, (PROGRAM, "usr/bin/cloud-init"), &sources.path, draft);
    sources.cache.install("debian-cloud-init", PROGRAM, unpack).map_err(|error| {
        anyhow!(
            "cloud-init is not on PATH, and could not be installed from Debian: {error:#}\n\
             Put cloud-init on PATH, for instance from a Python virtual environment."
        )
    })
}

//! Debian's netplan, which validates the network settings of vSphere's guests. It is unpacked and
//! never installed, and only its generator runs, in a temporary folder.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::cache::Draft;
use super::{Sources, apt, find, is_executable};

pub const PROGRAM: &str = "netplan-generate";

const GENERATOR: &str = "usr/libexec/netplan/generate";

pub fn get(sources: &Sources) -> Result<PathBuf> {
    let installed = Some(sources.root.join(GENERATOR)).filter(|path| is_executable(path));
    if let Some(path) = find(sources.assets.iter().chain(&sources.path), PROGRAM).or(installed) {
        return Ok(path);
    }
    let unpack =
        |draft: &Draft| apt::unpack_program("netplan.io", (PROGRAM, GENERATOR), &sources.path, draft);
    sources.cache.install("debian-netplan", PROGRAM, unpack).map_err(|error| {
        anyhow!(
            "netplan is not installed, and could not be unpacked from Debian: {error:#}\n\
             Install it, or put its generator on PATH as {PROGRAM}."
        )
    })
}

//! Debian's netplan, which must take the network settings that vSphere's guests get. It is unpacked and
//! never installed, and only its generator runs, on a folder of the scenario's.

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
    let unpack = |draft: &Draft| {
        apt::unpack(&["netplan.io"], &sources.path, draft)?;
        let bin = draft.directory.join("bin");
        std::fs::create_dir_all(&bin)?;
        Ok(std::os::unix::fs::symlink(format!("../{GENERATOR}"), bin.join(PROGRAM))?)
    };
    sources.cache.install("debian-netplan", PROGRAM, unpack).map_err(|error| {
        anyhow!(
            "netplan is not installed, and could not be had from Debian: {error:#}\n\
             Install it, or put its generator on PATH as {PROGRAM}."
        )
    })
}

//! Debian's promtool, which tests the alerts. It is unpacked and never installed, and no server runs.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::cache::Draft;
use super::{Sources, apt, find};

pub const PROGRAM: &str = "promtool";

pub fn get(sources: &Sources) -> Result<PathBuf> {
    if let Some(path) = find(sources.assets.iter().chain(&sources.path), PROGRAM) {
        return Ok(path);
    }
    // Newer releases of Debian have promtool in a package of its own.
    let from = |package: &str| {
        let unpack =
            |draft: &Draft| apt::unpack_program(package, (PROGRAM, "usr/bin/promtool"), &sources.path, draft);
        sources.cache.install("debian-promtool", PROGRAM, unpack)
    };
    from("promtool").or_else(|_| from("prometheus")).map_err(|error| {
        anyhow!("{PROGRAM} is not on PATH, and could not be unpacked from Debian: {error:#}\nPut it on PATH.")
    })
}

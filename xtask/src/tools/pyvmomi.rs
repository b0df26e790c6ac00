//! A Python interpreter that can import pyvmomi, whose tables vSphere's SOAP requests are checked against.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;

use super::{Sources, find, python};

pub const PROGRAM: &str = "pyvmomi-python";

/// Python does not find its virtual environment when it is started through a link from another folder.
const LAUNCHER: &str = "#!/bin/sh\nexec \"$(dirname \"$(readlink -f \"$0\")\")/python\" \"$@\"\n";

pub fn get(sources: &Sources) -> Result<PathBuf> {
    if let Some(path) = find(sources.assets.iter().chain(&sources.path), PROGRAM) {
        return Ok(path);
    }
    python::install(sources, PROGRAM, &[python::PYVMOMI], |environment| {
        let launcher = environment.join("bin").join(PROGRAM);
        fs::write(&launcher, LAUNCHER)?;
        Ok(fs::set_permissions(launcher, Permissions::from_mode(0o755))?)
    })
}

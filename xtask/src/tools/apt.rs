//! Unpacks Debian packages into a directory, without root and without touching the system's apt state.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cache::Draft;
use super::find;
use crate::command;

/// Unpacks the packages, and whatever they need that the system lacks, into the draft's directory.
pub fn unpack(packages: &[&str], path: &[PathBuf], draft: &Draft) -> Result<()> {
    let apt_get = find(path, "apt-get").context("apt-get is not on PATH")?;
    let dpkg_deb = find(path, "dpkg-deb").context("dpkg-deb is not on PATH")?;
    eprintln!("Unpacking {} into {}", packages.join(", "), draft.directory.display());
    let state = draft.directory.join("apt");
    for folder in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(state.join(folder))?;
    }
    // Read after the system's configuration, whose hooks would write to the system's directories.
    let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats"];
    fs::write(state.join("apt.conf"), hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat())?;
    let apt = |action: &str| -> Result<_> {
        let mut apt = draft.command(&apt_get)?;
        apt.current_dir(state.join("archives")).arg("-qq").arg("--config-file").arg(state.join("apt.conf"));
        apt.arg(format!("-oDir::State::Lists={}", state.join("lists").display()));
        apt.arg(format!("-oDir::Cache={}", state.display())).args(["-oDebug::NoLocking=true", action]);
        Ok(apt)
    };

    // One unreachable source fails the update, though the others may have all that we need.
    let updated = command::run(&mut apt("update")?);
    let only_download = ["--download-only", "--reinstall", "--no-install-recommends"];
    if let Err(error) = command::run(apt("install")?.args(only_download).args(packages)) {
        return Err(updated.err().unwrap_or(error));
    }
    for archive in archives(&state.join("archives"))? {
        command::run(draft.command(&dpkg_deb)?.arg("--extract").arg(archive).arg(draft.directory))?;
    }
    Ok(fs::remove_dir_all(state)?)
}

fn archives(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(directory)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    Ok(files)
}

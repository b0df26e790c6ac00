//! Unpacks Debian packages into a directory, without root and without touching the system's apt state.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cache::Draft;
use super::find;
use crate::command;

/// Unpacks a package, and links its program at `path_in_package` as `bin/<program>`.
pub fn unpack_program(
    package: &str,
    (program, path_in_package): (&str, &str),
    path: &[PathBuf],
    draft: &Draft,
) -> Result<()> {
    unpack(&[package], path, draft)?;
    // A dependency may have created `bin` already.
    let bin = draft.directory.join("bin");
    fs::create_dir_all(&bin)?;
    Ok(symlink(Path::new("..").join(path_in_package), bin.join(program))?)
}

/// Unpacks the packages, and those of their dependencies that the system lacks, into the draft's directory.
pub fn unpack(packages: &[&str], path: &[PathBuf], draft: &Draft) -> Result<()> {
    let apt_get = find(path, "apt-get").context("apt-get is not on PATH")?;
    let dpkg_deb = find(path, "dpkg-deb").context("dpkg-deb is not on PATH")?;
    eprintln!("Unpacking {} into {}", packages.join(", "), draft.directory.display());
    let state = draft.directory.join("apt");
    for folder in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(state.join(folder))?;
    }
    // The system's hooks would write to the system's directories. apt reads this file last, so it can clear them.
    let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats"];
    fs::write(state.join("apt.conf"), hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat())?;
    let apt = |action: &str| -> Result<_> {
        let mut apt = draft.command(&apt_get)?;
        apt.current_dir(state.join("archives")).arg("-qq").arg("--config-file").arg(state.join("apt.conf"));
        apt.arg(format!("-oDir::State::Lists={}", state.join("lists").display()));
        apt.arg(format!("-oDir::Cache={}", state.display())).args(["-oDebug::NoLocking=true", action]);
        Ok(apt)
    };

    // One unreachable source fails the update, but the others may have the packages. So report that error only
    // if the download fails too.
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

//! Where the programs are. Installing and building them is xtask's job.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A third-party program, such as etcd, from `KUBEBUILDER_ASSETS`, `PATH` or xtask's links.
pub fn tool(name: &str) -> Result<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let links = profile_directory()?.with_file_name("tools");
    let found = assets
        .into_iter()
        .chain(env::split_paths(&path))
        .chain([links])
        .map(|directory| directory.join(name))
        .find(|path| is_executable(path))
        .with_context(|| format!("{name} was not found; run `cargo xtask tools` to install it"))?;
    Ok(std::path::absolute(found)?)
}

/// The program whose path is in an environment variable. This is for programs that xtask cannot install.
pub fn named_by(variable: &str) -> Result<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).unwrap_or_default());
    ensure!(path.is_absolute() && is_executable(&path), "{variable} must be the absolute path of a program");
    Ok(path)
}

/// A binary of this workspace: from `KEELSON_BINARIES` if that folder has it, or as it was last built.
pub fn built(name: &str) -> Result<PathBuf> {
    let chosen = env::var_os("KEELSON_BINARIES").map(|folder| Path::new(&folder).join(name));
    if let Some(path) = chosen.filter(|path| is_executable(path)) {
        return Ok(std::path::absolute(path)?);
    }
    let path = profile_directory()?.join(name);
    ensure!(is_executable(&path), "{} is missing; `cargo xtask test` builds it", path.display());
    Ok(path)
}

/// `target/debug`, whether this is a binary there or a test in its `deps`.
fn profile_directory() -> Result<PathBuf> {
    let mut directory = env::current_exe()?;
    directory.pop();
    if directory.ends_with("deps") {
        directory.pop();
    }
    Ok(directory)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

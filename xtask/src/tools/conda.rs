//! Installs from conda-forge.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::cache::Cache;
use super::release::Project;
use super::{KUBERNETES_VERSION, Tool, find};
use crate::command;

pub fn entry(tool: &Tool) -> String {
    match tool.project {
        Project::Etcd => "conda-etcd-3".to_owned(),
        Project::Kubernetes => format!("conda-{}-{KUBERNETES_VERSION}", tool.conda_package),
    }
}

pub fn install(tool: &Tool, path: &[PathBuf], cache: &Cache) -> Result<PathBuf> {
    let package = match tool.project {
        // conda-forge has different versions for different platforms.
        Project::Etcd => "etcd>=3.4.16,<4".to_owned(),
        Project::Kubernetes => format!("{}=={KUBERNETES_VERSION}", tool.conda_package),
    };
    create(&entry(tool), &package, tool.program, path, cache)
}

/// Installs a package as an entry of the cache, and returns the path of one of its programs.
pub fn create(entry: &str, package: &str, program: &str, path: &[PathBuf], cache: &Cache) -> Result<PathBuf> {
    let client = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|client| find(path, client))
        .context("none of micromamba, mamba and conda is on PATH")?;
    cache.install(entry, program, |draft| {
        eprintln!("Installing {package} from conda-forge into {}", draft.directory.display());
        command::run(
            draft
                .command(client)?
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(draft.directory)
                .arg(package),
        )
    })
}

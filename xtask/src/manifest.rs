//! What xtask reads from a package's `Cargo.toml`.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{cargo, files};

/// The `[package]` table. `T` is the type of its `metadata.keelson`.
#[derive(Deserialize)]
pub struct Package<T: Default> {
    pub name: String,
    version: String,
    #[serde(default)]
    pub metadata: Metadata<T>,
}

#[derive(Default, Deserialize)]
pub struct Metadata<T> {
    pub keelson: T,
}

/// The `[package.metadata.keelson]` table of a provider's crate.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ProviderMetadata {
    /// Its folders in `deploy/clusterctl/`.
    clusterctl_labels: Vec<String>,
}

/// Reads the manifest of the package in a folder.
pub fn read<T: Default + DeserializeOwned>(folder: &Path) -> Result<Package<T>> {
    #[derive(Deserialize)]
    struct Manifest<T: Default> {
        package: Package<T>,
    }
    let path = folder.join("Cargo.toml");
    let manifest = toml::from_str::<Manifest<T>>(&files::read(&path)?);
    Ok(manifest.with_context(|| format!("read {}", path.display()))?.package)
}

/// A provider's version, such as `v1.18.0`.
pub fn version_of(provider: &str) -> Result<String> {
    Ok(format!("v{}", of_provider(provider)?.version))
}

/// What clusterctl calls a provider, such as `infrastructure-vsphere`. A provider that clusterctl
/// does not install has no label.
pub fn clusterctl_labels_of(provider: &str) -> Result<Vec<String>> {
    Ok(of_provider(provider)?.metadata.keelson.clusterctl_labels)
}

fn of_provider(provider: &str) -> Result<Package<ProviderMetadata>> {
    read(&cargo::workspace_root().join("crates").join(provider))
}

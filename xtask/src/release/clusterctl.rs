//! Writes clusterctl's local repositories, and the configuration file that lists them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Release;
use super::render::deploy;
use crate::suite::Provider;
use crate::{files, manifest};

/// The provider's type, as clusterctl's configuration spells it.
fn type_of(label: &str) -> Result<&'static str> {
    match label.rsplit_once('-').unwrap_or_default().0 {
        "infrastructure" => Ok("InfrastructureProvider"),
        "bootstrap" => Ok("BootstrapProvider"),
        "control-plane" => Ok("ControlPlaneProvider"),
        _ => bail!("the label {label} must start with infrastructure-, bootstrap- or control-plane-"),
    }
}

/// The provider's name in the label, and the name of its components file.
fn split(label: &str) -> (&str, String) {
    let (role, name) = label.rsplit_once('-').unwrap_or_default();
    (name, format!("{role}-components.yaml"))
}

pub(super) fn write_repositories(release: &Release) -> Result<()> {
    // The templates go into the repository of the provider's last label.
    let mut last_folder = PathBuf::new();
    for label in &manifest::clusterctl_labels_of(release.provider)? {
        let (source, folder) = (format!("clusterctl/{label}"), release.folder(label)?);
        files::write(&folder.join(split(label).1), release.components(&source)?)?;
        files::write(&folder.join("metadata.yaml"), files::read(&deploy(&source).join("metadata.yaml"))?)?;
        last_folder = folder;
    }
    let templates = format!("{}/templates", release.provider);
    for folder in files::entries(&deploy(&templates))? {
        let flavor = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let file = match flavor {
            _ if !folder.join("kustomization.yaml").exists() => continue,
            "default" => "cluster-template.yaml".into(),
            class if class.starts_with("clusterclass-") => format!("{class}.yaml"),
            _ => format!("cluster-template-{flavor}.yaml"),
        };
        files::write(&last_folder.join(file), release.renderer.render(&format!("{templates}/{flavor}"))?)?;
    }
    Ok(())
}

/// Lists every provider whose current version is in `out`. The paths are absolute, as clusterctl requires.
pub fn write_config(out: &Path) -> Result<()> {
    let mut entries = String::new();
    for provider in Provider::all()? {
        for label in &manifest::clusterctl_labels_of(provider.name)? {
            let (name, file) = split(label);
            let path = out.join(label).join(manifest::version_of(provider.name)?).join(file);
            if path.exists() {
                let url = file_url(path.to_str().context("the path of --out is not UTF-8")?);
                writeln!(entries, "  - name: {name}\n    type: {}\n    url: {url}", type_of(label)?)?;
            }
        }
    }
    if entries.is_empty() {
        Ok(())
    } else {
        files::write(&out.join("clusterctl.yaml"), format!("providers:\n{entries}"))
    }
}

fn file_url(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    "file://".to_owned() + &path.bytes().map(escape).collect::<String>()
}

//! Writes the ControllerRegistration and the Helm chart with which Gardener deploys an extension to its seeds.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Release;
use super::render::deploy;
use crate::{command, files};

/// Does nothing for a provider that is not a Gardener extension.
pub(super) fn write_registration(release: &Release, folder: &Path) -> Result<()> {
    let Release { provider, version, .. } = release;
    let source = format!("gardener/{provider}");
    if !deploy(&source).exists() {
        return Ok(());
    }
    let (chart, packed) = (folder.join(provider), folder.join("chart.tgz"));
    // Older versions of gardenlet render charts with Helm 2, which refuses `apiVersion: v2`.
    let description =
        format!("apiVersion: v1\nname: {provider}\nversion: {}\n", version.trim_start_matches('v'));
    files::write(&chart.join("Chart.yaml"), description)?;
    files::write(
        &chart.join("values.schema.json"),
        files::read(&deploy(&source).join("values.schema.json"))?,
    )?;
    files::write(&chart.join("templates/extension.yaml"), release.components(&source)?)?;
    // On macOS, tar would add a `._` file of attributes for each file, and Helm would read it as a template.
    command::run(
        Command::new("tar")
            .env("COPYFILE_DISABLE", "1")
            .arg("-czf")
            .arg(&packed)
            .arg("-C")
            .arg(folder)
            .arg(provider),
    )?;
    fs::remove_dir_all(chart)?;

    let registration = files::read(&deploy(&source).join("registration.yaml"))?;
    let encoded = BASE64_STANDARD.encode(fs::read(packed)?);
    files::write(&folder.join("controller-registration.yaml"), registration.replace("${CHART}", &encoded))
}

//! Builds the files that users install, from `deploy/`. Several providers can be released into one folder.

mod clusterctl;
mod gardener;
mod images;
mod render;
mod variables;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::images::Builder;
use self::render::Renderer;
use crate::suite::Provider;
use crate::{cargo, cli, files, manifest, tools};

const CHECKSUMS: &str = "SHA256SUMS";

/// One provider's part of a release.
struct Release<'a> {
    provider: &'static str,
    version: String,
    renderer: &'a Renderer,
    out: &'a Path,
}

pub fn run(options: &cli::Release) -> Result<()> {
    let out =
        std::path::absolute(options.out.clone().unwrap_or_else(|| cargo::workspace_root().join("dist")))?;
    // Look for an image builder first, so that a missing one is reported before the long compile.
    let builder = (!options.no_images).then(Builder::find).transpose()?;
    let renderer = Renderer::new(options.registry.as_deref().map(|registry| registry.trim_end_matches('/')))?;
    let mut releases = Vec::new();
    for Provider { name: provider, .. } in options.providers.chosen()? {
        let release =
            Release { provider, version: manifest::version_of(provider)?, renderer: &renderer, out: &out };
        release.write_manifests()?;
        releases.push(release);
    }
    clusterctl::write_config(&out)?;
    if let Some(builder) = builder {
        builder.build(&releases, &out)?;
    }
    write_checksums(&out)?;
    eprintln!("Wrote {}", out.display());
    Ok(())
}

impl Release<'_> {
    fn write_manifests(&self) -> Result<()> {
        if !manifest::clusterctl_labels_of(self.provider)?.is_empty() {
            return clusterctl::write_repositories(self);
        }
        let folder = self.folder(self.provider)?;
        files::write(&folder.join(format!("{}.yaml", self.provider)), self.components(self.provider)?)?;
        gardener::write_registration(self, &folder)
    }

    /// Creates `<out>/<name>/<version>`, or empties it.
    fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.out.join(name).join(&self.version);
        files::renew(&folder).map(|()| folder)
    }

    /// Renders a folder of `deploy/` that contains the provider's Deployment.
    fn components(&self, folder: &str) -> Result<String> {
        self.renderer.components(folder, self.provider, &self.version)
    }
}

/// Lists only the folders that a release writes, because `out` may contain the user's own files too.
fn write_checksums(out: &Path) -> Result<()> {
    let mut folders = vec![images::ARCHIVES.to_owned()];
    for Provider { name, .. } in Provider::all()? {
        folders.extend(manifest::clusterctl_labels_of(name)?);
        folders.push(name.to_owned());
    }
    let mut list = String::new();
    for folder in folders {
        for file in files::below(&out.join(folder))? {
            writeln!(list, "{}  {}", tools::sha256(&file)?, file.strip_prefix(out)?.display())?;
        }
    }
    files::write(&out.join(CHECKSUMS), list)
}

//! Renders a folder of `deploy/` as one file.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::variables;
use crate::{cargo, command, tools};

/// The registry that the manifests in `deploy/` name. A release replaces it.
const PLACEHOLDER: &str = "registry.example/keelson";

pub struct Renderer {
    kubectl: PathBuf,
    registry: String,
}

pub fn deploy(folder: &str) -> PathBuf {
    cargo::workspace_root().join("deploy").join(folder)
}

impl Renderer {
    pub fn new(registry: Option<&str>) -> Result<Self> {
        let registry = registry.unwrap_or(PLACEHOLDER);
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-:/".contains(&byte);
        ensure!(
            registry.bytes().all(is_plain) && !registry.split('/').any(str::is_empty),
            "--registry takes a host and a path in lower case, such as ghcr.io/acme/keelson"
        );
        Ok(Self { kubectl: tools::kubectl()?, registry: registry.into() })
    }

    pub fn image(&self, provider: &str, version: &str) -> String {
        format!("{}/{provider}:{version}", self.registry)
    }

    /// Renders a folder that contains the provider's Deployment, and sets the registry of its image.
    pub fn components(&self, folder: &str, provider: &str, version: &str) -> Result<String> {
        let (text, placeholder) = (self.render(folder)?, format!("{PLACEHOLDER}/{provider}:{version}\n"));
        ensure!(text.contains(&placeholder), "the image in deploy/{provider} must have the tag {version}");
        Ok(text.replace(&placeholder, &(self.image(provider, version) + "\n")))
    }

    pub fn render(&self, folder: &str) -> Result<String> {
        let text = command::read(Command::new(&self.kubectl).arg("kustomize").arg(deploy(folder)))?;
        variables::protect(&text).with_context(|| format!("render deploy/{folder}"))
    }
}

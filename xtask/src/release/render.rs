//! Turns a folder of `deploy/` into one file.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, command, tools};

/// Where `deploy/` says that its images are.
const PLACEHOLDER: &str = "registry.example/keelson";

/// The clusterctl variables that may hold any text.
const FREE_TEXT: [&str; 5] =
    ["PACKET_API_KEY", "SSH_KEY", "VSPHERE_PASSWORD", "VSPHERE_SSH_AUTHORIZED_KEY", "VSPHERE_USERNAME"];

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

    pub fn components(&self, folder: &str, provider: &str, version: &str) -> Result<String> {
        let (text, placeholder) = (self.render(folder)?, format!("{PLACEHOLDER}/{provider}:{version}\n"));
        ensure!(text.contains(&placeholder), "the image in deploy/{provider} must have the tag {version}");
        Ok(text.replace(&placeholder, &(self.image(provider, version) + "\n")))
    }

    pub fn render(&self, folder: &str) -> Result<String> {
        let text = command::read(Command::new(&self.kubectl).arg("kustomize").arg(deploy(folder)))?;
        Ok(text.lines().map(|line| keep_as_text(line) + "\n").collect())
    }
}

/// clusterctl pastes values into the YAML, and kustomize drops quotes. In a literal block a password
/// stays a string, whatever characters it has.
fn keep_as_text(line: &str) -> String {
    for name in FREE_TEXT {
        let variable = format!("${{{name}}}");
        if let Some(start) =
            line.strip_suffix(&variable).filter(|start| start.ends_with(": ") || start.trim() == "-")
        {
            let indent = line.len() - line.trim_start_matches([' ', '-']).len();
            return format!("{start}|-\n{:indent$}  {variable}", "");
        }
    }
    line.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_goes_into_a_block_only_where_it_is_a_whole_value() {
        assert_eq!(keep_as_text("  - key: ${SSH_KEY}"), "  - key: |-\n      ${SSH_KEY}");
        assert_eq!(keep_as_text("- ${SSH_KEY}"), "- |-\n    ${SSH_KEY}");
        for line in ["  replicas: ${COUNT}", "  key = ${SSH_KEY}", "  key: a ${SSH_KEY}"] {
            assert_eq!(keep_as_text(line), line);
        }
    }
}

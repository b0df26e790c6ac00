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

/// A character, as its name and as clusterctl's replacements spell it.
type Character = (&'static str, &'static str);
const BACKSLASH: Character = ("backslash", r"\\");
const DOUBLE_QUOTE: Character = ("double_quote", "\"");

const STORAGE_DRIVER_FILE: &str = "csi-vsphere.conf";
/// What would not arrive whole in that file.
const UNFIT_FOR_STORAGE_DRIVER: [(&str, Character); 4] = [
    ("VSPHERE_PASSWORD", BACKSLASH),
    ("VSPHERE_USERNAME", DOUBLE_QUOTE),
    ("VSPHERE_DATACENTER", BACKSLASH),
    ("VSPHERE_DATACENTER", DOUBLE_QUOTE),
];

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
        let guards = UNFIT_FOR_STORAGE_DRIVER.iter().filter(|_| text.contains(STORAGE_DRIVER_FILE));
        let guards = guards.map(|&(variable, character)| refuse(variable, character));
        Ok(text.lines().map(keep_as_text).chain(guards).map(|line| line + "\n").collect())
    }
}

/// clusterctl pastes values into the YAML, and kustomize drops quotes. In a literal block a password
/// stays a string, whatever characters it has. The stated indentation keeps a leading space.
fn keep_as_text(line: &str) -> String {
    for name in FREE_TEXT {
        let variable = format!("${{{name}}}");
        if let Some(start) =
            line.strip_suffix(&variable).filter(|start| start.ends_with(": ") || start.trim() == "-")
        {
            let before_parent: &[char] = if start.trim() == "-" { &[' '] } else { &[' ', '-'] };
            let indent = line.len() - line.trim_start_matches(before_parent).len();
            return format!("{start}|2-\n{:indent$}  {variable}", "");
        }
    }
    line.into()
}

/// A YAML document that is only a comment, unless the variable has the character. Then it is an alias
/// that does not exist, whose name is the complaint that clusterctl prints.
///
/// clusterctl has no conditions, but a replacement happens only if its pattern occurs. It quotes the
/// document that it cannot read, so the value must be gone from it by then.
fn refuse(variable: &str, (name, character): Character) -> String {
    let replace = |pattern: &str, with: &str| format!("${{{variable}/{pattern}/{with}}}");
    let doubled = format!("${{{variable}//{character}/{character}{character}}}");
    // The whole value if it has the character, and otherwise that character, which it does not have.
    let pattern = replace(&doubled, character);
    let complaint =
        format!("\n*{variable}_must_not_contain_a_{name}_since_the_storage_driver_would_misread_it");
    format!("---\n# {}", replace(&pattern, &complaint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_goes_into_a_block_only_where_it_is_a_whole_value() {
        assert_eq!(keep_as_text("  - key: ${SSH_KEY}"), "  - key: |2-\n      ${SSH_KEY}");
        assert_eq!(keep_as_text("- ${SSH_KEY}"), "- |2-\n  ${SSH_KEY}");
        for line in ["  replicas: ${COUNT}", "  key = ${SSH_KEY}", "  key: a ${SSH_KEY}"] {
            assert_eq!(keep_as_text(line), line);
        }
    }
}

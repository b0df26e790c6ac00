//! Installs from the projects' own release downloads, checked against the checksums they publish.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::cache::{Cache, Draft};
use super::{ETCD_VERSION, KUBERNETES_VERSION, Tool};
use crate::command;

#[derive(Clone, Copy)]
pub enum Project {
    Etcd,
    Kubernetes,
}

/// The base URLs of the downloads, and the platform to download for, as Go names it.
pub struct Releases {
    pub etcd: String,
    pub kubernetes: String,
    pub os: &'static str,
    pub arch: &'static str,
}

pub fn entry(tool: &Tool) -> String {
    match tool.project {
        Project::Etcd => format!("release-etcd-{ETCD_VERSION}"),
        Project::Kubernetes => format!("release-{}-{KUBERNETES_VERSION}", tool.program),
    }
}

impl Releases {
    pub fn official() -> Self {
        Self {
            etcd: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            kubernetes: "https://dl.k8s.io/release".to_owned(),
            os: if OS == "macos" { "darwin" } else { OS },
            arch: match ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                "powerpc64" => "ppc64le",
                other => other,
            },
        }
    }

    pub fn install(&self, tool: &Tool, cache: &Cache) -> Result<PathBuf> {
        if tool.conda_package == "kubernetes-server" && self.os != "linux" {
            bail!("Kubernetes releases its servers and kubeadm for Linux only");
        }
        cache.install(&entry(tool), tool.program, |draft| {
            let bin = draft.directory.join("bin");
            fs::create_dir_all(&bin)?;
            match tool.project {
                Project::Etcd => self.etcd(draft, &bin),
                Project::Kubernetes => self.kubernetes(draft, &bin, tool.program),
            }
        })
    }

    fn etcd(&self, draft: &Draft, bin: &Path) -> Result<()> {
        let release = format!("{}/v{ETCD_VERSION}", self.etcd);
        let folder = format!("etcd-v{ETCD_VERSION}-{}-{}", self.os, self.arch);
        // etcd publishes a zip file for macOS, whose tar can extract one.
        let name = format!("{folder}.{}", if self.os == "linux" { "tar.gz" } else { "zip" });
        let archive = draft.directory.join(&name);
        download(draft, &release, &name, "SHA256SUMS", &archive)?;
        let mut tar = draft.command("tar")?;
        tar.arg("-xf").arg(&archive).arg("-C").arg(bin);
        command::run(tar.args(["--no-same-owner", "--strip-components=1", &format!("{folder}/etcd")]))?;
        Ok(fs::remove_file(archive)?)
    }

    fn kubernetes(&self, draft: &Draft, bin: &Path, program: &str) -> Result<()> {
        let release = format!("{}/v{KUBERNETES_VERSION}/bin/{}/{}", self.kubernetes, self.os, self.arch);
        let file = bin.join(program);
        download(draft, &release, program, &format!("{program}.sha256"), &file)?;
        Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
    }
}

fn download(draft: &Draft, release: &str, name: &str, checksums: &str, to: &Path) -> Result<()> {
    eprintln!("Downloading {release}/{name}");
    let list = command::read(curl(draft)?.arg(format!("{release}/{checksums}")))?;
    let published =
        checksum_of(name, &list).with_context(|| format!("{release}/{checksums} does not list {name}"))?;
    command::run(curl(draft)?.arg("--output").arg(to).arg(format!("{release}/{name}")))?;
    let actual = sha256(to)?;
    if !actual.eq_ignore_ascii_case(published) {
        fs::remove_file(to)?;
        bail!("{release}/{name} has the checksum {actual}, but {published} is published");
    }
    Ok(())
}

fn curl(draft: &Draft) -> Result<Command> {
    let mut curl = draft.command("curl")?;
    curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    curl.args(["--retry", "2", "--connect-timeout", "30", "--speed-limit", "1000", "--speed-time", "60"]);
    Ok(curl)
}

/// Finds a file's digest in a list. Kubernetes publishes a bare digest, and etcd publishes the output of `sha256sum`.
fn checksum_of<'a>(name: &str, list: &'a str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        words.next().is_none_or(|file| file.trim_start_matches('*') == name).then_some(digest)
    })
}

pub fn sha256(file: &Path) -> Result<String> {
    let output = command::read(Command::new("sha256sum").stdin(File::open(file)?))
        .or_else(|_| command::read(Command::new("shasum").args(["-a", "256"]).stdin(File::open(file)?)))
        .context("neither sha256sum nor shasum works")?;
    let digest = output.split_whitespace().next().unwrap_or_default();
    ensure!(digest.len() == 64, "`{digest}` is not a SHA-256 digest");
    Ok(digest.to_owned())
}

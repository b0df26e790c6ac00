//! Packs each provider's static binary into an archive and into a container image.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Release;
use crate::static_build::StaticBuild;
use crate::{cargo, command, files};

pub const ARCHIVES: &str = "archives";
const PEM_LINE_BYTES: usize = 48;

/// A program that builds images. buildah, podman and docker take the same arguments.
pub struct Builder(&'static str);

impl Builder {
    pub fn find() -> Result<Self> {
        ensure!(OS == "linux", "images are built on Linux only; --no-images writes the manifests alone");
        let is_installed = |program: &&str| {
            Command::new(program)
                .arg("--version")
                .stdout(Stdio::null())
                .status()
                .is_ok_and(|status| status.success())
        };
        let found = ["buildah", "podman", "docker"].into_iter().find(is_installed);
        found
            .map(Self)
            .context("images need buildah, podman or docker; --no-images writes the manifests alone")
    }

    /// The images stay in the builder's own store, and `images.txt` names them.
    pub(super) fn build(&self, releases: &[Release], out: &Path) -> Result<()> {
        let compiler = StaticBuild::for_host()?;
        releases.iter().try_for_each(|release| compiler.provider(release.provider))?;
        let binaries = compiler.directory()?;
        let (root, context) = (cargo::workspace_root(), cargo::target_dir()?.join("image"));
        fs::create_dir_all(out.join(ARCHIVES))?;
        let mut images = String::new();
        for Release { provider, version, renderer, .. } in releases {
            files::renew(&context)?;
            fs::copy(binaries.join(provider), context.join(provider))?;
            fs::copy(root.join("LICENSE"), context.join("LICENSE"))?;
            files::write(&context.join("ca-certificates.crt"), roots())?;
            // Under a strict umask, the image's user would not be able to read the files.
            command::run(Command::new("chmod").args(["-R", "a+rX"]).arg(&context))?;

            let archive = out.join(ARCHIVES).join(format!("{provider}-{version}-{OS}-{ARCH}.tar.gz"));
            let mut tar = Command::new("tar");
            tar.args(["--owner=0", "--group=0", "-czf"]).arg(archive).arg("-C").arg(&context);
            command::run(tar.args([provider, "LICENSE"]))?;

            let image = renderer.image(provider, version);
            let mut build = Command::new(self.0);
            build.args(["build", "--tag", &image, "--file"]).arg(root.join("Containerfile"));
            build
                .args([format!("--build-arg=PROVIDER={provider}"), format!("--build-arg=VERSION={version}")]);
            command::run(build.arg(&context))?;
            images += &(image + "\n");
        }
        files::write(&out.join("images.txt"), images)
    }
}

/// Mozilla's root CAs, at the version in `Cargo.lock`. The build machine's bundle may include private CAs.
fn roots() -> String {
    let block = |certificate: &[u8]| {
        let lines: Vec<_> =
            certificate.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|certificate| block(certificate)).collect()
}

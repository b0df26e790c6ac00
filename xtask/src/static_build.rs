//! Release builds that need no shared library. Most of a controller's memory is its binary, so they are
//! built for size.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{cargo, command};

/// The first glibc that can start a program with packed relocations.
const PACKING_GLIBC: (u32, u32) = (2, 36);

pub struct StaticBuild {
    host: String,
}

impl StaticBuild {
    pub fn for_host() -> Result<Self> {
        let host = command::read(Command::new("rustc").args(["--print", "host-tuple"]))?;
        Ok(Self { host: host.trim().into() })
    }

    /// Where the binaries go.
    pub fn directory(&self) -> Result<PathBuf> {
        Ok(cargo::target_dir()?.join(&self.host).join("release"))
    }

    /// Builds one provider by itself. In a workspace build it would get the features that the other providers
    /// need, such as the AWS SDK's HTTP/2.
    pub fn provider(&self, name: &str) -> Result<()> {
        let flags = format!("{} -C target-feature=+crt-static", env::var("RUSTFLAGS").unwrap_or_default());
        let mut build = cargo::selecting("rustc", &["--package", name, "--bin", name]);
        // `--target` keeps the flag away from build scripts and macros, which cannot be linked statically.
        build.args(["--release", "--target", &self.host]).env("RUSTFLAGS", flags.trim());
        if name == "capv-vsphere" {
            // Optimise its dependencies for size too. The manifest could set that only for all providers.
            build.args(["--config", "profile.release.opt-level='z'"]);
        }
        let libc = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
        if libc.is_ok_and(|libc| packs_relocations(&String::from_utf8_lossy(&libc.stdout))) {
            // Unpacked relocations take half a MiB, which is read once and then stays resident.
            build.args(["--", "-C", "link-arg=-Wl,-z,pack-relative-relocs"]);
        }
        command::run(&mut build)
    }
}

fn packs_relocations(libc: &str) -> bool {
    let version = libc.trim().strip_prefix("glibc ").unwrap_or_default();
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= PACKING_GLIBC)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glibc_that_can_unpack_them_gets_packed_relocations() {
        let libcs = ["glibc 2.36\n", "glibc 2.40.9000", "glibc 3.0", "glibc 2.35\n", "glibc 2.9", "musl", ""];
        assert_eq!(libcs.map(packs_relocations), [true, true, true, false, false, false, false]);
    }
}

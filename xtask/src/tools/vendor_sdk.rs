//! Python interpreters that can import vendors' own SDKs. The tests use those to check our requests and
//! our simulators.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;

use super::{Sources, find, python};

pub struct VendorSdk {
    pub program: &'static str,
    pub packages: &'static [&'static str],
}

pub const ALL: [VendorSdk; 2] = [
    VendorSdk { program: "pyvmomi-python", packages: &["pyvmomi==9.1.1.0"] },
    VendorSdk {
        program: "cloud-sdk-python",
        packages: &["azure-mgmt-compute==39.1.0", "google-api-python-client==2.204.1", "ibm-vpc==0.36.1"],
    },
];

/// Python does not find its virtual environment when it is started through a link from another folder.
const LAUNCHER: &str = "#!/bin/sh\nexec \"$(dirname \"$(readlink -f \"$0\")\")/python\" \"$@\"\n";

impl VendorSdk {
    pub fn get(&self, sources: &Sources) -> Result<PathBuf> {
        if let Some(path) = find(sources.assets.iter().chain(&sources.path), self.program) {
            return Ok(path);
        }
        python::install(sources, self.program, self.packages, |environment| {
            let launcher = environment.join("bin").join(self.program);
            fs::write(&launcher, LAUNCHER)?;
            Ok(fs::set_permissions(launcher, Permissions::from_mode(0o755))?)
        })
    }
}

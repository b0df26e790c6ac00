//! moto, which simulates EC2 and STS.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::{Sources, find, python};

pub const PROGRAM: &str = "moto_server";

/// What the server needs for these two services. The `server` extra would add the dependencies of all others.
const PACKAGES: [&str; 3] = ["moto[ec2,sts]==5.2.7", "flask", "flask-cors"];

pub fn get(sources: &Sources) -> Result<PathBuf> {
    match find(sources.assets.iter().chain(&sources.path), PROGRAM) {
        Some(path) => Ok(path),
        None => python::install(sources, PROGRAM, &PACKAGES, |_| Ok(()))
            .map_err(|error| anyhow!("{error}\nOr run `pipx install 'moto[server]'`.")),
    }
}

//! Runs the programs that read a guest's data at boot. Here they only read a scenario's temporary files.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Output, leash, programs};

/// cloud-init's main script.
pub fn cloud_init() -> Result<PathBuf> {
    Ok(programs::tool("cloud-init")?.canonicalize()?)
}

/// The Python that runs cloud-init, and can import it.
pub fn cloud_inits_python() -> Result<Command> {
    let program = cloud_init()?;
    let script = fs::read_to_string(&program)?;
    let first_line = script.lines().next().and_then(|line| line.strip_prefix("#!"));
    let named =
        first_line.and_then(|line| line.split_whitespace().next()).context("cloud-init is no script")?;
    // If the system has no Python, xtask unpacks one next to cloud-init.
    let beside = Some(program.with_file_name("python3")).filter(|python| python.exists());
    let mut command = leash::command(&beside.unwrap_or_else(|| named.into()))?;
    // An unpacked package is not on Python's default path.
    command.env("PYTHONPATH", program.with_file_name("../lib/python3/dist-packages")).env("PYTHONUTF8", "1");
    Ok(command)
}

/// Puts metadata through cloud-init and netplan. Returns systemd-networkd's file for each device, by name.
pub async fn network_units(metadata: &str) -> Result<Vec<String>> {
    let root = leash::directory("guest")?;
    let file = root.path().join("metadata.yaml");
    fs::write(&file, metadata)?;
    let mut convert = cloud_inits_python()?;
    convert.arg(cloud_init()?).args(["devel", "net-convert", "--kind=yaml", "--distro=ubuntu"]);
    convert.args(["--output-kind=netplan", "--network-data"]).arg(file).arg("--directory").arg(root.path());
    Output::of(convert).await?.success()?;

    let generator = programs::tool("netplan-generate")?.canonicalize()?;
    let mut generate = leash::command(&generator)?;
    // An unpacked package's libraries are not on the loader's default path.
    let libraries = generator.with_file_name(format!("../../lib/{}-linux-gnu", env::consts::ARCH));
    generate.env("LD_LIBRARY_PATH", libraries).arg("--root-dir").arg(root.path());
    Output::of(generate).await?.success()?;

    let units = fs::read_dir(root.path().join("run/systemd/network"))?;
    let mut units = units.map(|unit| Ok(unit?.path())).collect::<Result<Vec<_>>>()?;
    units.retain(|unit| unit.extension().is_some_and(|extension| extension == "network"));
    units.sort();
    units.into_iter().map(|unit| Ok(fs::read_to_string(unit)?)).collect()
}

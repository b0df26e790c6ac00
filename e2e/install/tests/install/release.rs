//! Builds the release that these scenarios share, and finds what is in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use keelson_harness::{ensure_refused, leash, manifests, programs};
use tempfile::TempDir;

pub const REGISTRY: &str = "images.invalid:5000/team";

fn xtask_release(out: &Path, arguments: &[&str]) -> Result<()> {
    let mut xtask = Command::new(programs::built("xtask")?);
    // With --no-images it must not need cargo.
    let output = xtask
        .env("CARGO", "/nonexistent")
        .args(["release", "--no-images", "--out"])
        .arg(out)
        .args(arguments)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// The folder of a release of all providers. Its path contains a space, to test quoting.
pub fn folder() -> Result<&'static Path> {
    static SHARED: LazyLock<Result<TempDir>> = LazyLock::new(|| {
        let folder = leash::directory("a release")?;
        xtask_release(folder.path(), &["--registry", REGISTRY]).map(|()| folder)
    });
    SHARED.as_ref().map(TempDir::path).map_err(|error| anyhow!("{error:#}"))
}

/// The folder `<release>/<name>/<version>`. The release has one version of each provider.
pub fn version_of(name: &str) -> Result<PathBuf> {
    Ok(fs::read_dir(folder()?.join(name))?.next().with_context(|| format!("{name} has no version"))??.path())
}

/// The names in a folder, sorted.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// The subfolders of `deploy/<parent>` that contain `file`.
fn deploy_folders(parent: &str, file: &str) -> Result<Vec<String>> {
    let parent = manifests::deploy_directory().join(parent);
    let mut names = names_in(&parent)?;
    names.retain(|name| parent.join(name).join(file).exists());
    ensure!(!names.is_empty(), "no folder in {} has a {file}", parent.display());
    Ok(names)
}

/// The providers, by the names of their binaries.
pub fn providers() -> Result<Vec<String>> {
    deploy_folders("", "deployment.yaml")
}

/// The providers as clusterctl names them, such as `infrastructure-vsphere`.
pub fn labels() -> Result<Vec<String>> {
    deploy_folders("clusterctl", "metadata.yaml")
}

/// The providers that are Gardener extensions.
pub fn gardener_extensions() -> Result<Vec<String>> {
    deploy_folders("gardener", "registration.yaml")
}

/// The file that `clusterctl init` applies.
pub fn components_file(label: &str) -> Result<PathBuf> {
    let role = label.rsplit_once('-').unwrap_or_default().0;
    Ok(version_of(label)?.join(format!("{role}-components.yaml")))
}

/// The cluster templates and ClusterClasses of one of the [`labels`].
pub fn templates_of(label: &str) -> Result<Vec<PathBuf>> {
    let folder = version_of(label)?;
    let names = names_in(&folder)?.into_iter().filter(|name| name.starts_with("cluster"));
    Ok(names.map(|name| folder.join(name)).collect())
}

/// The cluster templates and ClusterClasses of all providers.
pub fn templates() -> Result<Vec<PathBuf>> {
    Ok(labels()?.iter().map(|label| templates_of(label)).collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn releases_of_single_providers_add_up_and_leave_other_files_alone() -> Result<()> {
    let out = leash::directory("release")?;
    fs::write(out.path().join("notes.txt"), "mine")?;
    let listed = || -> Result<Vec<String>> {
        let config = manifests::read(&out.path().join("clusterctl.yaml"))?.remove(0);
        let entries = config["providers"].as_array().context("no providers")?.iter();
        Ok(entries.map(|entry| format!("{} {}", entry["name"], entry["type"]).replace('"', "")).collect())
    };

    xtask_release(out.path(), &["capp-packet"])?;
    assert_eq!(
        names_in(out.path())?,
        ["SHA256SUMS", "clusterctl.yaml", "infrastructure-packet", "notes.txt"]
    );
    assert_eq!(listed()?, ["packet InfrastructureProvider"]);

    xtask_release(out.path(), &["crit-controlplane"])?;
    assert_eq!(listed()?[1..], ["crit BootstrapProvider", "crit ControlPlaneProvider"]);
    let sums = fs::read_to_string(out.path().join("SHA256SUMS"))?;
    assert_eq!(sums.lines().count(), 9, "{sums}");
    for (sum, file) in sums.lines().filter_map(|line| line.split_once("  ")) {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &fs::read(out.path().join(file))?);
        assert_eq!(format!("{digest:?}"), format!("SHA256:{sum}"));
    }
    Ok(())
}

/// With the same version, clusterctl would find nothing to upgrade, and nodes would keep the image that they have.
#[test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
fn every_provider_has_a_higher_version_than_in_the_last_release() -> Result<()> {
    let version = |binary: &Path| -> Result<Vec<u32>> {
        let said = String::from_utf8(Command::new(binary).arg("--version").output()?.stdout)?;
        let (_, version) = said.trim().split_once(' ').context("no version")?;
        Ok(version.split('.').map(str::parse).collect::<Result<_, _>>()?)
    };
    let last_release = PathBuf::from(env::var("KEELSON_LAST_RELEASE")?);
    for provider in providers()? {
        let (last, next) = (version(&last_release.join(&provider))?, version(&programs::built(&provider)?)?);
        assert!(next > last, "{provider} goes from {last:?} to {next:?}");
    }
    Ok(())
}

#[test]
fn a_registry_that_is_a_url_is_refused() -> Result<()> {
    let refused =
        xtask_release(leash::directory("release")?.path(), &["--registry", "https://images.invalid"]);
    ensure_refused(refused, "--registry takes a host")
}

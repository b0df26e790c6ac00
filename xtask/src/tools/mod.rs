//! Finds the programs that scenarios and the demo run, or installs them without root.

mod apt;
mod cache;
mod cloud_init;
mod conda;
mod moto;
mod netplan;
mod release;
mod shellcheck;
#[cfg(test)]
mod tests;
mod vcsim;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result, bail};

use self::cache::Cache;
pub use self::release::sha256;
use self::release::{Project, Releases};
use crate::cargo;

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.6.5";

struct Tool {
    program: &'static str,
    conda_package: &'static str,
    project: Project,
}

const TOOLS: [Tool; 4] = [
    Tool { program: "etcd", conda_package: "etcd", project: Project::Etcd },
    Tool { program: "kube-apiserver", conda_package: "kubernetes-server", project: Project::Kubernetes },
    Tool {
        program: "kube-controller-manager",
        conda_package: "kubernetes-server",
        project: Project::Kubernetes,
    },
    Tool { program: "kubectl", conda_package: "kubernetes-client", project: Project::Kubernetes },
];

/// Gets the programs that these providers are tested with, and links them into `target/tools`, where the
/// harness looks last.
pub fn provide(providers: &[&str]) -> Result<Vec<(&'static str, PathBuf)>> {
    let sources = Sources::from_environment()?;
    let common = TOOLS.iter().map(|tool| (tool.program, sources.get(tool)));
    let far_sides = providers.iter().filter_map(|provider| match *provider {
        "capv-vsphere" => Some((vcsim::PROGRAM, vcsim::get(&sources))),
        "hive-machineset" => Some((moto::PROGRAM, moto::get(&sources))),
        _ => None,
    });
    common.chain(far_sides).map(|(program, path)| publish(program, &path?)).collect()
}

/// Like [`provide`], and adds the programs that no demo needs.
pub fn provide_for_tests(providers: &[&str]) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut programs = provide(providers)?;
    let sources = Sources::from_environment()?;
    programs.push(publish(cloud_init::PROGRAM, &cloud_init::get(&sources)?)?);
    programs.push(publish(netplan::PROGRAM, &netplan::get(&sources)?)?);
    Ok(programs)
}

/// The folder with a link to each program that has been provided.
pub fn links() -> Result<PathBuf> {
    Ok(cargo::target_dir()?.join("tools"))
}

fn publish(program: &'static str, path: &Path) -> Result<(&'static str, PathBuf)> {
    let (path, links) = (std::path::absolute(path)?, links()?);
    link(&path, &links, program).with_context(|| format!("link {program} into {}", links.display()))?;
    Ok((program, path))
}

/// For its built-in kustomize.
pub fn kubectl() -> Result<PathBuf> {
    let [.., kubectl] = &TOOLS;
    Sources::from_environment()?.get(kubectl)
}

/// Checks what is not written in Rust.
pub fn lint() -> Result<()> {
    let sources = Sources::from_environment()?;
    vcsim::lint(&sources)?;
    shellcheck::lint(&sources)
}

/// The places that a program may come from, in order of preference.
struct Sources {
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    /// Where the system's packages are installed.
    root: PathBuf,
    cache: Cache,
    releases: Releases,
}

impl Sources {
    fn from_environment() -> Result<Self> {
        Ok(Self {
            assets: directory_from("KUBEBUILDER_ASSETS"),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            root: "/".into(),
            cache: Cache::from_environment()?,
            releases: Releases::official(),
        })
    }

    fn get(&self, tool: &Tool) -> Result<PathBuf> {
        let present = find(self.assets.iter().chain(&self.path), tool.program)
            .or_else(|| self.cache.find(&conda::entry(tool), tool.program))
            .or_else(|| self.cache.find(&release::entry(tool), tool.program));
        if let Some(path) = present {
            return Ok(path);
        }
        let from_conda = match conda::install(tool, &self.path, &self.cache) {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
        let from_release = match self.releases.install(tool, &self.cache) {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
        bail!(
            "{program} is neither in KUBEBUILDER_ASSETS nor on PATH, and could not be installed\n  \
             from conda-forge: {from_conda:#}\n  \
             from its project's release: {from_release:#}\n\
             Put {program} on PATH, or set KUBEBUILDER_ASSETS to a directory that holds it, or install \
             micromamba and try again.",
            program = tool.program
        )
    }
}

fn directory_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn find<'a>(directories: impl IntoIterator<Item = &'a PathBuf>, program: &str) -> Option<PathBuf> {
    directories.into_iter().map(|directory| directory.join(program)).find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Replaces the link in one step, since a test may be using it.
fn link(target: &Path, directory: &Path, name: &str) -> std::io::Result<()> {
    let link = directory.join(name);
    // The links themselves may be on PATH.
    if link == target {
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!(".{name}.{}", process::id()));
    symlink(target, &draft)?;
    fs::rename(draft, link)
}

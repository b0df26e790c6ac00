//! Finds the programs that scenarios and the demo run, or installs them without root.

mod apt;
mod cache;
mod cargo_deny;
mod cloud_init;
mod conda;
mod kubeadm;
mod moto;
mod netplan;
mod promtool;
mod python;
mod release;
mod shellcheck;
#[cfg(test)]
mod tests;
mod vcsim;
mod vendor_sdk;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result, bail};

use self::cache::Cache;
pub use self::release::sha256;
use self::release::{Project, Releases};
use crate::cargo;
use crate::suite::Suite;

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

/// Gets the control plane's programs and the named ones, and links them into `target/tools`, where the
/// harness looks last. Returns the path of each.
pub fn provide<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<BTreeMap<&'a str, PathBuf>> {
    let sources = Sources::from_environment()?;
    let control_plane = TOOLS.iter().map(|tool| (tool.program, sources.get(tool)));
    let names: BTreeSet<_> = names.into_iter().map(String::as_str).collect();
    let named = names.into_iter().map(|program| (program, get_named(program, &sources)));
    control_plane.chain(named).map(|(program, path)| Ok((program, publish(program, &path?)?))).collect()
}

/// Like [`provide`], for every program that the tests of these suites need.
pub fn provide_for_tests(suites: &[Suite]) -> Result<BTreeMap<&str, PathBuf>> {
    provide(suites.iter().flat_map(|suite| suite.tools.iter().chain(&suite.test_tools)))
}

/// Gets a program that a suite's manifest names. Unless it has a module here, it comes from `PATH` or from
/// the conda-forge package of the same name.
fn get_named(program: &str, sources: &Sources) -> Result<PathBuf> {
    if let Some(sdk) = vendor_sdk::ALL.iter().find(|sdk| sdk.program == program) {
        return sdk.get(sources);
    }
    match program {
        cloud_init::PROGRAM => cloud_init::get(sources),
        kubeadm::PROGRAM => kubeadm::get(sources),
        moto::PROGRAM => moto::get(sources),
        netplan::PROGRAM => netplan::get(sources),
        promtool::PROGRAM => promtool::get(sources),
        vcsim::PROGRAM => vcsim::get(sources),
        _ => match find(sources.assets.iter().chain(&sources.path), program) {
            Some(path) => Ok(path),
            None => {
                conda::create(&format!("conda-{program}"), program, program, &sources.path, &sources.cache)
            }
        },
    }
}

/// The folder with a link to each program that has been provided.
pub fn links() -> Result<PathBuf> {
    Ok(cargo::target_dir()?.join("tools"))
}

fn publish(program: &str, path: &Path) -> Result<PathBuf> {
    let (path, links) = (std::path::absolute(path)?, links()?);
    link(&path, &links, program).with_context(|| format!("link {program} into {}", links.display()))?;
    Ok(path)
}

/// Gets kubectl, whose built-in kustomize renders a release.
pub fn kubectl() -> Result<PathBuf> {
    let [.., kubectl] = &TOOLS;
    Sources::from_environment()?.get(kubectl)
}

/// Runs the linters of the dependencies, the Python and Go code, and the shell scripts.
pub fn lint() -> Result<()> {
    let sources = Sources::from_environment()?;
    cargo_deny::lint(&sources)?;
    python::lint(&sources)?;
    vcsim::lint(&sources)?;
    shellcheck::lint(&sources)
}

/// The places that a program may come from, in order of preference.
struct Sources {
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    /// The root of the file system. Tests replace it.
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

/// Replaces the link atomically, because a running test may be using it.
fn link(target: &Path, directory: &Path, name: &str) -> std::io::Result<()> {
    let link = directory.join(name);
    // If the folder of links is on PATH, the program was found through this very link.
    if link == target {
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!(".{name}.{}", process::id()));
    symlink(target, &draft)?;
    fs::rename(draft, link)
}

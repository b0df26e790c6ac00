//! kubeadm, whose `config validate` checks the cluster templates. The tests run no other command of it.

use std::path::PathBuf;

use anyhow::Result;

use super::release::Project;
use super::{Sources, Tool};

pub const PROGRAM: &str = "kubeadm";

/// It comes with the API server, so it costs no further download from conda-forge.
pub fn get(sources: &Sources) -> Result<PathBuf> {
    sources.get(&Tool { program: PROGRAM, conda_package: "kubernetes-server", project: Project::Kubernetes })
}

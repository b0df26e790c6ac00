//! Finds the cluster that the process runs against.

use std::env;
use std::fmt::{self, Display, Formatter};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};
use serde::Serialize;
use tower::BoxError;

use super::Endpoint;
use super::endpoint::describe_kubeconfig_error;

/// Why there is no client for the cluster that the process runs against.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("cannot use the pod's service account: {0}")]
    ServiceAccount(String),
    #[error("this is not a pod, and there is no kubeconfig; pass --kubeconfig or set KUBECONFIG")]
    NoCluster,
    #[error("cannot set up the Kubernetes client")]
    Client(#[from] BoxError),
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        Self::Kubeconfig(describe_kubeconfig_error(&error))
    }
}

/// The API server that a command uses, and how it was chosen.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct ClusterName {
    pub server: String,
    /// `None` for the pod's own cluster.
    pub context: Option<String>,
}

impl Display for ClusterName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.context {
            Some(context) => write!(f, "the API server at {}, of the context {context}", self.server),
            None => write!(f, "the API server at {}, with this pod's service account", self.server),
        }
    }
}

/// Finds the cluster as Go controllers do: the flag, `KUBECONFIG`, the pod, then `~/.kube/config`.
pub(crate) fn discover(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<(Endpoint, ClusterName), ConnectError> {
    let named = match kubeconfig {
        Some(path) => Some(Kubeconfig::read_from(path)?),
        None => from_environment()?,
    };
    let kubeconfig = match named {
        Some(kubeconfig) => kubeconfig,
        None => match Config::incluster() {
            Ok(config) if context.is_none() => {
                let endpoint = Endpoint::new(config, None).map_err(ConnectError::ServiceAccount)?;
                let server = endpoint.host_and_port();
                return Ok((endpoint, ClusterName { server, context: None }));
            }
            _ => Kubeconfig::read().map_err(|error| match error {
                KubeconfigError::FindPath | KubeconfigError::ReadConfig(..) => ConnectError::NoCluster,
                other => other.into(),
            })?,
        },
    };
    let endpoint = Endpoint::from_kubeconfig(&kubeconfig, context).map_err(ConnectError::Kubeconfig)?;
    let (server, context) =
        (endpoint.host_and_port(), context.map(String::from).or(kubeconfig.current_context));
    Ok((endpoint, ClusterName { server, context }))
}

/// Merges the files in `KUBECONFIG`. As with kubectl, some of them may be missing.
fn from_environment() -> Result<Option<Kubeconfig>, KubeconfigError> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let paths = env::split_paths(&list).filter(|path| *path != PathBuf::new());
    let (missing, others): (Vec<_>, Vec<_>) = paths.map(Kubeconfig::read_from).partition(
        |read| matches!(read, Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound),
    );
    // If all are missing, that is the error. Going on to another cluster could change the wrong machines.
    let files = if others.is_empty() { missing } else { others };
    files.into_iter().reduce(|merged, next| merged?.merge(next?)).transpose()
}

//! Clients for Kubernetes API servers, with timeouts and size limits, which kube does not set.

mod limits;
pub mod remote;
mod throttle;
pub mod untyped;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use keelson_cloud::{is_loopback, not_found};
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde::Serialize;

pub(crate) use self::limits::Limits;
pub(crate) use self::throttle::Throttle;
use crate::describe;

/// Why there is no client for the cluster that the process runs against.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("this is not a pod, and there is no kubeconfig; pass --kubeconfig or set KUBECONFIG")]
    NoCluster,
    #[error("cannot set up the Kubernetes client")]
    Client(#[from] kube::Error),
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        Self::Kubeconfig(describe_kubeconfig_error(&error))
    }
}

/// Describes an error in a kubeconfig. The YAML parser's own message would quote the file, which holds
/// credentials.
fn describe_kubeconfig_error(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(error) = error else { return describe(error) };
    let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    format!("it is not a valid kubeconfig{}", place.unwrap_or_default())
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

/// The host and the port. The rest of the URL could hold credentials.
pub(crate) fn address(config: &Config) -> String {
    let url = &config.cluster_url;
    format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443))
}

/// Finds the cluster as Go controllers do: the flag, `KUBECONFIG`, the pod, then `~/.kube/config`.
pub(crate) async fn discover(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<(Config, ClusterName), ConnectError> {
    let named = match kubeconfig {
        Some(path) => Some(Kubeconfig::read_from(path)?),
        None => Kubeconfig::from_env()?,
    };
    let kubeconfig = match named {
        Some(kubeconfig) => kubeconfig,
        None => match Config::incluster() {
            Ok(config) if context.is_none() => {
                let server = address(&config);
                return Ok((config, ClusterName { server, context: None }));
            }
            _ => Kubeconfig::read().map_err(|error| match error {
                KubeconfigError::FindPath | KubeconfigError::ReadConfig(..) => ConnectError::NoCluster,
                other => other.into(),
            })?,
        },
    };
    let contexts = kubeconfig.contexts.iter().map(|context| &context.name);
    if let Some(context) = context.filter(|name| contexts.clone().all(|known| known != name)) {
        return Err(ConnectError::Kubeconfig(not_found("context", context, contexts)));
    }
    let context = context.map(String::from).or_else(|| kubeconfig.current_context.clone());
    let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    let server = address(&config);
    Ok((config, ClusterName { server, context }))
}

/// Builds a client that sends each request once, within the given limits.
pub(crate) fn connect(mut config: Config, user_agent: &str, limits: &Limits) -> Result<Client, kube::Error> {
    // kube would resend any request on a 503 or 504, including a create, for minutes. The pass is retried
    // instead.
    config.default_retry = false;
    if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    if let Ok(user_agent) = user_agent.parse() {
        config.headers.push((http::header::USER_AGENT, user_agent));
    }
    Ok(ClientBuilder::try_from(config)?.with_layer(limits).build())
}

#[cfg(test)]
mod tests;

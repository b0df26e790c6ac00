//! Turns a context of a kubeconfig into an API server's address, proxy and credentials.
//!
//! kube can do this too, but it then applies its own reading of `NO_PROXY`, and fails on a list that Go accepts.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_cloud::{not_found, parse_proxy, proxy_for};
use kube::Config;
use kube::config::{Cluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::credentials::{Credentials, inline_or_file, non_empty};
use crate::describe;

/// How to reach one API server. Clones share their credentials.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// The URL and the TLS settings, and the few credentials that `credentials` leaves to kube.
    pub(super) config: Config,
    pub(super) proxy: Option<Url>,
    /// The address to connect to instead of the URL's host.
    pub(super) address: Option<IpAddr>,
    pub(super) credentials: Arc<Credentials>,
}

impl Endpoint {
    /// Loads the credentials, which may run an exec plugin.
    pub(super) fn new(mut config: Config, proxy: Option<Url>) -> Result<Self, String> {
        let credentials = Arc::new(Credentials::take_from(&mut config.auth_info)?);
        Ok(Self { config, proxy, address: None, credentials })
    }

    /// The endpoint of a context, or else of the current one. The error quotes no credential.
    pub(super) fn from_kubeconfig(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Self, String> {
        let context = non_empty(context.or(kubeconfig.current_context.as_deref()));
        let contexts = kubeconfig.contexts.iter().map(|it| (&it.name, &it.context));
        let context = find("context", context.ok_or("it has no current-context")?, contexts)?;
        let cluster =
            find("cluster", &context.cluster, kubeconfig.clusters.iter().map(|it| (&it.name, &it.cluster)))?;

        let server = server(&cluster)?;
        let mut config = Config::new(server.as_str().parse().map_err(|_| "its `server` is not a URL")?);
        config.root_cert = authorities(&cluster)?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name = non_empty(cluster.tls_server_name.as_deref()).map(String::from);
        if let Some(namespace) = non_empty(context.namespace.as_deref()) {
            config.default_namespace = namespace.into();
        }
        if let Some(user) = non_empty(context.user.as_deref()) {
            config.auth_info =
                find("user", user, kubeconfig.auth_infos.iter().map(|it| (&it.name, &it.auth_info)))?;
        }
        if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some((&cluster).try_into().map_err(|error| describe_kubeconfig_error(&error))?);
        }
        // As with kubectl, the kubeconfig's own proxy is used whatever `NO_PROXY` says, and for loopback too.
        let proxy = match non_empty(cluster.proxy_url.as_deref()) {
            Some(proxy) => parse_proxy("its `proxy-url`", proxy).map(Some),
            None => proxy_for(&server),
        };
        Self::new(config, proxy.map_err(|error| error.to_string())?)
    }

    pub(super) fn port(&self) -> u16 {
        let url = &self.config.cluster_url;
        url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 })
    }

    /// The rest of the URL is left out, because it could hold credentials.
    pub fn host_and_port(&self) -> String {
        format!("{}:{}", self.config.cluster_url.host().unwrap_or_default(), self.port())
    }
}

fn find<'a, T: Clone + Default + 'a>(
    what: &str,
    name: &str,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)> + Clone,
) -> Result<T, String> {
    match entries.clone().find(|(known, _)| *known == name) {
        Some((_, entry)) => Ok(entry.clone().unwrap_or_default()),
        None => Err(not_found(what, name, entries.map(|(known, _)| known))),
    }
}

fn server(cluster: &Cluster) -> Result<Url, &'static str> {
    let server = non_empty(cluster.server.as_deref()).ok_or("its cluster has no `server`")?;
    let url = if server.contains("://") { server.parse() } else { format!("https://{server}").parse() };
    url.ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https")).ok_or("its `server` is not a URL")
}

/// Returns `None` if the system's CAs are to be trusted.
fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let (inline, file) =
        (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    let Some(pem) = inline_or_file("certificate-authority", inline, file)? else { return Ok(None) };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|der| Some(der.ok()?.to_vec()));
    let certificates = certificates.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    Ok(Some(certificates.ok_or("its `certificate-authority` is not a PEM certificate")?))
}

/// Describes an error in a kubeconfig. The YAML parser's own message would quote the file, which holds
/// credentials.
pub(super) fn describe_kubeconfig_error(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(error) = error else { return describe(error) };
    let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    format!("it is not a valid kubeconfig{}", place.unwrap_or_default())
}

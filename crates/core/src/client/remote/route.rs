//! Overrides for how a cluster is reached.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::validation::{KubeconfigRefused, malformed, validate};
use crate::client::Endpoint;

/// Where a kubeconfig is in its Secret, and which of its settings are overridden.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The key in the Secret's data. The default is Cluster API's `value`.
    pub data_key: &'static str,
    /// Replaces the kubeconfig's server. As in Go, `https://` may be left out.
    pub server: Option<String>,
    /// The address to connect to instead of the server's host. The port, the Host header and the TLS name do
    /// not change.
    pub address: Option<IpAddr>,
    /// CAs to trust in addition to the kubeconfig's inline CA. They are not used if it has none.
    pub authorities: Authorities,
}

/// CA certificates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Authorities(Arc<[Vec<u8>]>);

impl Authorities {
    /// Reads the certificates of a PEM file. Returns `None` if the file is damaged or has none.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let certificates = CertificateDer::pem_slice_iter(pem).map(|der| Some(der.ok()?.to_vec()));
        certificates.collect::<Option<Arc<[_]>>>().filter(|all| !all.is_empty()).map(Self)
    }
}

impl Default for Route {
    fn default() -> Self {
        Self { data_key: "value", server: None, address: None, authorities: Authorities::default() }
    }
}

impl Route {
    pub(super) fn configure(&self, kubeconfig: &[u8]) -> Result<Endpoint, KubeconfigRefused> {
        let mut kubeconfig = validate(kubeconfig)?;
        if let Some(server) = &self.server {
            let url = if server.contains("://") { server.clone() } else { format!("https://{server}") };
            if !url.starts_with("https://") {
                return Err(malformed("the server that overrides its own is not an https:// URL"));
            }
            for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
                cluster.server = Some(url.clone());
            }
        }
        let mut endpoint = Endpoint::from_kubeconfig(&kubeconfig, None).map_err(malformed)?;
        if let Some(roots) = &mut endpoint.config.root_cert {
            roots.extend_from_slice(&self.authorities.0);
        }
        endpoint.address = self.address;
        Ok(endpoint)
    }
}

//! TLS for the metrics listener and the webhook.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::ResolvesServerCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

#[derive(Args, Debug)]
pub(super) struct TlsFlags {
    /// Oldest TLS version that the listeners accept
    #[arg(long, value_enum, default_value = "VersionTLS12", value_name = "VERSION")]
    tls_min_version: MinVersion,
    /// TLS 1.2 cipher suites that the listeners accept, by their IANA names [default: all that are safe]
    #[arg(long, value_delimiter = ',', value_name = "SUITES")]
    tls_cipher_suites: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum MinVersion {
    // Older versions are not implemented, so they mean TLS 1.2.
    #[value(name = "VersionTLS12", alias = "VersionTLS10", alias = "VersionTLS11")]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}

impl TlsFlags {
    /// An acceptor with a new self-signed certificate.
    pub fn self_signed(&self) -> Result<TlsAcceptor, BoxError> {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let certified = CertifiedKey::from_der(vec![identity.cert.der().clone()], key, &default_provider())?;
        self.acceptor(Arc::new(SingleCertAndKey::from(certified)))
    }

    pub fn acceptor(&self, certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, BoxError> {
        let mut provider = default_provider();
        provider.cipher_suites.retain(|suite| self.allows(*suite));
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        Ok(Arc::new(config).into())
    }

    /// As in Go, the suites of TLS 1.3 are not configurable.
    fn allows(&self, suite: SupportedCipherSuite) -> bool {
        let named = |name: &String| suite.suite().as_str() == Some(name.trim());
        suite.tls13().is_some()
            || self.tls_min_version == MinVersion::Tls12
                && (self.tls_cipher_suites.iter().all(String::is_empty)
                    || self.tls_cipher_suites.iter().any(named))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tls12_suites(tls_min_version: MinVersion, names: &[&str]) -> Vec<&'static str> {
        let flags =
            TlsFlags { tls_min_version, tls_cipher_suites: names.iter().map(ToString::to_string).collect() };
        let suites = flags.self_signed().unwrap().config().crypto_provider().cipher_suites.clone();
        suites
            .iter()
            .filter(|suite| suite.tls13().is_none())
            .filter_map(|suite| suite.suite().as_str())
            .collect()
    }

    #[test]
    fn the_flags_narrow_what_tls_1_2_may_use() {
        let one = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";
        assert!(tls12_suites(MinVersion::Tls12, &[]).len() > 1);
        assert_eq!(tls12_suites(MinVersion::Tls12, &[one, "TLS_RSA_WITH_RC4_128_SHA"]), [one]);
        assert!(tls12_suites(MinVersion::Tls13, &[one]).is_empty());
    }
}

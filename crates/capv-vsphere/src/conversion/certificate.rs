//! The webhook's certificate, which cert-manager replaces while the process runs.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tower::BoxError;
use tracing::warn;

/// Reads the certificate again for each handshake. That is cheap, because an API server makes few.
#[derive(Debug)]
pub(super) struct ReloadingCertificate {
    files: Files,
    /// Used while the files are invalid, for example when only one of the two has been replaced.
    last_good: Mutex<Arc<CertifiedKey>>,
}

#[derive(Debug)]
pub(super) struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    fn read(&self) -> Result<Arc<CertifiedKey>, String> {
        let read = || -> Result<_, BoxError> {
            let chain = CertificateDer::pem_file_iter(&self.certificate)?.collect::<Result<_, _>>()?;
            // The parser's error could quote the key.
            let key =
                PrivateKeyDer::from_pem_file(&self.key).map_err(|_| "the key file has no PEM private key")?;
            Ok(CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider())?)
        };
        let (certificate, key) = (self.certificate.display(), self.key.display());
        read().map(Arc::new).map_err(|error| format!("cannot use {certificate} with {key}: {error}"))
    }
}

impl ReloadingCertificate {
    pub fn new(files: Files) -> Result<Self, String> {
        Ok(Self { last_good: files.read()?.into(), files })
    }
}

impl ResolvesServerCert for ReloadingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut last_good = self.last_good.lock();
        match self.files.read() {
            Ok(current) => *last_good = current,
            Err(error) => warn!(error, "keeping the webhook's previous certificate"),
        }
        Some(Arc::clone(&last_good))
    }
}

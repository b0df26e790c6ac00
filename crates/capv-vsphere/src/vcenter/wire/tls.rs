//! Recognises a vCenter by its certificate's thumbprint.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, OtherError, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::vcenter::Error;
use crate::vcenter::endpoint::Thumbprint;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
/// Loaded only once a thumbprint fails to match. An image may have no roots at all.
static SYSTEM: LazyLock<Option<Verifier>> = LazyLock::new(|| Verifier::new(Arc::clone(&PROVIDER)).ok());

pub fn config(thumbprint: Option<Thumbprint>) -> Result<ClientConfig, rustls::Error> {
    Ok(ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(thumbprint)))
        .with_no_client_auth())
}

/// The verdict on the certificate, if that is what broke the connection.
pub fn mismatch(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) = error.downcast_ref() {
        return other.0.downcast_ref().cloned();
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>() {
        Some(error) => mismatch(error.get_ref()?),
        None => mismatch(error.source()?),
    }
}

#[derive(Debug)]
struct Pinned(Option<Thumbprint>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(wanted) = &self.0 else { return Ok(ServerCertVerified::assertion()) };
        let actual = wanted.counterpart(leaf);
        if actual == *wanted {
            return Ok(ServerCertVerified::assertion());
        }
        let trusted = SYSTEM
            .as_ref()
            .and_then(|system| system.verify_server_cert(leaf, intermediates, name, ocsp, now).ok());
        trusted.ok_or_else(|| {
            let verdict = Error::Certificate { actual: actual.to_string() };
            CertificateError::Other(OtherError(Arc::new(verdict))).into()
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vcenter::Endpoint;

    #[test]
    fn a_certificate_passes_by_its_thumbprint_and_a_mismatch_shows_the_right_one() {
        const SHA1_OF_ABC: &str = "A9:99:3E:36:47:06:81:6A:BA:3E:25:71:78:50:C2:6C:9C:D0:D8:9D";
        let verify = |thumbprint: &str| {
            let pinned = Pinned(Endpoint::parse("localhost", thumbprint).unwrap().thumbprint);
            let name = "localhost".try_into().unwrap();
            pinned.verify_server_cert(&b"abc"[..].into(), &[], &name, &[], UnixTime::now())
        };
        assert!(verify(SHA1_OF_ABC).is_ok() && verify("").is_ok());
        let error = std::io::Error::other(verify(&"0".repeat(40)).unwrap_err());
        assert_eq!(mismatch(&error), Some(Error::Certificate { actual: SHA1_OF_ABC.into() }));
    }
}

//! Verifies a vCenter's certificate by its thumbprint or its CA.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, OtherError, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::vcenter::trust::Thumbprint;
use crate::vcenter::{Error, ObservedCertificate, Trust};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
/// The system's CAs. They are loaded only if no thumbprint or configured CA matches, and a container image
/// may have none.
static SYSTEM: LazyLock<Option<Verifier>> = LazyLock::new(|| Verifier::new(Arc::clone(&PROVIDER)).ok());

/// If `observed` is given, the certificate is stored there and every handshake is aborted.
pub fn config(
    trust: Trust,
    observed: Option<Arc<OnceLock<ObservedCertificate>>>,
) -> Result<ClientConfig, rustls::Error> {
    Ok(ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { trust, observed }))
        .with_no_client_auth())
}

/// Returns the certificate error, if that is what caused `error`.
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
struct Pinned {
    trust: Trust,
    observed: Option<Arc<OnceLock<ObservedCertificate>>>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let accepts = |verifier: &dyn ServerCertVerifier| {
            verifier.verify_server_cert(leaf, intermediates, name, ocsp, now).is_ok()
        };
        // Building this verifier fails if no CA is configured.
        let own_authorities = || {
            WebPkiServerVerifier::builder_with_provider(self.trust.roots().into(), Arc::clone(&PROVIDER))
                .build()
        };
        let is_trusted = self.trust.has_thumbprint_of(leaf)
            || own_authorities().is_ok_and(|verifier| accepts(&*verifier))
            || SYSTEM.as_ref().is_some_and(|system| accepts(system));
        let refusal = (!is_trusted).then(|| self.trust.refusal(leaf));
        if let Some(observed) = &self.observed {
            observed.get_or_init(|| ObservedCertificate {
                thumbprint: Thumbprint::sha256(leaf).to_string(),
                refusal,
            });
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        match refusal {
            Some(refusal) => Err(CertificateError::Other(OtherError(Arc::new(refusal))).into()),
            None => Ok(ServerCertVerified::assertion()),
        }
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

    #[test]
    fn a_certificate_passes_by_its_thumbprint_and_a_mismatch_shows_the_right_one() {
        const SHA1_OF_ABC: &str = "A9:99:3E:36:47:06:81:6A:BA:3E:25:71:78:50:C2:6C:9C:D0:D8:9D";
        let verify = |thumbprint: &str| {
            let mut pinned = Pinned { trust: Trust::default(), observed: None };
            pinned.trust.add_thumbprint(thumbprint).unwrap();
            let name = "localhost".try_into().unwrap();
            pinned.verify_server_cert(&b"abc"[..].into(), &[], &name, &[], UnixTime::now())
        };
        assert!(verify(SHA1_OF_ABC).is_ok() && verify("").is_err());
        let error = std::io::Error::other(verify(&"0".repeat(40)).unwrap_err());
        assert_eq!(mismatch(&error), Some(Error::Certificate { actual: SHA1_OF_ABC.into() }));
    }
}

//! Certificates or public keys together with their private key, as PEM.

use std::fmt;

use pem::Pem;
use rcgen::PublicKeyData;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};

use crate::key::PrivateKey;
use crate::{Error, text};

/// Validated PEM text with LF line endings. An RSA key is always converted to PKCS#1.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    /// One or more certificates or, for service accounts, public keys.
    pub certificate: String,
    /// The private key, if it is available.
    pub key: Option<String>,
}

impl Pair {
    /// A new key for signing service-account tokens, with its PKIX public key.
    pub fn generate_service_account() -> Result<Self, Error> {
        let key = PrivateKey::generate()?;
        let public = Pem::new("PUBLIC KEY", key.signer.subject_public_key_info());
        Ok(Self { certificate: text::encode(&[public]), key: Some(key.pem) })
    }

    /// Parses service-account keys. As in the API server, `public` may hold public keys or certificates.
    pub fn parse_service_account(public: &[u8], key: Option<&[u8]>) -> Result<Self, Error> {
        let blocks =
            text::blocks(public, |label| label == text::CERTIFICATE || label.ends_with("PUBLIC KEY"));
        let public_keys: Option<Vec<_>> = blocks.iter().map(public_key).collect();
        let public_keys = public_keys.filter(|keys| !keys.is_empty()).ok_or(Error::BadPublicKey)?;
        let key = key.map(PrivateKey::parse).transpose()?;
        if key.as_ref().is_some_and(|key| !public_keys.iter().any(|raw| raw == key.signer.public_key_raw())) {
            return Err(Error::KeyMismatch);
        }
        Ok(Self { certificate: text::encode(&blocks), key: key.map(|key| key.pem) })
    }
}

fn public_key(block: &Pem) -> Option<Vec<u8>> {
    let info = match block.tag() {
        "RSA PUBLIC KEY" => return Some(block.contents().into()),
        text::CERTIFICATE => X509Certificate::from_der(block.contents()).ok()?.1.tbs_certificate.subject_pki,
        _ => SubjectPublicKeyInfo::from_der(block.contents()).ok()?.1,
    };
    Some(info.subject_public_key.data.into_owned())
}

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pair").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

//! Private keys.

use pem::Pem;
use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use x509_parser::der_parser::parse_der;

use crate::{Error, text};

pub struct PrivateKey {
    pub signer: KeyPair,
    /// The key as PEM. An RSA key is always in PKCS#1 form, because e2d and older Go programs read no other.
    pub pem: String,
}

impl PrivateKey {
    pub fn generate() -> Result<Self, Error> {
        let signer = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)
            .map_err(|_| Error::Failed("generate a key"))?;
        let block = pkcs1(&signer).ok_or(Error::Failed("encode a key"))?;
        Ok(Self { signer, pem: text::encode(&[block]) })
    }

    /// Reads PKCS#1, PKCS#8 or SEC 1.
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        let blocks = text::blocks(pem, |label| label.ends_with("PRIVATE KEY"));
        let block = blocks.into_iter().next().ok_or(Error::BadPrivateKey)?;
        let signer = KeyPair::try_from(block.contents()).map_err(|_| Error::BadPrivateKey)?;
        let block = pkcs1(&signer).unwrap_or(block);
        Ok(Self { signer, pem: text::encode(&[block]) })
    }
}

/// An RSA key in PKCS#8 holds its PKCS#1 form as the third of three fields.
fn pkcs1(key: &KeyPair) -> Option<Pem> {
    let (_, outer) = parse_der(key.serialized_der()).ok().filter(|_| key.is_compatible(&PKCS_RSA_SHA256))?;
    let [_version, algorithm, inner, ..] = outer.as_sequence().ok()?.as_slice() else { return None };
    algorithm.as_sequence().ok()?;
    Some(Pem::new("RSA PRIVATE KEY", inner.as_slice().ok()?))
}

//! What a vCenter's certificate is checked against.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Error, Result};

/// The accepted thumbprints and CAs. A certificate must match any one of them, or be from a CA that the
/// system trusts. The check cannot be turned off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trust {
    thumbprints: BTreeSet<Thumbprint>,
    /// The certificates of the CAs, in DER.
    authorities: BTreeSet<Vec<u8>>,
}

/// The certificate that a server has presented.
#[derive(Clone, Debug)]
pub struct ObservedCertificate {
    /// Its SHA-256 thumbprint.
    pub thumbprint: String,
    /// Set if the certificate would not be accepted.
    pub refusal: Option<Error>,
}

impl Trust {
    /// Blank text adds nothing.
    pub fn add_thumbprint(&mut self, text: &str) -> Result<()> {
        self.thumbprints.extend(Thumbprint::parse(text)?);
        Ok(())
    }

    /// Blank text adds nothing.
    pub fn add_authorities(&mut self, pem: &str) -> Result<()> {
        let invalid = || Error::Invalid("the CA must be one or more certificates in PEM".into());
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let found = found.map_err(|_| invalid())?;
        let (_, unusable) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
        if unusable > 0 || found.is_empty() != pem.trim().is_empty() {
            return Err(invalid());
        }
        self.authorities.extend(found.iter().map(|certificate| certificate.to_vec()));
        Ok(())
    }

    pub fn extend(&mut self, other: &Self) {
        self.thumbprints.extend(other.thumbprints.iter().cloned());
        self.authorities.extend(other.authorities.iter().cloned());
    }

    /// Whether only the system's CAs count.
    pub fn is_empty(&self) -> bool {
        self.thumbprints.is_empty() && self.authorities.is_empty()
    }

    pub(super) fn has_thumbprint_of(&self, certificate: &[u8]) -> bool {
        self.thumbprints.iter().any(|wanted| *wanted == wanted.same_algorithm(certificate))
    }

    pub(super) fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().map(|der| CertificateDer::from(&der[..])));
        roots
    }

    /// The error for a certificate that is not accepted. It shows the thumbprint in the configured algorithm,
    /// so that the two can be compared.
    pub(super) fn refusal(&self, certificate: &[u8]) -> Error {
        let given = self.thumbprints.first();
        let actual =
            given.map_or_else(|| Thumbprint::sha256(certificate), |it| it.same_algorithm(certificate));
        Error::Certificate { actual: actual.to_string() }
    }
}

/// The SHA-1 or SHA-256 digest of a certificate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thumbprint(Vec<u8>);

impl Thumbprint {
    const SHA1_BYTES: usize = 20;
    const SHA256_BYTES: usize = 32;

    pub fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        let bytes = hex::decode(text.replace(':', "")).ok();
        let bytes = bytes.filter(|bytes| [Self::SHA1_BYTES, Self::SHA256_BYTES].contains(&bytes.len()));
        let invalid =
            || Error::Invalid("the thumbprint must be 40 (SHA-1) or 64 (SHA-256) hexadecimal digits".into());
        Ok(Some(Self(bytes.ok_or_else(invalid)?)))
    }

    pub fn sha256(certificate: &[u8]) -> Self {
        Self(digest(&SHA256, certificate).as_ref().to_vec())
    }

    /// The thumbprint of `certificate`, by the same algorithm as this one.
    fn same_algorithm(&self, certificate: &[u8]) -> Self {
        let algorithm = if self.0.len() == Self::SHA1_BYTES { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
        Self(digest(algorithm, certificate).as_ref().to_vec())
    }
}

impl Display for Thumbprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::testing::seeded;
    use super::*;

    #[test]
    fn a_malformed_thumbprint_or_ca_is_an_error_and_a_blank_one_is_none() {
        let mut trust = Trust::default();
        for text in [":", "AB:CD", &"g".repeat(40), &"a".repeat(41)] {
            assert!(trust.add_thumbprint(text).is_err(), "{text}");
        }
        for text in ["YWJj", "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n"] {
            assert!(trust.add_authorities(text).is_err(), "{text}");
        }
        assert_eq!((trust.add_thumbprint(" \n"), trust.add_authorities("\n")), (Ok(()), Ok(())));
        assert!(trust.is_empty());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn case_and_colons_do_not_matter(certificate: Vec<u8>, is_sha1: bool) {
            let thumbprint = Thumbprint(vec![0; if is_sha1 { 20 } else { 32 }]).same_algorithm(&certificate);
            let text = thumbprint.to_string();
            for form in [text.to_lowercase(), text.replace(':', ""), format!("{text}\r\n")] {
                prop_assert_eq!(Thumbprint::parse(&form), Ok(Some(thumbprint.clone())));
            }
        }
    }
}

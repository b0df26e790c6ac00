//! What can be wrong with keys and certificates.

use jiff::Timestamp;

/// Why key material cannot be read or made. No message quotes its input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The certificate is missing or damaged.
    #[error("the certificate is not an X.509 certificate in PEM form")]
    BadCertificate,
    /// The public key is missing or damaged.
    #[error("the public key is neither a public key nor a certificate in PEM form")]
    BadPublicKey,
    /// The private key is missing, damaged, encrypted or too weak.
    #[error(
        "the private key is not an unencrypted RSA (2048 bits or more), ECDSA or Ed25519 key in PEM form"
    )]
    BadPrivateKey,
    /// The private key does not match the certificate or public key.
    #[error("the private key does not belong to the certificate or public key beside it")]
    KeyMismatch,
    /// The certificate is not marked as a CA.
    #[error("the certificate is not that of a certificate authority")]
    NotAnAuthority,
    /// Only the CA's certificate is available, without its key.
    #[error("the certificate authority has no private key to sign with")]
    NoPrivateKey,
    /// The CA has expired, so nothing that it signs would be accepted.
    #[error("the certificate authority expired at {0}")]
    Expired(Timestamp),
    /// The CA's subject cannot be reproduced byte for byte as the issuer of a new certificate.
    #[error("the certificate authority's subject repeats an attribute or has an unusual encoding")]
    UnsupportedSubject,
    /// The kubeconfig is invalid. The text says how.
    #[error("the kubeconfig {0}")]
    BadKubeconfig(&'static str),
    /// A library call failed. The text names the attempt.
    #[error("could not {0}")]
    Failed(&'static str),
}

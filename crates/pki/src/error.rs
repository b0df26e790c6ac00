//! What can be wrong with keys and certificates.

use jiff::Timestamp;

/// Why key material cannot be read or made. No message quotes its input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No certificate is there, or one is damaged.
    #[error("the certificate is not an X.509 certificate in PEM form")]
    BadCertificate,
    /// No public key is there, or one is damaged.
    #[error("the public key is neither a public key nor a certificate in PEM form")]
    BadPublicKey,
    /// No private key is there, or it is damaged, encrypted or too weak.
    #[error(
        "the private key is not an unencrypted RSA (2048 bits or more), ECDSA or Ed25519 key in PEM form"
    )]
    BadPrivateKey,
    /// The two halves do not belong together.
    #[error("the private key does not belong to the certificate or public key beside it")]
    KeyMismatch,
    /// The certificate says that it may not sign others.
    #[error("the certificate is not that of a certificate authority")]
    NotAnAuthority,
    /// The authority is known by its certificate alone.
    #[error("the certificate authority has no private key to sign with")]
    NoPrivateKey,
    /// Nothing that the authority signs would be accepted.
    #[error("the certificate authority expired at {0}")]
    Expired(Timestamp),
    /// The authority's name cannot be repeated byte for byte as an issuer.
    #[error("the certificate authority's subject repeats an attribute or has an unusual encoding")]
    UnsupportedSubject,
    /// The kubeconfig has the stated fault.
    #[error("the kubeconfig {0}")]
    BadKubeconfig(&'static str),
    /// A library failed at the stated step.
    #[error("could not {0}")]
    Failed(&'static str),
}

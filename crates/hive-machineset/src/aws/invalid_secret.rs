//! Why a Secret with AWS credentials cannot be used.

/// The messages never quote a value from the Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSecret {
    #[error("{0}")]
    Malformed(String),
    #[error("it sets `{0}`, which is not allowed; give only access keys, and roles to assume with them")]
    Forbidden(&'static str),
}

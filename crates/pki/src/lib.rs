//! Certificate authorities, client certificates and kubeconfigs. It does no I/O and reads no clock.
//!
//! New keys are RSA 2048. Generating a key is slow, so async callers should use `spawn_blocking`.

mod authority;
mod error;
mod key;
pub mod kubeconfig;
mod pair;
mod text;

pub use authority::{Authority, Subject};
pub use error::Error;
pub use pair::Pair;

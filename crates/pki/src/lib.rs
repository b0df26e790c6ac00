//! Certificate authorities, client certificates and kubeconfigs. It does no I/O and reads no clock.
//!
//! New keys are RSA 2048. Making one takes long enough that async callers should do it on another thread.

mod authority;
mod error;
mod key;
pub mod kubeconfig;
mod pair;
mod text;

pub use authority::{Authority, Subject};
pub use error::Error;
pub use pair::Pair;

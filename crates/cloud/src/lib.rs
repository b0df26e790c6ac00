//! The code that the cloud clients share. It does not depend on Kubernetes.
//!
//! A client describes its API by implementing [`Service`]. It builds each request with [`Http`], sends it
//! with [`Request::call`], and gets an [`Error`] that says whether the request may have taken effect.
//!
//! The transport is generic over the permit that a mutating call needs. Providers import `Http` and `Verb`
//! from `keelson_core::cloud`, where that permit is the one that the framework's gate issues.

mod cache;
mod error;
mod file;
mod json;
mod observer;
mod proxy;
mod redact;
mod reply_buffer;
mod secret;
mod suggest;
mod transport;
mod url;

pub use self::cache::TtlCache;
pub use self::error::{CloudError, Error, Refusal, Service, TransportError, describe};
pub use self::file::{FileError, read_text_file};
pub use self::json::{decode, nullable};
pub use self::observer::{Call, observe_calls};
pub use self::proxy::{InvalidProxy, parse_proxy, proxy_for};
pub use self::redact::{excerpt, redact};
pub use self::reply_buffer::{ReplyBuffer, TooLarge};
pub use self::secret::{SecretError, secret_bytes, secret_text, secret_token};
pub use self::suggest::{did_you_mean, not_found};
pub use self::transport::{Gate, Http, Permit, Reply, Request, Success, Verb, header};
pub use self::url::{is_loopback, join};

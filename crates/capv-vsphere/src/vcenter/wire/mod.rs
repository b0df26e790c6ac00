//! From a request to bytes on a connection, and back.

pub mod http;
pub mod soap;
mod tls;
pub mod xml;

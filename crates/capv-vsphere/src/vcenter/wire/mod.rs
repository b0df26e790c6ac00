//! The wire protocol: XML, SOAP, HTTP and TLS.

pub mod http;
pub mod soap;
mod tls;
pub mod xml;

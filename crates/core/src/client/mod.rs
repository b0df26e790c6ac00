//! Clients for Kubernetes API servers.
//!
//! kube's default client differs from client-go in how it treats proxies, credentials and dead connections,
//! and it has no timeouts or size limits. So the layers below kube's `Client` are assembled here.

mod credentials;
mod dialer;
mod discovery;
mod endpoint;
mod exec_plugin;
mod limits;
pub mod remote;
mod throttle;
mod transport;
pub mod untyped;

use kube::Client;
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

pub(crate) use self::discovery::{ClusterName, ConnectError, discover};
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::limits::Limits;
pub(crate) use self::throttle::Throttle;
use self::transport::Transport;

/// Builds a client that sends each write once, within the given limits. It does not connect yet.
pub(crate) fn connect(endpoint: &Endpoint, user_agent: &str, limits: &Limits) -> Result<Client, BoxError> {
    let mut config = endpoint.config.clone();
    config.headers.push((http::header::USER_AGENT, user_agent.parse()?));
    let service = ServiceBuilder::new()
        .layer(limits)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(Transport::new(endpoint, limits)?);
    Ok(Client::new(service, config.default_namespace))
}

#[cfg(test)]
mod tests;

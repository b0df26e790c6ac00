//! Sends one request, once, within limits.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keelson_cloud::{Request, TransportError, bypass_proxy_for_loopback, describe};
use keelson_core::cloud::Http;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::tls;
use crate::vcenter::{Endpoint, Error, Result, Settings, Sighting};

/// Below vCenter's own limit, so that a change is not sent down a connection that is being closed.
const MAX_CONNECTION_IDLE: Duration = Duration::from_secs(20);

pub fn client(
    endpoint: &Endpoint,
    timeout: Duration,
    sighting: Option<Arc<OnceLock<Sighting>>>,
) -> Result<Http> {
    let failed = |error: &(dyn std::error::Error + 'static)| Error::NotSent(describe(error));
    let tls = tls::config(endpoint.trust.clone(), sighting).map_err(|error| failed(&error))?;
    let http =
        Http::new(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")), timeout, |client| {
            let client = client.tls_backend_preconfigured(tls).pool_idle_timeout(MAX_CONNECTION_IDLE);
            bypass_proxy_for_loopback(client, &endpoint.url)
        });
    http.map_err(|error| failed(&error))
}

pub type Reply = keelson_cloud::Reply<Error>;

pub async fn send(request: Request<'_>) -> Result<Reply> {
    request.send(|error| tls::mismatch(error)).await
}

impl From<TransportError> for Error {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::NotSent(cause) => Self::NotSent(cause),
            TransportError::NoReply(cause) => Self::NoReply(cause),
            TransportError::BadReply(cause) => Self::BadReply(cause),
        }
    }
}

/// Keeps a dead service from holding every worker for a whole timeout.
pub struct Breaker {
    pause: Duration,
    timeout: Duration,
    /// Until when calls fail at once, and with what.
    outage: Mutex<Option<(Instant, Error)>>,
}

impl Breaker {
    pub fn new(settings: &Settings) -> Self {
        Self { pause: settings.fail_fast, timeout: settings.timeout, outage: Mutex::default() }
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Reply> {
        if let Some((until, error)) = &mut *self.outage.lock() {
            if Instant::now() < *until {
                return Err(error.clone());
            }
            // This call alone finds out whether the service is back.
            *until = Instant::now() + self.timeout;
        }
        let reply = send(request).await;
        let error = reply.as_ref().map_or_else(Some, |reply| reply.body.as_ref().err());
        let outage = error.filter(|error| match error {
            Error::NoReply(cause) => cause == TransportError::TIMED_OUT,
            other => other.is_unreachable(),
        });
        *self.outage.lock() = outage.map(|error| (Instant::now() + self.pause, error.clone().of_read()));
        reply
    }
}

//! Sends HTTP requests to vCenter, without retries.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keelson_cloud::{Request, TransportError, describe};
use keelson_core::cloud::Http;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::tls;
use crate::vcenter::{Error, ObservedCertificate, Result, Settings, Trust};

/// This is below vCenter's own idle timeout, so that a mutating call is not sent on a connection that is
/// being closed.
const MAX_CONNECTION_IDLE: Duration = Duration::from_secs(20);

pub fn client(
    trust: &Trust,
    timeout: Duration,
    observed: Option<Arc<OnceLock<ObservedCertificate>>>,
) -> Result<Http> {
    let failed = |error: &(dyn std::error::Error + 'static)| Error::NotSent(describe(error));
    let tls = tls::config(trust.clone(), observed).map_err(|error| failed(&error))?;
    let http =
        Http::new(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")), timeout, |client| {
            client.tls_backend_preconfigured(tls).pool_idle_timeout(MAX_CONNECTION_IDLE)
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

/// Fails calls at once while a service is down, so that it does not block every worker for a whole timeout.
pub struct CircuitBreaker {
    pause: Duration,
    timeout: Duration,
    /// The time until which calls fail at once, and the error that they fail with.
    outage: Mutex<Option<(Instant, Error)>>,
}

impl CircuitBreaker {
    pub fn new(settings: &Settings) -> Self {
        Self { pause: settings.fail_fast, timeout: settings.timeout, outage: Mutex::default() }
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Reply> {
        if let Some((until, error)) = &mut *self.outage.lock() {
            if Instant::now() < *until {
                return Err(error.clone());
            }
            // Let only this call test whether the service is back.
            *until = Instant::now() + self.timeout;
        }
        let reply = send(request).await;
        let error = reply.as_ref().map_or_else(Some, |reply| reply.body.as_ref().err());
        let outage = error.filter(|error| match error {
            Error::NoReply(cause) => cause == TransportError::TIMED_OUT,
            other => other.is_unreachable(),
        });
        *self.outage.lock() = outage.map(|error| (Instant::now() + self.pause, error.clone().for_read()));
        reply
    }
}

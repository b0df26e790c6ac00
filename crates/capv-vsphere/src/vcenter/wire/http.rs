//! Sends one request, once, within limits.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keelson_core::cloud::{Http, Mishap, Request, SendError, TIMED_OUT, read_body};
use keelson_core::{describe, is_loopback};
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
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
            if endpoint.url.host_str().is_some_and(is_loopback) { client.no_proxy() } else { client }
        });
    http.map_err(|error| failed(&error))
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Apart from the rest, as a login can be granted by a reply that then breaks off.
    pub body: Result<Vec<u8>>,
}

pub async fn send(request: Request<'_>) -> Result<Reply> {
    let sort = |error| match &error {
        SendError::Http(cause) if let Some(mismatch) = tls::mismatch(cause) => mismatch,
        _ => Mishap::from(error).into(),
    };
    let mut response = request.send().await.map_err(sort)?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    Ok(Reply { status, headers, body: read_body(&mut response).await.map_err(Error::from) })
}

impl From<Mishap> for Error {
    fn from(mishap: Mishap) -> Self {
        match mishap {
            Mishap::NotSent(cause) => Self::NotSent(cause),
            Mishap::NoReply(cause) => Self::NoReply(cause),
            Mishap::BadReply(cause) => Self::BadReply(cause),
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
            Error::NoReply(cause) => cause == TIMED_OUT,
            other => other.is_unreachable(),
        });
        *self.outage.lock() = outage.map(|error| (Instant::now() + self.pause, error.clone().of_read()));
        reply
    }
}

//! Sends one request, once, within limits.

use std::time::Duration;

use keelson_core::{describe, is_loopback};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode};
use tokio::time::Instant;

use super::tls;
use crate::vcenter::{Endpoint, Error, Result, Settings};

const MAX_REPLY_BYTES: usize = 32 * 1024 * 1024;
/// Below vCenter's own limit, so that a change is not sent down a connection that is being closed.
const MAX_CONNECTION_IDLE: Duration = Duration::from_secs(20);

pub fn client(endpoint: &Endpoint, timeout: Duration) -> Result<Client> {
    let failed = |error: &(dyn std::error::Error + 'static)| Error::NotSent(describe(error));
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls::config(endpoint.thumbprint.clone()).map_err(|error| failed(&error))?)
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .timeout(timeout)
        // Shorter, so that a server that cannot be reached is told from one that did not answer.
        .connect_timeout(timeout / 2)
        .pool_idle_timeout(MAX_CONNECTION_IDLE)
        // Either would send a clone again, and a redirect would take the password along.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    if endpoint.url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| failed(&error))
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Apart from the rest, as a login can be granted by a reply that then breaks off.
    pub body: Result<Vec<u8>>,
}

pub async fn send(request: RequestBuilder) -> Result<Reply> {
    let mut response = request.send().await.map_err(sort)?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let body = async {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(sort)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Error::BadReply(format!("it is larger than {} MiB", MAX_REPLY_BYTES >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    };
    Ok(Reply { status, headers, body: body.await })
}

const TIMED_OUT: &str = "the request timed out";

fn sort(error: reqwest::Error) -> Error {
    if let Some(mismatch) = tls::mismatch(&error) {
        return mismatch;
    }
    let not_sent = error.is_connect() || error.is_builder();
    let cause = if error.is_timeout() { TIMED_OUT.into() } else { describe(&error.without_url()) };
    if not_sent { Error::NotSent(cause) } else { Error::NoReply(cause) }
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

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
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

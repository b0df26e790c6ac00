//! What the HTTP clients of clouds have in common: each request is sent once, and within limits.
//!
//! A request that changes anything needs a permit from the gate:
//!
//! ```
//! # use keelson_core::{Permit, cloud::{Http, Verb}};
//! async fn remove(http: &Http, url: reqwest::Url, permit: Permit<'_>) {
//!     let _ = http.request(Verb::Delete(&permit), url).send().await;
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Permit, cloud::{Http, Verb}};
//! async fn remove(http: &Http, url: reqwest::Url, permit: Permit<'_>) {
//!     let _ = http.request(reqwest::Method::DELETE, url).send().await;
//! }
//! ```

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, Url};

use crate::{Permit, describe};

/// A page of devices with large user data has a few MiB, and so has a search that finds ten thousand IPs.
const MAX_REPLY_BYTES: usize = 32 * 1024 * 1024;

/// The cause of a [`Mishap`] when the deadline has passed.
pub const TIMED_OUT: &str = "the request timed out";

/// Why a request has no reply to look at. Only after `NotSent` is it certain that nothing was done.
#[derive(Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It never left.
    NotSent(String),
    /// It may have arrived.
    NoReply(String),
    /// The reply was refused.
    BadReply(String),
}

impl From<reqwest::Error> for Mishap {
    fn from(error: reqwest::Error) -> Self {
        let not_sent = error.is_connect() || error.is_builder();
        let cause = if error.is_timeout() { TIMED_OUT.into() } else { describe(&error.without_url()) };
        if not_sent { Self::NotSent(cause) } else { Self::NoReply(cause) }
    }
}

/// What a request does, and so its HTTP method.
#[derive(Clone, Copy)]
pub enum Verb<'a> {
    /// Reads.
    Get,
    /// A POST that changes no resource: a search, a SOAP read or a login.
    Query,
    /// A DELETE of the caller's own session.
    Logout,
    /// A POST that changes something.
    Post(&'a Permit<'a>),
    /// A PATCH.
    Patch(&'a Permit<'a>),
    /// A DELETE.
    Delete(&'a Permit<'a>),
}

impl Verb<'_> {
    /// The HTTP method.
    pub fn method(self) -> Method {
        match self {
            Self::Get => Method::GET,
            Self::Query | Self::Post(_) => Method::POST,
            Self::Patch(_) => Method::PATCH,
            Self::Logout | Self::Delete(_) => Method::DELETE,
        }
    }
}

/// A pool of connections to a cloud.
#[derive(Clone)]
pub struct Http(Client);

impl Http {
    /// Gives each request `timeout`. `configure` adds what is particular to the cloud, such as its TLS.
    pub fn new(
        user_agent: &str,
        timeout: Duration,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> reqwest::Result<Self> {
        let builder = Client::builder()
            .user_agent(user_agent)
            .timeout(timeout)
            // Shorter, so that a server that cannot be reached is told from one that did not answer.
            .connect_timeout(timeout / 2)
            // Either would send a create again, and a redirect would take the credentials along.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        configure(builder).build().map(Self)
    }

    /// Begins a request.
    pub fn request<'a>(&self, verb: Verb<'a>, url: Url) -> Request<'a> {
        Request { verb, builder: self.0.request(verb.method(), url) }
    }
}

/// One request, which cannot outlive its permit.
pub struct Request<'a> {
    verb: Verb<'a>,
    builder: RequestBuilder,
}

/// Why a request has no response.
#[derive(Debug)]
pub enum SendError {
    /// The lease ran out after the permit was given, so nothing was sent.
    NotLeader,
    /// The exchange failed.
    Http(reqwest::Error),
}

impl From<SendError> for Mishap {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotLeader => Self::NotSent(crate::Error::NotLeader.to_string()),
            SendError::Http(error) => error.into(),
        }
    }
}

impl Request<'_> {
    /// Adds headers, a query, a body or a timeout.
    pub fn with(self, add: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: add(self.builder), ..self }
    }

    /// Sends it, once.
    pub async fn send(self) -> Result<Response, SendError> {
        if let Verb::Post(permit) | Verb::Patch(permit) | Verb::Delete(permit) = self.verb {
            permit.check().map_err(|_| SendError::NotLeader)?;
        }
        self.builder.send().await.map_err(SendError::Http)
    }
}

/// Appends to a base URL. Each of `path` stays one segment, whatever a user has typed into it.
pub fn join(base: &Url, path: &[&str]) -> Result<Url, Mishap> {
    // The URL library would drop such a segment, and so address another resource.
    if let Some(segment) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
        return Err(Mishap::NotSent(format!("{segment:?} is not an ID")));
    }
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    Ok(url)
}

/// Reads a body of at most 32 MiB.
pub async fn read_body(response: &mut Response) -> Result<Vec<u8>, Mishap> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Mishap::BadReply(format!("it is larger than {} MiB", MAX_REPLY_BYTES >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_path_segment_under_a_base_with_or_without_a_slash() {
        for base in ["http://127.0.0.1:1/metal/v1", "http://127.0.0.1:1/metal/v1/"] {
            let base = Url::parse(base).unwrap();
            assert_eq!(join(&base, &["projects", "a/b?c"]).unwrap().path(), "/metal/v1/projects/a%2Fb%3Fc");
            assert!(join(&base, &["projects", "..", "ips"]).is_err());
        }
    }
}

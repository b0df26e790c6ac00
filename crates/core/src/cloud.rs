//! What the HTTP clients of clouds have in common: each request is sent once, and within limits.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, Url};

use crate::describe;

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

/// A client that gives each request this long.
pub fn client(user_agent: &str, timeout: Duration) -> ClientBuilder {
    Client::builder()
        .user_agent(user_agent)
        .timeout(timeout)
        // Shorter, so that a server that cannot be reached is told from one that did not answer.
        .connect_timeout(timeout / 2)
        // Either would send a create again, and a redirect would take the credentials along.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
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

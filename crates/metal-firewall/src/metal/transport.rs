//! Authenticates and sends the requests to metal-api.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use keelson_cloud::{TransportError, decode, join};
use keelson_core::cloud::{Http, Verb};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{Credentials, Error};

/// The connection pool for all metal-api servers.
pub struct Connections(Http);

impl Connections {
    pub fn new(timeout: Duration) -> reqwest::Result<Self> {
        const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
        Http::new(USER_AGENT, timeout, |client| client).map(Self)
    }

    pub fn open(&self, endpoint: Endpoint, credentials: Credentials) -> Metal {
        Metal { http: self.0.clone(), endpoint, credentials }
    }
}

/// The base URL of one metal-api.
#[derive(Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Display for Endpoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl Endpoint {
    /// The error does not quote the text, because a URL may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        // The URL library would take the first segment of `https:///path` for the host.
        let has_host = text.split_once("://").is_some_and(|(_, rest)| !rest.starts_with('/'));
        let url = Url::parse(text).ok().filter(|url| has_host && matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("is not an http or https URL with a host")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("holds a user name or password, which belong in the Secret");
        }
        Ok(Self(url))
    }

    fn join(&self, path: &[&str]) -> Result<Url, TransportError> {
        join(&self.0, &[&["v1"], path].concat())
    }
}

/// A client for one metal-api, with one set of credentials.
pub struct Metal {
    http: Http,
    endpoint: Endpoint,
    credentials: Credentials,
}

impl Metal {
    /// Sends the request once, and decodes the reply.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        verb: Verb<'_>,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<T, Error> {
        let request = self.http.request(verb, self.endpoint.join(path)?).with(|mut request| {
            // Always set the content type. Even the POST routes without a body require JSON.
            request = request.header(ACCEPT, "application/json").header(CONTENT_TYPE, "application/json");
            if let Some(body) = body {
                request = request.json(&body);
            }
            self.credentials.sign(request, verb.method().as_str())
        });
        let reply = request.call(&[self.credentials.secret()]).await?;
        Ok(decode(&reply.body)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_path_segment_under_any_base() {
        for base in ["http://127.0.0.1:1/metal", " http://127.0.0.1:1/metal/\n"] {
            let endpoint = Endpoint::parse(base).unwrap();
            assert_eq!(endpoint.join(&["size", "a/b?c"]).unwrap().path(), "/metal/v1/size/a%2Fb%3Fc");
            assert!(endpoint.join(&["machine", "..", "free"]).is_err());
        }
    }

    #[test]
    fn an_endpoint_needs_a_scheme_and_a_host_and_no_password() {
        for text in
            ["", "metal.test", "metal.test:8080", "https://", "https:///v1", "ftp://a", "http://u:p@a"]
        {
            assert!(Endpoint::parse(text).is_err(), "{text}");
        }
    }
}

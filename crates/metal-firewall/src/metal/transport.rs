//! Sends one request and sorts its reply.

use std::time::Duration;

use keelson_core::cloud::{self, Http, Mishap, Verb, read_body};
use keelson_core::is_loopback;
use reqwest::ClientBuilder;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::debug;
use url::Url;

use super::{Credentials, Error};

const MAX_TEXT_BYTES: usize = 500;
/// No name or tag is this long, but a key or a piece of user data is.
const MAX_WORD_BYTES: usize = 160;

/// The connections to every metal-api that the process talks to.
pub struct Connections {
    proxied: Http,
    direct: Http,
}

impl Connections {
    pub fn new(timeout: Duration) -> reqwest::Result<Self> {
        const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
        Ok(Self {
            proxied: Http::new(USER_AGENT, timeout, |client| client)?,
            direct: Http::new(USER_AGENT, timeout, ClientBuilder::no_proxy)?,
        })
    }

    pub fn open(&self, endpoint: Endpoint, credentials: Credentials) -> Metal {
        let http = if endpoint.0.host_str().is_some_and(is_loopback) { &self.direct } else { &self.proxied };
        Metal { http: http.clone(), endpoint, credentials }
    }
}

/// The base URL of one metal-api.
#[derive(Debug)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The error does not quote the text, which may hold a password.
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

    fn join(&self, path: &[&str]) -> Result<Url, Mishap> {
        cloud::join(&self.0, &[&["v1"], path].concat())
    }
}

/// One metal-api, as one caller.
pub struct Metal {
    http: Http,
    endpoint: Endpoint,
    credentials: Credentials,
}

impl Metal {
    /// Sends the request once. The error quotes nothing of a successful reply.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        verb: Verb<'_>,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.exchange(verb, path, body).await?).map_err(|error| {
            let fault =
                if error.is_data() { "it does not have the expected fields" } else { "it is not JSON" };
            Error::BadReply(fault.into())
        })
    }

    async fn exchange(&self, verb: Verb<'_>, path: &[&str], body: Option<Value>) -> Result<Vec<u8>, Error> {
        let (url, method) = (self.endpoint.join(path)?, verb.method());
        let request = self.http.request(verb, url.clone()).with(|mut request| {
            // The routes that take a POST without a body are declared to consume JSON too.
            request = request.header(ACCEPT, "application/json").header(CONTENT_TYPE, "application/json");
            if let Some(body) = body {
                request = request.json(&body);
            }
            self.credentials.sign(request, method.as_str())
        });
        let mut response = request.send().await.map_err(Mishap::from)?;
        let status = response.status();
        debug!(%method, path = url.path(), status = status.as_u16(), "called metal-api");
        let body = read_body(&mut response).await?;
        if status.is_success() {
            Ok(body)
        } else {
            Err(refusal(status.as_u16(), &body, self.credentials.secret()))
        }
    }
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

fn refusal(status: u16, body: &[u8], secret: &str) -> Error {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = match &body {
        // The tenant filter answers with a bare string.
        Value::String(text) if status == 403 => Some(text.as_str()),
        _ => body["message"].as_str().filter(|_| body["statuscode"].is_number()),
    };
    text.map_or(Error::Foreign(status), |text| {
        let text = if secret.is_empty() { text.into() } else { text.replace(secret, "[hidden]") };
        Error::Api { status, text: presentable(&text) }
    })
}

/// A text of the server's on one short line, without anything that could be a key, however it is quoted.
pub(super) fn presentable(text: &str) -> String {
    let words =
        text.split_whitespace().map(|word| if word.len() > MAX_WORD_BYTES { "[hidden]" } else { word });
    let mut text = words.collect::<Vec<_>>().join(" ");
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_apis_own_shapes_count_as_its_answer() {
        let sorted = |status, body: &str| refusal(status, body.as_bytes(), "");
        assert!(sorted(404, r#"{"statuscode": 404, "message": "no machine"}"#).is_not_found());
        assert!(sorted(403, r#""tenant t not allowed""#).is_refusal());
        for body in ["<html>", r#"{"message": "no route"}"#, r#""gone""#, "[]", ""] {
            assert_eq!(sorted(404, body), Error::Foreign(404), "{body}");
        }
        for status in [408, 409, 422, 500, 504] {
            assert!(!sorted(status, r#"{"statuscode": 0, "message": "x"}"#).is_refusal(), "{status}");
        }
    }

    #[test]
    fn an_error_is_shown_without_the_credentials_or_user_data_that_it_quotes() {
        let message = format!("key the-key,\nbad \"data:,{}\" here", "LS0t".repeat(50));
        let body = json!({"statuscode": 422, "message": message}).to_string();
        let shown = refusal(422, body.as_bytes(), "the-key").to_string();
        assert_eq!(shown, "metal-api answered 422: key [hidden], bad [hidden] here");
    }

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

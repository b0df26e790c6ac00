//! Sends one request and sorts its reply.

use std::time::{Duration, SystemTime};

use keelson_core::cloud::{self, Http, Mishap, Request, Verb, read_body};
use keelson_core::is_loopback;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tracing::debug;
use url::Url;

use super::Error;
use super::key::{ApiKey, UnusableKey};

const MAX_ERROR_TEXT_BYTES: usize = 500;
/// The longest pause that a 429 can impose.
const MAX_THROTTLE: Duration = Duration::from_secs(3600);
/// Shorter lines of a secret, such as `fi`, are too common to hide.
const MIN_SECRET_LINE_BYTES: usize = 8;

/// Why there is no client.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("--metal-api-url must be an http or https URL")]
    Url,
    #[error(transparent)]
    Key(#[from] UnusableKey),
    #[error("cannot set up the Equinix Metal client")]
    Client(#[from] reqwest::Error),
}

pub struct Metal {
    http: Http,
    base: Url,
    key: ApiKey,
}

impl Metal {
    pub fn new(base: Url, key: ApiKey, timeout: Duration) -> Result<Self, SetupError> {
        if !matches!(base.scheme(), "http" | "https") {
            return Err(SetupError::Url);
        }
        key.current()?;
        let mut headers = HeaderMap::new();
        headers.insert("x-consumer-token", HeaderValue::from_static("CAPP-v1beta1"));
        headers.insert("accept", HeaderValue::from_static("application/json"));

        let user_agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
        let http = Http::new(user_agent, timeout, |client| {
            let client = client.default_headers(headers);
            if base.host_str().is_some_and(is_loopback) { client.no_proxy() } else { client }
        })?;
        Ok(Self { http, base, key })
    }

    /// The key, for the userdata of control-plane machines.
    pub fn key(&self) -> Result<SecretString, Error> {
        self.key.current().map_err(|unusable| Error::NotSent(unusable.to_string()))
    }

    pub(super) fn call<'a>(&'a self, verb: Verb<'a>, path: &[&str]) -> Call<'a> {
        let request = cloud::join(&self.base, path).map(|url| self.http.request(verb, url));
        Call {
            metal: self,
            summary: format!("{} /{}", verb.method(), path.join("/")),
            request,
            secrets: Vec::new(),
        }
    }
}

/// One request, being put together.
pub(super) struct Call<'a> {
    metal: &'a Metal,
    /// The method and the path, for the log.
    summary: String,
    request: Result<Request<'a>, Mishap>,
    /// What an error text must not repeat, besides the key.
    secrets: Vec<&'a str>,
}

impl<'a> Call<'a> {
    pub fn query(self, pairs: &(impl Serialize + ?Sized)) -> Self {
        Self { request: self.request.map(|request| request.with(|it| it.query(pairs))), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { request: self.request.map(|request| request.with(|it| it.json(body))), ..self }
    }

    /// Hides `secret`, and each of its lines, if the API quotes it in an error.
    pub fn keeping_secret(mut self, secret: &'a str) -> Self {
        self.secrets.insert(0, secret);
        self.secrets.extend(secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_LINE_BYTES));
        self
    }

    pub async fn receive<T: for<'de> Deserialize<'de>>(self) -> Result<T, Error> {
        decode(&self.send().await?)
    }

    /// Succeeds only on a 204. A proxy's page with a 200 does not show that anything was done.
    pub async fn expect_no_content(self) -> Result<(), Error> {
        match self.exchange().await? {
            (StatusCode::NO_CONTENT, _) => Ok(()),
            (status, _) => Err(Error::BadReply(format!("its status is {}, not 204", status.as_u16()))),
        }
    }

    /// Succeeds if the resource is gone afterwards, whether or not it was there.
    pub async fn delete(self) -> Result<(), Error> {
        self.expect_no_content().await.or_else(|error| if error.is_api(404) { Ok(()) } else { Err(error) })
    }

    /// The body of a successful reply.
    pub async fn send(self) -> Result<Vec<u8>, Error> {
        self.exchange().await.map(|(_, body)| body)
    }

    async fn exchange(self) -> Result<(StatusCode, Vec<u8>), Error> {
        let key = self.metal.key()?;
        let mut token =
            HeaderValue::from_str(key.expose_secret()).map_err(|error| Error::NotSent(error.to_string()))?;
        token.set_sensitive(true);
        let request = self.request?.with(|it| it.header("x-auth-token", token));
        let mut response = request.send().await.map_err(Mishap::from)?;
        let status = response.status();
        debug!(request = self.summary, status = status.as_u16(), "called Equinix Metal");
        let body = read_body(&mut response).await?;
        if status.is_success() {
            Ok((status, body))
        } else {
            Err(refusal(
                status,
                response.headers(),
                &body,
                &[&self.secrets[..], &[key.expose_secret()]].concat(),
            ))
        }
    }
}

/// Decodes a reply. The error quotes none of it.
pub(super) fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        let fault =
            if error.is_data() { "it does not have the expected fields" } else { "it is not valid JSON" };
        Error::BadReply(fault.into())
    })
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

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
}

fn refusal(status: StatusCode, headers: &HeaderMap, body: &[u8], secrets: &[&str]) -> Error {
    if status == StatusCode::TOO_MANY_REQUESTS {
        return Error::Throttled { wait: requested_wait(headers, SystemTime::now()) };
    }
    let status = status.as_u16();
    let media_type = header(headers, CONTENT_TYPE.as_str()).and_then(|value| value.split(';').next());
    let is_json = media_type.is_some_and(|media_type| media_type.eq_ignore_ascii_case("application/json"));
    match error_text(body, secrets).filter(|_| is_json) {
        Some(text) if header(headers, "x-request-id").is_some() => Error::Api { status, text },
        Some(text) => Error::Foreign { status, text },
        // The page itself is not shown: it is long, and differs on every attempt.
        None => {
            Error::Foreign { status, text: format!("a reply of type {}", media_type.unwrap_or("unknown")) }
        }
    }
}

fn error_text(body: &[u8], secrets: &[&str]) -> Option<String> {
    #[derive(Deserialize)]
    struct Body {
        error: Option<String>,
        errors: Option<Vec<String>>,
    }

    let Body { error, errors } = decode(body).ok()?;
    let mut text = errors.into_iter().flatten().chain(error).collect::<Vec<_>>().join("; ");
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        text = text.replace(secret, "[hidden]");
    }
    text.truncate(text.floor_char_boundary(MAX_ERROR_TEXT_BYTES));
    Some(text).filter(|text| !text.trim().is_empty())
}

fn requested_wait(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let seconds = |name| header(headers, name)?.parse().ok().map(Duration::from_secs);
    let until_reset =
        || seconds("x-ratelimit-reset")?.checked_sub(now.duration_since(SystemTime::UNIX_EPOCH).ok()?);
    seconds(RETRY_AFTER.as_str()).or_else(until_reset).map(|wait| wait.min(MAX_THROTTLE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn metal(base: &str) -> Metal {
        Metal::new(base.parse().unwrap(), ApiKey::Fixed("the-key".into()), Duration::from_secs(1)).unwrap()
    }

    #[test]
    fn a_404_is_the_apis_only_with_all_three_marks() {
        let (json, id) = (("content-type", "application/json; charset=utf-8"), ("x-request-id", "1"));
        let is_api = |pairs: &[_], body: &str| {
            refusal(StatusCode::NOT_FOUND, &headers(pairs), body.as_bytes(), &[]).is_api(404)
        };
        assert!(
            is_api(&[json, id], r#"{"errors": ["Not found"]}"#)
                && is_api(&[json, id], r#"{"error": "Not found"}"#)
        );
        assert!(!is_api(&[json], r#"{"error": "Not found"}"#));
        assert!(!is_api(&[("content-type", "text/html"), id], r#"{"error": "Not found"}"#));
        assert!(!is_api(&[json, id], r#"{"errors": []}"#));
    }

    #[test]
    fn an_error_that_quotes_a_secret_is_shown_without_it() {
        let metal = metal("http://127.0.0.1:1");
        let call = metal.call(Verb::Query, &["x"]).keeping_secret("#cloud-config\n  token: abc.def\n");
        let body = br#"{"errors": ["bad line 'token: abc.def'", "no key"]}"#;
        assert_eq!(error_text(body, &call.secrets).unwrap(), "bad line '[hidden]'; no key");
    }

    #[test]
    fn either_header_sets_the_wait_within_reason() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let wait = |name, value| requested_wait(&headers(&[(name, value)]), now).map(|wait| wait.as_secs());
        assert_eq!(wait("retry-after", "7"), Some(7));
        assert_eq!(wait("x-ratelimit-reset", "1042"), Some(42));
        assert_eq!(wait("x-ratelimit-reset", "999"), None);
        assert_eq!(wait("retry-after", "18446744073709551615"), Some(3600));
    }
}

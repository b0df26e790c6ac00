//! Authenticates and sends the requests to Equinix Metal.

use std::time::Duration;

use keelson_cloud::{Request, Success, TransportError, decode, join};
use keelson_core::cloud::{Http, Verb};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Error;
use super::key::{ApiKey, UnusableKey};

/// Why the client cannot be created.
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
        let http = Http::new(user_agent, timeout, |client| client.default_headers(headers))?;
        Ok(Self { http, base, key })
    }

    /// The current API key. Control-plane machines get it in their userdata.
    pub fn key(&self) -> Result<SecretString, Error> {
        self.key.current().map_err(|unusable| Error::NotSent(unusable.to_string()))
    }

    pub(super) fn call<'a>(&'a self, verb: Verb<'a>, path: &[&str]) -> Call<'a> {
        let request = join(&self.base, path).map(|url| self.http.request(verb, url));
        Call { metal: self, request, secret: "" }
    }
}

/// A request that is being built.
pub(super) struct Call<'a> {
    metal: &'a Metal,
    request: Result<Request<'a>, TransportError>,
    /// A secret in the request's body, which is hidden if an error reply quotes it.
    secret: &'a str,
}

impl<'a> Call<'a> {
    pub fn query(self, pairs: &(impl Serialize + ?Sized)) -> Self {
        Self { request: self.request.map(|request| request.with(|it| it.query(pairs))), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { request: self.request.map(|request| request.with(|it| it.json(body))), ..self }
    }

    /// Hides `secret`, and each of its lines, if the API quotes it in an error.
    pub fn redacting(self, secret: &'a str) -> Self {
        Self { secret, ..self }
    }

    pub async fn receive<T: DeserializeOwned>(self) -> Result<T, Error> {
        Ok(decode(&self.send().await?.body)?)
    }

    /// Succeeds only on a 204. A 200 could be the page of a proxy, which does not prove that anything was
    /// done.
    pub async fn expect_no_content(self) -> Result<(), Error> {
        match self.send().await?.status {
            StatusCode::NO_CONTENT => Ok(()),
            status => Err(Error::BadReply(format!("its status is {}, not 204", status.as_u16()))),
        }
    }

    /// Sends a DELETE. Succeeds if the resource is already gone.
    pub async fn delete(self) -> Result<(), Error> {
        self.expect_no_content().await.or_else(|error| if error.is_api(404) { Ok(()) } else { Err(error) })
    }

    pub async fn send(self) -> Result<Success, Error> {
        let key = self.metal.key()?;
        let mut token =
            HeaderValue::from_str(key.expose_secret()).map_err(|error| Error::NotSent(error.to_string()))?;
        token.set_sensitive(true);
        let request = self.request?.with(|it| it.header("x-auth-token", token));
        request.call(&[self.secret, key.expose_secret()]).await
    }
}

//! The REST API. It needs a separate login, which is made at the first call.

mod modules;
mod tags;

use std::sync::Arc;

use keelson_cloud::{Request, redact};
use keelson_core::cloud::Verb;
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::debug;

pub use self::modules::ModuleClusters;
use super::login::{Connection, LOGOUT_TIMEOUT, LoginSlot, detached, sensitive};
use super::wire::http::{self, CircuitBreaker, Reply};
use super::{Error, Fault, Result};

const TOKEN_HEADER: &str = "vmware-api-session-id";

/// One request.
struct Call<'a> {
    verb: Verb<'a>,
    path: Vec<String>,
    query: Option<String>,
    body: Option<Value>,
}

impl<'a> Call<'a> {
    fn new(verb: Verb<'a>, path: &str) -> Self {
        Self { verb, path: path.split('/').map(Into::into).collect(), query: None, body: None }
    }

    /// Appends one path segment. Any slash in it is escaped.
    fn segment(mut self, segment: impl Into<String>) -> Self {
        self.path.push(segment.into());
        self
    }

    fn query(self, query: impl Into<String>) -> Self {
        Self { query: Some(query.into()), ..self }
    }

    fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    fn session(verb: Verb<'a>) -> Self {
        Self::new(verb, "com/vmware/cis/session")
    }
}

pub(super) struct Rest {
    connection: Arc<Connection>,
    breaker: CircuitBreaker,
    token: tokio::sync::Mutex<LoginSlot<SecretString>>,
}

impl Rest {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self {
            breaker: CircuitBreaker::new(&connection.settings),
            token: tokio::sync::Mutex::default(),
            connection,
        }
    }

    async fn read<T: DeserializeOwned>(self: &Arc<Self>, call: Call<'_>) -> Result<T> {
        value(&self.send(call).await.map_err(Error::for_read)?)
    }

    /// Returns the body of a successful reply. After a 401, logs in again and retries once.
    async fn send(self: &Arc<Self>, call: Call<'_>) -> Result<Vec<u8>> {
        let token = self.token(None).await?;
        match self.send_as(&token, &call).await {
            Err(Error::NotAuthenticated) => self.send_as(&*self.token(Some(token)).await?, &call).await,
            result => result,
        }
    }

    async fn send_as(&self, token: &SecretString, call: &Call<'_>) -> Result<Vec<u8>> {
        let request = self.request_as(token, call)?;
        let reply = Box::pin(self.breaker.send(request)).await?;
        debug!(method = %call.verb.method(), path = call.path.join("/"), status = reply.status.as_u16(), "called vCenter");
        successful_body(reply, token)
    }

    fn request_as<'a>(&self, token: &SecretString, call: &Call<'a>) -> Result<Request<'a>> {
        let token = sensitive(token.expose_secret())?;
        Ok(self.request(call)?.with(|request| request.header(TOKEN_HEADER, token)))
    }

    fn request<'a>(&self, call: &Call<'a>) -> Result<Request<'a>> {
        // The URL library would drop such a segment, so the request would address another resource.
        if let Some(segment) = call.path.iter().find(|segment| matches!(segment.as_str(), "" | "." | "..")) {
            return Err(Error::Invalid(format!("{segment:?} is not an id")));
        }
        let mut url = self.connection.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().push("rest").extend(&call.path);
        }
        url.set_query(call.query.as_deref());
        Ok(self.connection.http.request(call.verb, url).with(|request| {
            let request = request.header("accept", "application/json");
            match &call.body {
                Some(body) => request.json(body),
                None => request.body(""),
            }
        }))
    }

    async fn token(self: &Arc<Self>, stale: Option<Arc<SecretString>>) -> Result<Arc<SecretString>> {
        let rest = Arc::clone(self);
        detached(async move {
            let mut slot = rest.token.lock().await;
            slot.take_if_is(stale.as_ref());
            slot.fill(&rest.connection, Box::pin(rest.log_in())).await
        })
        .await
    }

    async fn log_in(&self) -> Result<SecretString> {
        let credentials = &self.connection.credentials;
        let request = (self.request(&Call::session(Verb::Query))?)
            .with(|it| it.basic_auth(&credentials.username, Some(credentials.password.expose_secret())));
        match successful_body(self.breaker.send(request).await?, &credentials.password) {
            Ok(body) => value::<String>(&body).map(Into::into),
            Err(Error::NotAuthenticated) => Err(self.connection.refused("the REST API answered 401".into())),
            // A 404 from the login must not be mistaken for a 404 about the resource that the caller asked
            // for.
            Err(Error::Rest { status, .. }) => {
                Err(Error::NotSent(format!("the REST login got HTTP {status}")))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn log_out(&self) {
        let Some(token) = self.token.lock().await.current.take() else { return };
        let attempt = async {
            let request = self.request_as(&token, &Call::session(Verb::Logout))?;
            successful_body(http::send(request.with(|it| it.timeout(LOGOUT_TIMEOUT))).await?, &token)
        };
        if let Err(error) = attempt.await {
            debug!(server = %self.connection.url, %error, "could not log out of vCenter's REST API");
        }
    }
}

fn successful_body(reply: Reply, secret: &SecretString) -> Result<Vec<u8>> {
    let (status, body) = (reply.status, reply.body?);
    if status.is_success() {
        return Ok(body);
    }
    let error: Value = serde_json::from_slice(&body).unwrap_or_default();
    let text = match messages(&error["value"]["messages"]) {
        text if text.is_empty() => status.canonical_reason().unwrap_or_default().into(),
        text => redact(&text, &[secret.expose_secret()]),
    };
    Err(match status {
        StatusCode::UNAUTHORIZED => Error::NotAuthenticated,
        _ if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
            Error::Rest { status: status.as_u16(), text }
        }
        _ => Error::BadReply(format!("it is an HTTP {}: {text}", status.as_u16())),
    })
}

fn messages(list: &Value) -> String {
    let messages = list.as_array().into_iter().flatten();
    messages.filter_map(|message| message["default_message"].as_str()).collect::<Vec<_>>().join(" ")
}

/// Decodes the `value` of a reply. The error does not quote the reply.
fn value<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Wrapped<T> {
        value: T,
    }
    serde_json::from_slice(body).map(|Wrapped { value }| value).map_err(|_| Error::lacks("JSON value"))
}

/// Checks the `success` field of a batch call, which answers 200 even if it did nothing.
fn check_success(body: &[u8]) -> Result<()> {
    let result: Value = value(body)?;
    if result["success"].as_bool().ok_or_else(|| Error::lacks("success"))? {
        return Ok(());
    }
    let text = redact(&messages(&result["error_messages"]), &[]);
    Err(Error::Fault(Fault { kind: "Unsuccessful".into(), text }))
}

/// Turns a 404 into `None`, and leaves every other error an error.
fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Rest { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

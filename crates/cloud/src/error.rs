//! The errors of a cloud call, classified by whether the call may have taken effect.

use std::fmt::{self, Debug, Display};
use std::marker::PhantomData;
use std::time::Duration;

use reqwest::header::HeaderMap;

/// The longest delay that a server can impose on a retry.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const X509_V1_ADVICE: &str = "the server's certificate is X.509 v1; reissue it as v3 with a subjectAltName, \
    for example with `openssl x509 -req -extfile`";

/// What the reconcile framework needs to know about a failed cloud call.
///
/// The text is shown on a Kubernetes object. It must hold no secret, and nothing that differs between
/// two attempts.
pub trait CloudError: Display {
    /// How long the server has asked its client to wait before a retry.
    fn retry_after(&self) -> Option<Duration> {
        None
    }

    /// Whether a retry cannot help until the user changes the object.
    fn is_permanent(&self) -> bool {
        false
    }

    /// The condition reason or error code under which the provider reports this error.
    fn reason(&self) -> Option<&'static str> {
        None
    }
}

/// Describes one cloud API. Implement it on a unit struct.
pub trait Service: Copy + Debug + Eq {
    /// The name of the API in messages.
    const NAME: &str;

    /// Reads a reply whose status is not 2xx. The transport redacts the text afterwards.
    fn read_refusal(status: u16, headers: &HeaderMap, body: &[u8]) -> Refusal<Self>;

    /// Whether this refusal proves that the request changed nothing.
    fn changed_nothing(_refusal: &Refusal<Self>) -> bool {
        false
    }

    /// What the user can do about this refusal. It is appended to the message.
    fn advice(_refusal: &Refusal<Self>) -> Option<&'static str> {
        None
    }

    /// See [`CloudError::is_permanent`].
    fn is_permanent(_refusal: &Refusal<Self>) -> bool {
        false
    }

    /// See [`CloudError::reason`].
    fn reason(_refusal: &Refusal<Self>) -> Option<&'static str> {
        None
    }
}

/// A failed call to the API `S`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error<S: Service> {
    /// The request was never sent, so it changed nothing.
    #[error("cannot reach {service}: {0}", service = S::NAME)]
    NotSent(String),
    /// The request may have arrived and taken effect.
    #[error("no reply from {service}: {0}", service = S::NAME)]
    NoReply(String),
    /// The reply has an error status. [`Error::changed_nothing`] says what that proves.
    #[error("{0}")]
    Refused(Refusal<S>),
    /// The reply cannot be used. The request may have taken effect.
    #[error("cannot use the reply of {service}: {0}", service = S::NAME)]
    BadReply(String),
}

impl<S: Service> Error<S> {
    /// Whether it is certain that the request changed nothing.
    pub fn changed_nothing(&self) -> bool {
        matches!(self, Self::NotSent(_)) || self.refusal().is_some_and(S::changed_nothing)
    }

    /// The error reply, whether it came from the API or from an intermediary.
    pub fn refusal(&self) -> Option<&Refusal<S>> {
        if let Self::Refused(refusal) = self { Some(refusal) } else { None }
    }

    /// The error reply, if it came from the API itself.
    pub fn api_refusal(&self) -> Option<&Refusal<S>> {
        self.refusal().filter(|refusal| refusal.is_from_api)
    }

    /// Whether the API itself answered with this status.
    pub fn is_api(&self, status: u16) -> bool {
        self.api_refusal().is_some_and(|refusal| refusal.status == status)
    }

    /// See [`Refusal::mentions`].
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        self.refusal().is_some_and(|refusal| refusal.mentions(phrases))
    }
}

impl<S: Service> CloudError for Error<S> {
    fn retry_after(&self) -> Option<Duration> {
        Some(self.refusal()?.retry_after?.min(MAX_RETRY_AFTER))
    }

    fn is_permanent(&self) -> bool {
        self.refusal().is_some_and(S::is_permanent)
    }

    fn reason(&self) -> Option<&'static str> {
        S::reason(self.refusal()?)
    }
}

/// A reply with an error status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal<S> {
    /// The HTTP status.
    pub status: u16,
    /// The server's explanation. It may be empty.
    pub text: String,
    /// Whether the reply has the API's own error format. A proxy's 403 or 404 says nothing about a resource.
    pub is_from_api: bool,
    /// How long the server has asked its client to wait.
    pub retry_after: Option<Duration>,
    service: PhantomData<S>,
}

impl<S> Refusal<S> {
    /// A reply in the API's own error format.
    pub fn from_api(status: u16, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), is_from_api: true, retry_after: None, service: PhantomData }
    }

    /// A reply in any other format, such as the error page of a proxy or a load balancer.
    pub fn from_intermediary(status: u16, text: impl Into<String>) -> Self {
        Self { is_from_api: false, ..Self::from_api(status, text) }
    }

    /// Whether the text contains any of these lower-case phrases. This is for APIs without error codes.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        let text = self.text.to_lowercase();
        phrases.iter().any(|phrase| text.contains(phrase))
    }
}

impl<S: Service> Display for Refusal<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_from_api {
            write!(f, "{} answered {}", S::NAME, self.status)?;
        } else {
            write!(f, "got HTTP {}, and not from {} itself", self.status, S::NAME)?;
        }
        if !self.text.is_empty() {
            write!(f, ": {}", self.text)?;
        }
        S::advice(self).map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

/// An [`Error`] that is the same for every API, because there is no error reply to interpret.
#[derive(Debug, PartialEq, Eq)]
pub enum TransportError {
    /// See [`Error::NotSent`].
    NotSent(String),
    /// See [`Error::NoReply`].
    NoReply(String),
    /// See [`Error::BadReply`].
    BadReply(String),
}

impl TransportError {
    /// The cause that is given when a request's timeout expires.
    pub const TIMED_OUT: &str = "the request timed out";
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        let not_sent = error.is_connect() || error.is_builder();
        let cause = if error.is_timeout() { Self::TIMED_OUT.into() } else { describe(&error.without_url()) };
        if not_sent { Self::NotSent(cause) } else { Self::NoReply(cause) }
    }
}

impl<S: Service> From<TransportError> for Error<S> {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::NotSent(cause) => Self::NotSent(cause),
            TransportError::NoReply(cause) => Self::NoReply(cause),
            TransportError::BadReply(cause) => Self::BadReply(cause),
        }
    }
}

/// Joins an error and its sources into one line. A source that an outer error already quotes is skipped.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()) {
        let part = source.to_string();
        if !text.contains(&part) {
            text = if text.is_empty() { part } else { format!("{text}: {part}") };
        }
    }
    // rustls gives this error no type that could be matched, and a name that does not say what to do.
    text.replace("UnsupportedCertVersion", X509_V1_ADVICE)
}

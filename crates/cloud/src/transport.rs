//! The HTTP transport. It sends each request once, with a timeout and a limit on the size of the reply.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Method, Proxy, RequestBuilder, Response, StatusCode, Url};
use tracing::debug;

use crate::{Call, Error, InvalidProxy, Refusal, ReplyBuffer, Service, TransportError, proxy_for, redact};

/// The largest real replies have a few MiB: a page of devices with large user data, or ten thousand IPs.
const MAX_REPLY_MIB: u32 = 32;

/// Permission for one mutating API call.
pub trait Permit: Sync {
    /// Fails, with the cause, if the permission has expired since it was issued.
    fn ensure_valid(&self) -> Result<(), String>;
}

/// Names the only type of permit that an [`Http`] accepts.
pub trait Gate {
    /// The permit that this gate issues.
    type Permit<'a>: Permit + 'a;
}

/// The purpose of a request, which decides its HTTP method. A mutating verb holds a permit of type `P`.
pub enum Verb<'a, P> {
    /// A GET.
    Get,
    /// A POST that changes no resource, such as a search, a SOAP read or a login.
    Query,
    /// A DELETE of the caller's own session.
    Logout,
    /// A mutating POST.
    Post(&'a P),
    /// A PATCH.
    Patch(&'a P),
    /// A DELETE of a resource.
    Delete(&'a P),
}

// Deriving these would require the permit itself to be `Copy`.
impl<P> Copy for Verb<'_, P> {}

impl<P> Clone for Verb<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Verb<'_, P> {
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

/// A connection pool whose mutating requests need a permit from the gate `G`.
#[derive(Clone)]
pub struct Http<G>(Client, PhantomData<G>);

impl<G: Gate> Http<G> {
    /// Creates a pool that applies `timeout` to each request. `configure` adds settings such as TLS.
    pub fn new(
        user_agent: &str,
        timeout: Duration,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> reqwest::Result<Self> {
        let builder = Client::builder()
            .user_agent(user_agent)
            .proxy(Proxy::custom(|server| proxy_for(server).ok().flatten()))
            .timeout(timeout)
            // This timeout must expire first. Otherwise an unreachable server would look like a lost reply.
            .connect_timeout(timeout / 2)
            // A redirect or a retry would send a create twice. A redirect would also forward the credentials.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        Ok(Self(configure(builder).build()?, PhantomData))
    }

    /// Starts to build a request.
    pub fn request<'a>(&self, verb: Verb<'a, G::Permit<'a>>, url: Url) -> Request<'a> {
        let permit: Option<&dyn Permit> = match verb {
            Verb::Get | Verb::Query | Verb::Logout => None,
            Verb::Post(permit) | Verb::Patch(permit) | Verb::Delete(permit) => Some(permit),
        };
        let summary = format!("{} {}", verb.method(), url.path());
        let host = url.host_str().unwrap_or_default().to_owned();
        Request {
            permit,
            summary,
            host,
            invalid_proxy: proxy_for(&url).err(),
            builder: self.0.request(verb.method(), url),
        }
    }
}

/// A request that has not been sent yet. It cannot outlive its permit.
pub struct Request<'a> {
    permit: Option<&'a dyn Permit>,
    /// The method and the path, for the log.
    summary: String,
    host: String,
    /// If set, the request is not sent, because it would bypass the proxy.
    invalid_proxy: Option<InvalidProxy>,
    builder: RequestBuilder,
}

/// A reply with a 2xx status.
pub struct Success {
    /// The exact status.
    pub status: StatusCode,
    /// The whole body.
    pub body: Vec<u8>,
}

/// A reply with any status.
pub struct Reply<E> {
    /// The status.
    pub status: StatusCode,
    /// The headers. They are available even if the body breaks off, because they may grant a session.
    pub headers: HeaderMap,
    /// The whole body, or the reason why it could not be read.
    pub body: Result<Vec<u8>, E>,
}

impl Request<'_> {
    /// Adds headers, a query, a body or a timeout.
    pub fn with(self, add: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: add(self.builder), ..self }
    }

    /// Sends the request to the API `S`, once. Any status other than 2xx becomes [`Error::Refused`], with
    /// `secrets` hidden in its text.
    pub async fn call<S: Service>(mut self, secrets: &[&str]) -> Result<Success, Error<S>> {
        let request = std::mem::take(&mut self.summary);
        let Reply { status, headers, body } = self.send::<TransportError>(|_| None).await?;
        debug!(request, status = status.as_u16(), "called {}", S::NAME);
        let body = body?;
        if status.is_success() {
            Ok(Success { status, body })
        } else {
            Err(Error::Refused(refusal(status, &headers, &body, secrets)))
        }
    }

    /// Sends the request once, and leaves the status to the caller. This is for protocols such as SOAP.
    ///
    /// `recognise` can replace a connection error by a more specific one, such as a certificate mismatch.
    pub async fn send<E: From<TransportError>>(
        self,
        recognise: fn(&reqwest::Error) -> Option<E>,
    ) -> Result<Reply<E>, E> {
        if let Some(permit) = self.permit {
            permit.ensure_valid().map_err(TransportError::NotSent)?;
        }
        if let Some(error) = self.invalid_proxy {
            return Err(TransportError::NotSent(error.to_string()).into());
        }
        let classify = |error| recognise(&error).unwrap_or_else(|| TransportError::from(error).into());
        let (started, sent) = (Instant::now(), self.builder.send().await);
        let status = sent.as_ref().ok().map(|response| response.status().as_u16());
        Call { host: &self.host, status, duration: started.elapsed() }.report();
        let mut response = sent.map_err(classify)?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        Ok(Reply { status, headers, body: read_body(response).await.map_err(E::from) })
    }
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, TransportError> {
    let mut body = ReplyBuffer::new(MAX_REPLY_MIB);
    while let Some(chunk) = response.chunk().await? {
        body.push(&chunk).await.map_err(|size| TransportError::BadReply(format!("it is {size}")))?;
    }
    Ok(body.finish())
}

fn refusal<S: Service>(status: StatusCode, headers: &HeaderMap, body: &[u8], secrets: &[&str]) -> Refusal<S> {
    let mut refusal = S::read_refusal(status.as_u16(), headers, body);
    refusal.text = redact(&refusal.text, secrets);
    if status == StatusCode::TOO_MANY_REQUESTS
        && let Some(seconds) = header(headers, "retry-after").and_then(|value| value.parse().ok())
    {
        refusal.retry_after = Some(Duration::from_secs(seconds));
    }
    refusal
}

/// The trimmed value of a header. Returns `None` if the header is missing, blank or not text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CloudError;

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Example;

    impl Service for Example {
        const NAME: &str = "Example";

        fn read_refusal(status: u16, _: &HeaderMap, body: &[u8]) -> Refusal<Self> {
            Refusal::from_api(status, String::from_utf8_lossy(body))
        }
    }

    struct Expired;

    impl Permit for Expired {
        fn ensure_valid(&self) -> Result<(), String> {
            Err("the lease has expired".into())
        }
    }

    impl Gate for Example {
        type Permit<'a> = Expired;
    }

    fn refused(status: StatusCode, retry_after: &str) -> Error<Example> {
        let headers = [(reqwest::header::RETRY_AFTER, retry_after.parse().unwrap())].into_iter().collect();
        Error::Refused(refusal(status, &headers, b"not with the-key", &["the-key"]))
    }

    #[test]
    fn a_refusal_hides_secrets_and_by_default_may_have_taken_effect() {
        let error = refused(StatusCode::FORBIDDEN, "7");
        assert_eq!(error.to_string(), "Example answered 403: not with [hidden]");
        assert!(!error.changed_nothing());
    }

    #[test]
    fn a_429_delays_the_retry_by_at_most_an_hour() {
        let delay = |header| refused(StatusCode::TOO_MANY_REQUESTS, header).retry_after();
        assert_eq!(delay("7"), Some(Duration::from_secs(7)));
        assert_eq!(delay("18446744073709551615"), Some(Duration::from_secs(3600)));
        assert_eq!(delay("soon"), None);
    }

    #[tokio::test]
    async fn a_request_whose_permit_has_expired_is_not_sent() {
        let http = Http::<Example>::new("test", Duration::from_secs(1), |client| client).unwrap();
        let request = http.request(Verb::Delete(&Expired), "http://127.0.0.1:1/".parse().unwrap());
        let error = request.call::<Example>(&[]).await.err().unwrap();
        assert_eq!(error.to_string(), "cannot reach Example: the lease has expired");
        assert!(error.changed_nothing());
    }
}

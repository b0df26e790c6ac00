//! Limits on the requests to an API server: timeout, reply size, rate, concurrency and method.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Body, Frame};
use keelson_cloud::ReplyBuffer;
use tokio::sync::Semaphore;
use tower::{BoxError, Layer, Service};

use super::Throttle;
use crate::describe;
use crate::metrics::Metrics;

/// The default limit on a reply. A page of the largest objects that etcd stores fits in it.
const MAX_REPLY_MIB: u32 = 64;

/// The stream of a watch, or the complete body of any other reply.
type Reply = Either<UnsyncBoxBody<Bytes, BoxError>, Full<Bytes>>;

/// A tower layer that applies the limits to every request.
#[derive(Clone)]
pub(crate) struct Limits {
    /// The timeout for a whole request. For a watch it covers only the headers, because a watch may be idle.
    pub timeout: Duration,
    /// The size limit for a whole reply, or for one event of a watch.
    pub max_reply_mib: u32,
    /// Whether large replies count towards the memory budget that they share with the clouds' replies. The
    /// process's own cluster is left out, so that a slow remote server cannot hold up its caches.
    pub shares_reply_budget: bool,
    /// Gives each request a connection of its own, which is closed if the request times out. With HTTP/2, all
    /// requests wait on a dead connection until a ping has failed.
    pub http1_only: bool,
    /// Refuses every request that could write, as a second line of defence behind the gate.
    pub read_only: bool,
    pub throttle: Option<Arc<Throttle>>,
    /// Limits how many requests are in flight. The wait for a slot counts towards the timeout.
    pub in_flight: Option<Arc<Semaphore>>,
    /// Where requests are counted, and the host that they are counted under.
    pub metrics: Option<(Arc<Metrics>, String)>,
}

impl Limits {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self {
            timeout,
            max_reply_mib: MAX_REPLY_MIB,
            shares_reply_budget: false,
            http1_only: false,
            read_only: false,
            throttle: None,
            in_flight: None,
            metrics: None,
        }
    }
}

impl<S> Layer<S> for Limits {
    type Service = WithLimits<S>;

    fn layer(&self, inner: S) -> WithLimits<S> {
        WithLimits { inner, limits: self.clone() }
    }
}

pub(crate) struct WithLimits<S> {
    inner: S,
    limits: Limits,
}

impl<S, Sent, Received> Service<Request<Sent>> for WithLimits<S>
where
    S: Service<Request<Sent>, Response = Response<Received>, Error = BoxError, Future: Send + 'static>,
    Received: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Reply>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let limits = self.limits.clone();
        let method = request.method().clone();
        // An access review is a POST, but it stores nothing.
        let is_review = request.uri().path().starts_with("/apis/authorization.k8s.io/");
        let has_parameter =
            |pair| request.uri().query().is_some_and(|query| query.split('&').any(|it| it == pair));
        // A DELETE takes its options from its body, so this parameter would not make it a dry run.
        let is_dry_run = [Method::POST, Method::PATCH].contains(&method) && has_parameter("dryRun=All");
        if limits.read_only && method != Method::GET && !is_review && !is_dry_run {
            return std::future::ready(Err(format!("this client only reads, and refuses {method}").into()))
                .boxed();
        }
        let (is_watch, path) = (has_parameter("watch=true"), request.uri().path().to_owned());
        let response = self.inner.call(request);
        async move {
            let Limits { timeout, throttle, in_flight, metrics, .. } = &limits;
            if let Some(throttle) = throttle {
                throttle.admit().await;
            }
            let receiving = async {
                let _slot =
                    OptionFuture::from(in_flight.as_deref().map(Semaphore::acquire)).await.transpose()?;
                let Some((_, host)) = metrics else {
                    return receive(response.await?, is_watch, &limits).await;
                };
                let response = response.await.map_err(|error| no_reply(host, &*error))?;
                Ok(name_missing_kind(receive(response, is_watch, &limits).await?, host, &path))
            };
            let received = tokio::time::timeout(*timeout, receiving)
                .await
                .unwrap_or_else(|_| Err(format!("the API server did not answer within {timeout:?}").into()));
            if let Some((metrics, host)) = metrics {
                metrics.count_request(host.clone(), &method, received.as_ref().ok().map(Response::status));
            }
            received
        }
        .boxed()
    }
}

/// The outer layers of a connection error say only "client error (Connect)".
fn no_reply(host: &str, error: &(dyn std::error::Error + 'static)) -> BoxError {
    let cause = std::iter::successors(Some(error), |link| link.source()).last().unwrap_or(error);
    format!("no reply from the API server at {host}: {}", describe(cause)).into()
}

/// For a kind that it does not serve, the API server says only "404 page not found", as plain text.
fn name_missing_kind(response: Response<Reply>, host: &str, path: &str) -> Response<Reply> {
    let is_text =
        response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
    if response.status() != StatusCode::NOT_FOUND || !is_text {
        return response;
    }
    let text = format!("{host} does not serve {path}; install or upgrade the CRD");
    response.map(|_| Either::Right(Full::new(text.into())))
}

async fn receive<B>(
    response: Response<B>,
    is_watch: bool,
    limits: &Limits,
) -> Result<Response<Reply>, BoxError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let max_mib = limits.max_reply_mib;
    if is_watch && response.status().is_success() {
        return Ok(response.map(|events| Either::Left(limit_lines(events, max_mib))));
    }
    let (head, body) = response.into_parts();
    let mut whole = if limits.shares_reply_budget {
        ReplyBuffer::new(max_mib)
    } else {
        ReplyBuffer::outside_budget(max_mib)
    };
    let mut chunks = pin!(body.into_data_stream().map_err(Into::<BoxError>::into));
    while let Some(chunk) = chunks.try_next().await? {
        whole.push(&chunk).await.map_err(|_| too_large(max_mib))?;
    }
    Ok(Response::from_parts(head, Either::Right(Full::new(whole.finish().into()))))
}

/// Limits the size of one watch event. kube would buffer it without limit until its newline arrives.
fn limit_lines<B>(body: B, max_mib: u32) -> UnsyncBoxBody<Bytes, BoxError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut unfinished = 0;
    let frames = body.into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(Into::into)?;
        unfinished = chunk.iter().rev().position(|byte| *byte == b'\n').unwrap_or(unfinished + chunk.len());
        if unfinished > (max_mib as usize) << 20 { Err(too_large(max_mib)) } else { Ok(Frame::data(chunk)) }
    });
    StreamBody::new(frames).boxed_unsync()
}

fn too_large(max_mib: u32) -> BoxError {
    format!("the API server's reply is larger than {max_mib} MiB").into()
}

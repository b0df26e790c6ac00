//! Limits on every request to an API server: its time, its reply size, its rate and its method.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Body;
use tower::{BoxError, Layer, Service};

use super::Throttle;
use crate::metrics::Metrics;

/// Far above a page of objects, of which each has at most 1.5 MiB and few a hundredth of that.
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;

/// A layer that keeps every request within bounds.
#[derive(Clone)]
pub(crate) struct Bounds {
    /// For a whole request, or for the headers of a watch, whose body may rightly stay quiet.
    pub timeout: Duration,
    /// Refuses all but reads, whatever the code above may try.
    pub read_only: bool,
    pub throttle: Option<Arc<Throttle>>,
    /// Where requests are counted, and the host that they are counted under.
    pub metrics: Option<(Arc<Metrics>, String)>,
}

impl Bounds {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { timeout, read_only: false, throttle: None, metrics: None }
    }
}

impl<S> Layer<S> for Bounds {
    type Service = Bounded<S>;

    fn layer(&self, inner: S) -> Bounded<S> {
        Bounded { inner, bounds: self.clone() }
    }
}

pub(crate) struct Bounded<S> {
    inner: S,
    bounds: Bounds,
}

impl<S, Sent, Received> Service<Request<Sent>> for Bounded<S>
where
    S: Service<Request<Sent>, Response = Response<Received>, Error = BoxError, Future: Send + 'static>,
    Received: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Either<Received, Full<Bytes>>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let Bounds { timeout, read_only, throttle, metrics } = self.bounds.clone();
        let method = request.method().clone();
        if read_only && method != Method::GET {
            return std::future::ready(Err(format!("this client only reads, and refuses {method}").into()))
                .boxed();
        }
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let response = self.inner.call(request);
        async move {
            if let Some(throttle) = throttle {
                throttle.admit().await;
            }
            let received = tokio::time::timeout(timeout, async { receive(response.await?, is_watch).await })
                .await
                .unwrap_or_else(|_| Err(format!("the API server did not answer within {timeout:?}").into()));
            if let Some((metrics, host)) = metrics {
                metrics.count_request(host, &method, received.as_ref().ok().map(Response::status));
            }
            received
        }
        .boxed()
    }
}

async fn receive<B>(
    response: Response<B>,
    is_watch: bool,
) -> Result<Response<Either<B, Full<Bytes>>>, BoxError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    if is_watch && response.status().is_success() {
        return Ok(response.map(Either::Left));
    }
    let (head, body) = response.into_parts();
    let whole = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
    Ok(Response::from_parts(head, Either::Right(Full::new(whole))))
}

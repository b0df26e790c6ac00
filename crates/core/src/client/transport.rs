//! Sends requests to an API server, with the current credentials, over connections that are checked for life.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keelson_cloud::header;
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service};

use super::credentials::Credentials;
use super::dialer::{Dialer, dialer};
use super::{Endpoint, Limits};

/// An HTTP/2 connection that has been silent for this long is pinged. Without that, a watch on a dead connection
/// would look like a watch with nothing to report.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// How much of a reply the server may send before we have read it.
const STREAM_WINDOW_BYTES: u32 = 512 * 1024;
/// The same number as in client-go.
const MAX_RESENDS: usize = 10;

type Stream = <HttpsConnector<Dialer> as Service<Uri>>::Response;
type Pool = legacy::Client<BoxCloneSyncService<Uri, Stream, BoxError>, Full<Bytes>>;
type Certificate = Option<Arc<CertifiedKey>>;

/// The lowest layer of a client.
#[derive(Clone)]
pub(super) struct Transport(Arc<Shared>);

struct Shared {
    credentials: Arc<Credentials>,
    dialer: Dialer,
    tls: ClientConfig,
    server_name: Option<ServerName<'static>>,
    timeout: Duration,
    http1_only: bool,
    /// The connections, and the client certificate that they were opened with.
    pool: Mutex<Option<(Pool, Certificate)>>,
}

impl Transport {
    pub fn new(endpoint: &Endpoint, limits: &Limits) -> Result<Self, BoxError> {
        let mut tls = endpoint.config.rustls_client_config()?;
        // A resumed session would keep the identity of an earlier certificate.
        tls.resumption = Resumption::disabled();
        Ok(Self(Arc::new(Shared {
            credentials: Arc::clone(&endpoint.credentials),
            dialer: dialer(endpoint, &tls)?,
            tls,
            server_name: endpoint.config.tls_server_name.clone().map(ServerName::try_from).transpose()?,
            timeout: limits.timeout,
            http1_only: limits.http1_only,
            pool: Mutex::default(),
        })))
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let shared = Arc::clone(&self.0);
        async move {
            let (head, body) = request.into_parts();
            shared.send_and_resend(Request::from_parts(head, Full::new(body.collect_bytes().await?))).await
        }
        .boxed()
    }
}

impl Shared {
    /// Sends a read again if the server asks for that. A write is never sent twice, because the pass must check
    /// its lease and its facts again first.
    async fn send_and_resend(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, BoxError> {
        // A longer wait would run into the request's timeout, which would hide the server's answer.
        let mut patience = self.timeout / 2;
        for _ in 0..if request.method() == Method::GET { MAX_RESENDS } else { 0 } {
            let response = self.send(request.clone()).await?;
            let Some(delay) = retry_after(&response).filter(|delay| *delay <= patience) else {
                return Ok(response);
            };
            drop(response);
            patience = patience.saturating_sub(delay);
            tokio::time::sleep(delay).await;
        }
        self.send(request).await
    }

    async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, BoxError> {
        let credential = self.credentials.current().await?;
        if let Some(authorization) = &credential.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let response = self.pool_for(credential.certificate.as_ref()).request(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            credential.mark_refused();
        }
        Ok(response)
    }

    /// A new certificate needs new connections. Requests on the old ones run to their end.
    fn pool_for(&self, certificate: Option<&Arc<CertifiedKey>>) -> Pool {
        let mut kept = self.pool.lock();
        kept.take_if(|(_, used)| used.as_ref().map(|it| &it.cert) != certificate.map(|it| &it.cert));
        kept.get_or_insert_with(|| (self.new_pool(certificate), certificate.cloned())).0.clone()
    }

    fn new_pool(&self, certificate: Option<&Arc<CertifiedKey>>) -> Pool {
        let mut tls = self.tls.clone();
        if let Some(certificate) = certificate {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(Arc::clone(certificate)));
        }
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let connector = if self.http1_only {
            builder.enable_http1().wrap_connector(self.dialer.clone())
        } else {
            builder.enable_all_versions().wrap_connector(self.dialer.clone())
        };
        legacy::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            // hyper may go on connecting after the request that started it has ended.
            .build(BoxCloneSyncService::new(Timeout::new(connector, self.timeout * 2)))
    }
}

fn retry_after(response: &Response<Incoming>) -> Option<Duration> {
    let status = response.status();
    let seconds = header(response.headers(), "retry-after")?.parse().ok()?;
    (status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())
        .then(|| Duration::from_secs(seconds))
}

//! An in-process HTTPS server that keeps its port during a simulated outage.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::authority::Pair;
use super::control_plane::reserve_port;

/// The name of HTTP/2 in a TLS handshake.
const HTTP2: &[u8] = b"h2";

/// A request whose body has been read.
pub type Request = http::Request<Bytes>;
/// A reply, whose body may be a stream.
pub type Response = http::Response<Body>;
/// The body of a reply. An error in it cuts the connection.
pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// Whether a server is reachable. Changing it closes every connection, and keeps the server's state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// The server answers.
    Up,
    /// Connections are refused.
    Refusing,
    /// Connections are accepted, but nothing is ever sent, not even a TLS handshake.
    Silent,
}

/// A server's certificate, and the CA that it trusts for clients.
pub struct Credentials {
    /// The server's certificate.
    pub certificate: rcgen::Certificate,
    /// The certificate's private key.
    pub key: rcgen::KeyPair,
    /// The CA, in PEM, that signed the certificate and that clients' certificates must come from.
    pub authority: Option<String>,
}

/// Answers requests over TLS.
#[derive(Clone)]
pub struct Service {
    tls: TlsAcceptor,
    answer: Arc<dyn Fn(Request) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

/// A loopback port, which refuses connections at first. Dropping it closes every connection.
pub struct Port {
    /// The port's address.
    pub address: SocketAddr,
    accepting: Mutex<JoinSet<()>>,
    _reservation: TcpSocket,
}

impl Credentials {
    /// A new self-signed certificate for this address. Clients need no certificate.
    pub fn self_signed(address: SocketAddr) -> Result<Self> {
        let serving = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        Ok(Self { certificate: serving.cert, key: serving.signing_key, authority: None })
    }

    /// The certificate that clients must trust.
    pub fn root(&self) -> Result<CertificateDer<'static>> {
        match &self.authority {
            Some(pem) => Ok(CertificateDer::from_pem_slice(pem.as_bytes())?),
            None => Ok(self.certificate.der().clone()),
        }
    }
}

impl Service {
    /// If `answer` fails, the connection closes without any reply.
    pub fn new<F: Future<Output = Result<Response>> + Send + 'static>(
        credentials: &Credentials,
        answer: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let clients = if credentials.authority.is_some() {
            let mut roots = RootCertStore::empty();
            roots.add(credentials.root()?)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let key = PrivateKeyDer::Pkcs8(credentials.key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![credentials.certificate.der().clone()], key)?;
        Ok(Self { tls: Arc::new(config).into(), answer: Arc::new(move |request| Box::pin(answer(request))) })
    }

    /// A server that presents this certificate, even one that rustls cannot parse, and answers no request.
    pub fn handshakes_only(pair: &Pair) -> Result<Self> {
        let chain = vec![CertificateDer::from_pem_slice(pair.public.as_bytes())?];
        let key =
            aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(pair.private.as_bytes())?)?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))));
        Ok(Self { tls: Arc::new(config).into(), answer: Arc::new(|_| Box::pin(std::future::pending())) })
    }

    /// Makes it speak HTTP/2 to clients that offer it. A failed answer then resets only its own stream.
    #[must_use]
    pub fn with_http2(self) -> Self {
        let mut config = ServerConfig::clone(self.tls.config());
        config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
        Self { tls: Arc::new(config).into(), ..self }
    }

    async fn accept(self, listener: TcpListener, presence: Presence) {
        // Owned here, so that aborting this task also ends every connection.
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) if presence == Presence::Up => connections.spawn(self.clone().serve(stream)),
                Ok((stream, _)) => connections.spawn(ignore(stream)),
                Err(_) => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let stream = self.tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        let (stream, service) =
            (TokioIo::new(stream), service_fn(move |request| self.clone().exchange(request)));
        if is_http2 {
            return Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?);
        }
        Ok(http1::Builder::new().serve_connection(stream, service).await?)
    }

    async fn exchange(self, request: http::Request<Incoming>) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        // Proxies forward the request over HTTP/1, whose URI has no scheme and no host.
        head.version = http::Version::HTTP_11;
        head.uri = head.uri.path_and_query().cloned().map_or(head.uri, Into::into);
        let body = body.collect().await?.to_bytes();
        (self.answer)(Request::from_parts(head, body)).await
    }
}

impl Port {
    /// Binds a free port, without listening on it.
    pub fn reserve() -> Result<Self> {
        let reservation = reserve_port()?;
        Ok(Self {
            address: reservation.local_addr()?,
            accepting: Mutex::default(),
            _reservation: reservation,
        })
    }

    /// Closes all connections, and from now on serves, refuses or ignores new ones.
    pub async fn offer(&self, service: &Service, presence: Presence) -> Result<()> {
        let mut accepting = self.accepting.lock().await;
        accepting.shutdown().await;
        if presence != Presence::Refusing {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseport(true)?;
            socket.bind(self.address)?;
            accepting.spawn(service.clone().accept(socket.listen(1024)?, presence));
        }
        Ok(())
    }
}

/// A body that is sent in one piece.
pub fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(anyhow::Error::from).boxed_unsync()
}

async fn ignore(mut stream: TcpStream) -> Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}

//! The proxy's port and certificate. Both outlast an outage.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Proxy;
use crate::harness::reserve_port;
use crate::vcsim::call::Call;
use crate::vcsim::wire::Request;

/// Whether vCenter is there. A change closes every connection; sessions and tasks go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// It answers.
    Up,
    /// Connections are refused.
    Refusing,
    /// Connections are accepted, and then nothing comes, not even a TLS handshake.
    Silent,
}

pub struct Listener {
    pub address: SocketAddr,
    pub certificate: Vec<u8>,
    tls: TlsAcceptor,
    accepting: Mutex<JoinSet<()>>,
    _reservation: TcpSocket,
}

impl Listener {
    pub fn reserve() -> Result<Self> {
        let reservation = reserve_port()?;
        let address = reservation.local_addr()?;
        let serving = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        let key = PrivateKeyDer::Pkcs8(serving.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![serving.cert.der().clone()], key)?;
        Ok(Self {
            address,
            certificate: serving.cert.der().to_vec(),
            tls: Arc::new(config).into(),
            accepting: Mutex::default(),
            _reservation: reservation,
        })
    }

    pub async fn set_presence(&self, presence: Presence, proxy: &Arc<Proxy>) -> Result<()> {
        let mut accepting = self.accepting.lock().await;
        accepting.shutdown().await;
        if presence != Presence::Refusing {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseport(true)?;
            socket.bind(self.address)?;
            accepting.spawn(accept(socket.listen(1024)?, presence, self.tls.clone(), Arc::clone(proxy)));
        }
        Ok(())
    }
}

async fn accept(listener: TcpListener, presence: Presence, tls: TlsAcceptor, proxy: Arc<Proxy>) {
    // Owned here, so that aborting this task also ends every connection.
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) if presence == Presence::Up => {
                connections.spawn(serve(stream, tls.clone(), Arc::clone(&proxy)))
            }
            Ok((stream, _)) => connections.spawn(ignore(stream)),
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
    }
}

async fn ignore(mut stream: TcpStream) -> Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, proxy: Arc<Proxy>) -> Result<()> {
    stream.set_nodelay(true)?;
    let service = service_fn(move |request| exchange(Arc::clone(&proxy), request));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(tls.accept(stream).await?), service).await?)
}

async fn exchange(
    proxy: Arc<Proxy>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Full<bytes::Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let call = Call::new(&head, &body);
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
    let reply =
        proxy.answer(call, Request { verb: head.method, target, headers: head.headers, body }).await?;
    let mut response = http::Response::new(Full::new(reply.body));
    (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
    Ok(response)
}

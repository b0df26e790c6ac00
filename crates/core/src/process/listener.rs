//! Serves HTTP or HTTPS on an address in Go's notation, such as `:8443`.

use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

/// How long a client may take for its handshake, and for the headers of a request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address:?} for {name}")]
pub(super) struct ListenError {
    name: &'static str,
    address: String,
    source: io::Error,
}

/// Serves in the background until the process exits. The address `0` or an empty address disables the
/// listener.
pub(super) async fn spawn(
    name: &'static str,
    address: &str,
    router: Router,
    tls: Option<TlsAcceptor>,
) -> Result<(), ListenError> {
    if matches!(address, "" | "0") {
        return Ok(());
    }
    let failed = |source| ListenError { name, address: address.into(), source };
    let listener = bind(address).await.map_err(failed)?;
    info!(listener = name, address = %listener.local_addr().map_err(failed)?, "listening");
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(accept_tls(stream, router.clone(), tls.clone()))),
                Err(error) => {
                    warn!(listener = name, %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(())
}

/// `:port` means all IPv4 and IPv6 addresses, or all IPv4 addresses if the host has no IPv6.
async fn bind(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind(format!("[::]{address}")).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0{address}")).await
        }
        bound => bound,
    }
}

async fn accept_tls(stream: TcpStream, router: Router, tls: Option<TlsAcceptor>) {
    let Some(tls) = tls else { return serve_http(stream, router).await };
    if let Ok(Ok(stream)) = tokio::time::timeout(CLIENT_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, router).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await {
        debug!(%error, "a connection ended badly");
    }
}

//! Opens the connection to an API server, directly or through a proxy. TLS to the server runs on top of it.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::Endpoint;
use crate::describe;

/// Go's default. It lets the kernel notice that the other end of an idle HTTP/1 connection has vanished.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

/// It always connects to its endpoint, whichever URI it is called with.
pub(super) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// As in client-go, an HTTPS proxy is verified with the cluster's TLS settings.
pub(super) fn dialer(endpoint: &Endpoint, tls: &ClientConfig) -> Result<Dialer, BoxError> {
    let server = match endpoint.address {
        Some(address) => SocketAddr::new(address, endpoint.port()).to_string(),
        None => endpoint.host_and_port(),
    };
    let server: Uri = format!("http://{server}").parse()?;
    let to_server = move |_: Uri| server.clone();

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    let first_hop = HttpsConnectorBuilder::new()
        .with_tls_config(tls.clone())
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    let Some(proxy) = &endpoint.proxy else { return Ok(Dialer::new(first_hop.map_request(to_server))) };

    let port = proxy.port_or_known_default().unwrap_or(SOCKS_PORT);
    let address = format!("{}:{port}", proxy.host_str().unwrap_or_default());
    let uri = format!("{}://{address}", if proxy.scheme() == "https" { "https" } else { "http" }).parse()?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (decoded(proxy.username()), decoded(proxy.password().unwrap_or_default()));
    let failed =
        move |cause: String| BoxError::from(format!("cannot connect through the proxy {address}: {cause}"));

    if proxy.scheme().starts_with("socks") {
        let first_hop = first_hop.map_err(std::io::Error::other);
        let socks = SocksV5::new(uri, first_hop);
        let socks = if user.is_empty() { socks } else { socks.with_auth(user, password) };
        return Ok(Dialer::new(socks.map_request(to_server).map_err(move |error| failed(describe(&error)))));
    }
    let mut tunnel = Tunnel::new(uri, first_hop);
    if !user.is_empty() {
        tunnel = tunnel
            .with_auth(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).parse()?);
    }
    Ok(Dialer::new(tunnel.map_request(to_server).map_err(move |error| failed(describe(&error)))))
}

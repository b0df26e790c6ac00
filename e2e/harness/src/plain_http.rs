//! An in-process HTTP server on a loopback port, for simulators.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::https::{Request, Response};

/// A running server. Dropping it closes the port and every connection.
pub struct Server {
    /// The address that the server listens on.
    pub address: SocketAddr,
    _accepting: JoinSet<()>,
}

impl Server {
    /// If `answer` fails, the connection closes without any reply.
    pub async fn start<F: Future<Output = Result<Response>> + Send + 'static>(
        answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("bind a simulator")?;
        let (address, mut accepting) = (listener.local_addr()?, JoinSet::new());
        let exchange = move |request: http::Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                answer(Request::from_parts(head, body.collect().await?.to_bytes())).await
            }
        };
        accepting.spawn(async move {
            // Owned here, so that aborting this task also ends every connection.
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let service = service_fn(exchange.clone());
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _accepting: accepting })
    }
}

/// Decodes `%XX` in a path or a data URL. Unlike in a form, a plus sign does not mean a space.
pub fn percent_decoded(text: &str) -> String {
    let form = format!("text={}", text.replace('+', "%2B").replace('&', "%26"));
    url::form_urlencoded::parse(form.as_bytes()).map(|(_, text)| text).collect()
}

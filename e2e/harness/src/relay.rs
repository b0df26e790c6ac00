//! A TCP relay on loopback. It stands for a load balancer, or for an HTTP or SOCKS proxy.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::lock;

const SOCKS_VERSION: u8 = 5;
const SOCKS_ADDRESS_IS_NAME: u8 = 3;
const MAX_HEADER_LINES: usize = 32;

/// Connects every client to one server, whichever server the client asks for. Dropping it closes every
/// connection.
pub struct Relay {
    /// The address that the relay listens on.
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _accepting: JoinSet<()>,
}

struct Shared {
    server: SocketAddr,
    is_proxy: bool,
    requests: Mutex<Vec<String>>,
    silence: Notify,
}

impl Relay {
    /// A relay that passes bytes on from the first one, as a load balancer does.
    pub async fn load_balancer(server: SocketAddr) -> Result<Self> {
        Self::start(server, false).await
    }

    /// A relay that expects a CONNECT or a SOCKS5 request first.
    pub async fn proxy(server: SocketAddr) -> Result<Self> {
        Self::start(server, true).await
    }

    /// What clients have asked the proxy since the last call: the head of each CONNECT, or `SOCKS <host>`.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.requests))
    }

    /// Makes the open connections swallow everything and deliver nothing. New connections work.
    pub fn silence_open_connections(&self) {
        self.shared.silence.notify_waiters();
    }

    async fn start(server: SocketAddr, is_proxy: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let shared =
            Arc::new(Shared { server, is_proxy, requests: Mutex::default(), silence: Notify::new() });
        let (address, serving, mut accepting) = (listener.local_addr()?, Arc::clone(&shared), JoinSet::new());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(Arc::clone(&serving).serve(BufReader::new(client)));
            }
        });
        Ok(Self { address, shared, _accepting: accepting })
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut client: BufReader<TcpStream>) -> Result<()> {
        if self.is_proxy {
            let is_socks = client.fill_buf().await?.first() == Some(&SOCKS_VERSION);
            let request =
                if is_socks { accept_socks(&mut client).await? } else { accept_connect(&mut client).await? };
            lock(&self.requests).push(request);
        }
        let mut server = TcpStream::connect(self.server).await?;
        tokio::select! {
            copied = copy_bidirectional(&mut client, &mut server) => drop(copied?),
            () = self.silence.notified() => drop(copy(&mut client, &mut sink()).await?),
        }
        Ok(())
    }
}

async fn accept_connect(client: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    for _ in 0..MAX_HEADER_LINES {
        if client.read_line(&mut head).await? <= "\r\n".len() {
            break;
        }
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head)
}

/// Follows RFC 1928, without authentication. The client must leave it to the proxy to resolve the name.
async fn accept_socks(client: &mut BufReader<TcpStream>) -> Result<String> {
    let [_version, method_count] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; method_count.into()]).await?;
    client.write_all(&[SOCKS_VERSION, 0]).await?;

    let [_version, _command, _reserved, address_type] = client.read_u32().await?.to_be_bytes();
    ensure!(address_type == SOCKS_ADDRESS_IS_NAME, "the client has resolved the name itself");
    let mut name = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut name).await?;
    let _port = client.read_u16().await?;
    client.write_all(&[SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("SOCKS {}", String::from_utf8(name)?))
}

/// A host in a domain, for tests of proxy settings. Its first label is too long for DNS, so a client that does
/// not use the proxy fails at once, without sending a query.
pub fn unresolvable_host(domain: &str) -> String {
    format!("{}.{domain}", "a".repeat(64))
}

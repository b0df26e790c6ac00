//! The proxy's port and certificate. Both stay the same through an outage.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use keelson_harness::fault_proxy::{Purpose, RequestInfo, Side};
use keelson_harness::https::{self, Credentials, Port, Service, whole};
use keelson_harness::read_faults::fingerprint;
use keelson_harness::{Presence, lock};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Proxy;
use crate::vcsim::call::{Call, Method};
use crate::vcsim::wire::Request;

pub struct Listener {
    pub address: SocketAddr,
    credentials: Mutex<Credentials>,
    /// This CA issues every certificate except the first, which is self-signed.
    authority: CertifiedIssuer<'static, KeyPair>,
    port: Port,
}

impl Listener {
    pub fn reserve() -> Result<Self> {
        let port = Port::reserve()?;
        let credentials = Mutex::new(Credentials::self_signed(port.address)?);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "VMCA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        Ok(Self { address: port.address, credentials, authority, port })
    }

    pub fn certificate(&self) -> Vec<u8> {
        lock(&self.credentials).certificate.der().to_vec()
    }

    pub fn authority(&self) -> String {
        self.authority.pem()
    }

    /// Issues a new certificate. It is served after the next call of `set_presence`.
    pub fn renew_certificate(&self) -> Result<()> {
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([self.address.ip().to_string()])?.signed_by(&key, &self.authority)?;
        *lock(&self.credentials) = Credentials { certificate, key, authority: None };
        Ok(())
    }

    pub async fn set_presence(&self, presence: Presence, proxy: &Arc<Proxy>) -> Result<()> {
        let proxy = Arc::clone(proxy);
        let service =
            Service::new(&lock(&self.credentials), move |request| exchange(Arc::clone(&proxy), request))?;
        self.port.offer(&service, presence).await
    }
}

async fn exchange(proxy: Arc<Proxy>, request: https::Request) -> Result<https::Response> {
    let fingerprint = fingerprint(&request);
    let (head, body) = request.into_parts();
    let call = Call::new(&head, &body);
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
    let purpose = match call.method {
        Method::WaitForUpdatesEx => Purpose::Watch,
        method => Purpose::of(method, call.is_mutating(), fingerprint),
    };
    let work = async {
        let request = Request { verb: head.method, target, headers: head.headers, body };
        let reply = Arc::clone(&proxy).answer(call, request).await?;
        let mut response = https::Response::new(whole(reply.body));
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response)
    };
    proxy.fault_proxy_link.pass(RequestInfo { side: Side::Cloud, purpose, refusal }, work).await
}

/// An HTTP error as vCenter's reverse proxy sends it. The SOAP service itself does not use these statuses.
fn refusal(status: u16) -> Result<https::Response> {
    let head = http::Response::builder().status(status).header("content-type", "text/html");
    Ok(head.body(whole(format!("<html><body><h1>{status}</h1></body></html>")))?)
}

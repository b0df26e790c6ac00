//! The vcsim process, and the one connection pool to it.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode};
use keelson_harness::{Process, eventually, leash, programs};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::Settings;
use super::fault::MethodFault;
use super::xml::{Xml, envelope};

pub const VIM: &str = "urn:vim25";
pub const REST_SESSION_PATH: &str = "/rest/com/vmware/cis/session";
pub const REST_SESSION_HEADER: &str = "vmware-api-session-id";
pub const SOAP_COOKIE: &str = "vmware_soap_session";
/// vcsim's only account. The accounts that clients use exist only in the proxy.
pub const USERNAME: &str = "simulator";
pub const PASSWORD: &str = "known-to-the-proxy";

/// A running vcsim. Dropping it stops it.
pub struct Server {
    pub process: Process,
    pub wire: Arc<Wire>,
    _directory: TempDir,
}

pub struct Wire {
    client: reqwest::Client,
    origin: String,
    /// Serialises calls, because vcsim is not safe for concurrent ones. For example, a clone edits its
    /// template's disks.
    lock: Mutex<()>,
}

#[derive(Clone)]
pub struct Request {
    pub verb: http::Method,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Server {
    pub async fn start(settings: &Settings) -> Result<Self> {
        let directory = leash::directory("vcsim")?;
        // rustls refuses vcsim's built-in certificate, whose key is too short.
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(directory.path().join("tls.crt"), serving.cert.pem())?;
        fs::write(directory.path().join("tls.key"), serving.signing_key.serialize_pem())?;
        let mut command = leash::command(&programs::tool("vcsim")?)?;
        command.current_dir(&directory).env("TMPDIR", directory.path()).args([
            "-l=127.0.0.1:0",
            "-tlscert=tls.crt",
            "-tlskey=tls.key",
            "-vm=0",
            &format!("-username={USERNAME}"),
            &format!("-password={PASSWORD}"),
            &format!("-api-version={}", settings.api_version),
            &format!("-dc={}", settings.datacenters),
            &format!("-cluster={}", settings.compute_clusters),
            &format!("-ds={}", settings.datastores),
            &format!("-nsx={}", settings.opaque_networks),
            &format!("-pg-nsx={}", settings.nsx_port_groups),
        ]);
        let process = Process::spawn(&mut command, directory.path().join("vcsim.log"))?;
        let announced = async || {
            process.ensure_running()?;
            Ok(port_in(&process.log()?))
        };
        let port = eventually("vcsim listens", announced, Option::is_some).await?.unwrap_or_default();
        let root = reqwest::Certificate::from_der(serving.cert.der())?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build()?;
        let wire = Wire { client, origin: format!("https://127.0.0.1:{port}"), lock: Mutex::default() };
        Ok(Self { process, wire: wire.into(), _directory: directory })
    }
}

fn port_in(log: &str) -> Option<u16> {
    let (url, _) = log.split_once("GOVC_URL=")?.1.split_once(' ')?;
    url::Url::parse(url).ok()?.port()
}

impl Wire {
    pub async fn send(&self, request: Request) -> Result<Reply> {
        let _lock = self.lock.lock().await;
        self.send_without_lock(request).await
    }

    /// Sends a long poll, which must not block other calls.
    pub async fn send_without_lock(&self, mut request: Request) -> Result<Reply> {
        remove_framing_headers(&mut request.headers);
        let builder = self.client.request(request.verb, format!("{}{}", self.origin, request.target));
        let mut reply =
            builder.headers(request.headers).body(request.body).send().await.context("call vcsim")?;
        let (status, mut headers) = (reply.status(), std::mem::take(reply.headers_mut()));
        remove_framing_headers(&mut headers);
        Ok(Reply { status, headers, body: reply.bytes().await? })
    }
}

fn remove_framing_headers(headers: &mut HeaderMap) {
    for name in [HOST, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(name);
    }
}

impl Request {
    /// A request in the same session, with another call as its body.
    pub fn calling(&self, call: &Xml) -> Self {
        Self { body: call.to_envelope(self.namespace()).into(), ..self.clone() }
    }

    pub fn namespace(&self) -> &'static str {
        if self.target.starts_with("/pbm") { "urn:pbm" } else { VIM }
    }
}

impl Reply {
    pub fn new(status: StatusCode, format: &'static str, body: impl Into<Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(format))]);
        Self { status, headers, body: body.into() }
    }

    pub fn soap(response: &Xml, namespace: &str) -> Self {
        Self::new(StatusCode::OK, "text/xml; charset=utf-8", response.to_envelope(namespace))
    }

    pub fn fault(fault: &MethodFault) -> Self {
        let mut body = String::from("<soapenv:Fault><faultcode>ServerFaultCode</faultcode>");
        Xml::new("faultstring").holding(&fault.message).write("", &mut body);
        body.push_str("<detail>");
        let detail = fault.detail.clone().named(&format!("{}Fault", fault.detail.xsi_type));
        detail.write(&format!(r#" xmlns="{VIM}""#), &mut body);
        body.push_str("</detail></soapenv:Fault>");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "text/xml; charset=utf-8", envelope(&body))
    }

    pub fn rest_unauthenticated() -> Self {
        let error = r#"{"type":"com.vmware.vapi.std.errors.unauthenticated","value":{"messages":[]}}"#;
        Self::new(StatusCode::UNAUTHORIZED, "application/json", error)
    }

    pub fn xml(&self) -> Result<Xml> {
        Xml::from_envelope(&self.body).with_context(|| format!("read vcsim's reply ({})", self.status))
    }

    pub fn is_not_authenticated(&self) -> bool {
        self.xml().is_ok_and(|fault| fault.at("detail/NotAuthenticatedFault").is_some())
    }

    /// Edits a successful SOAP reply. If the edit changes nothing, vcsim's original bytes are returned.
    pub fn edit(self, namespace: &str, edit: impl FnOnce(&mut Xml)) -> Result<Self> {
        if !self.status.is_success() {
            return Ok(self);
        }
        let original = self.xml()?;
        let mut edited = original.clone();
        edit(&mut edited);
        Ok(if edited == original {
            self
        } else {
            Self { body: edited.to_envelope(namespace).into(), ..self }
        })
    }
}

/// The session ID in a `Cookie` header. It is empty if there is none.
pub fn soap_session(cookies: &str) -> &str {
    let value =
        cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(SOAP_COOKIE)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"')
}

//! Routes and records requests.

use std::time::Instant;

use http::{HeaderMap, Method};
use keelson_harness::https;
use keelson_harness::plain_http::percent_decoded;
use serde_json::Value;

use super::BASE_PATH;

/// The calls that the simulator serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `POST /v1/firewall/find`
    FindFirewalls,
    /// `GET /v1/firewall/{id}`
    GetFirewall,
    /// `POST /v1/firewall/allocate`
    AllocateFirewall,
    /// `DELETE /v1/machine/{id}/free`
    FreeMachine,
    /// `GET /v1/image/{id}/latest`
    ResolveImage,
    /// `GET /v1/size/{id}`
    GetSize,
    /// `GET /v1/size`
    ListSizes,
    /// `GET /v1/image`
    ListImages,
    /// `GET /v1/network`
    ListNetworks,
    /// `POST /v1/partition/capacity`
    GetCapacity,
    /// `GET /v1/network/{id}`
    GetNetwork,
    /// `POST /v1/network/find`
    FindNetworks,
    /// `POST /v1/network/allocate`
    AllocateNetwork,
    /// `DELETE` or `POST /v1/network/free/{id}`
    FreeNetwork,
    /// `GET /v1/ip/{id}`
    GetIp,
    /// `POST /v1/ip/find`
    FindIps,
    /// `POST /v1/ip`
    UpdateIp,
    /// `DELETE` or `POST /v1/ip/free/{id}`
    FreeIp,
    /// Anything else, such as the call that drops a machine's record. It gets 404, and is a violation.
    Unknown,
}

impl Operation {
    /// Whether the call is mutating. The method does not show that, because searches use `POST` too.
    pub fn is_write(self) -> bool {
        use Operation::{AllocateFirewall, AllocateNetwork, FreeIp, FreeMachine, FreeNetwork, UpdateIp};
        matches!(self, AllocateFirewall | FreeMachine | AllocateNetwork | FreeNetwork | UpdateIp | FreeIp)
    }

    /// The operation, and the `{id}` in its path.
    fn of<'a>(method: &Method, path: &'a str) -> (Self, &'a str) {
        let route = path.strip_prefix(BASE_PATH).and_then(|route| route.strip_prefix("/v1/"));
        let segments: Vec<_> = route.unwrap_or_default().split('/').collect();
        match (method.as_str(), segments.as_slice()) {
            (_, segments) if segments.contains(&"") => (Self::Unknown, ""),
            ("POST", ["firewall", "find"]) => (Self::FindFirewalls, ""),
            ("POST", ["firewall", "allocate"]) => (Self::AllocateFirewall, ""),
            ("GET", ["firewall", id]) => (Self::GetFirewall, id),
            ("DELETE", ["machine", id, "free"]) => (Self::FreeMachine, id),
            ("GET", ["image", id, "latest"]) => (Self::ResolveImage, id),
            ("GET", ["size", id]) => (Self::GetSize, id),
            ("GET", ["size"]) => (Self::ListSizes, ""),
            ("GET", ["image"]) => (Self::ListImages, ""),
            ("GET", ["network"]) => (Self::ListNetworks, ""),
            ("POST", ["partition", "capacity"]) => (Self::GetCapacity, ""),
            ("GET", ["network", id]) => (Self::GetNetwork, id),
            ("POST", ["network", "find"]) => (Self::FindNetworks, ""),
            ("POST", ["network", "allocate"]) => (Self::AllocateNetwork, ""),
            ("DELETE" | "POST", ["network", "free", id]) => (Self::FreeNetwork, id),
            ("GET", ["ip", id]) => (Self::GetIp, id),
            ("POST", ["ip", "find"]) => (Self::FindIps, ""),
            ("POST", ["ip"]) => (Self::UpdateIp, ""),
            ("DELETE" | "POST", ["ip", "free", id]) => (Self::FreeIp, id),
            _ => (Self::Unknown, ""),
        }
    }
}

/// One request that the simulator received.
#[derive(Clone, Debug)]
pub struct Request {
    /// The call that it was routed to.
    pub operation: Operation,
    /// The ID in its path, decoded, or the IP that it updates.
    pub target: String,
    /// Its method.
    pub method: Method,
    /// Its path and query, including the endpoint's base path.
    pub path: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body: null if it had none, and a string if it was not JSON.
    pub body: Value,
    /// The status of the reply. `None` while the reply is held, or if no reply was sent.
    pub status: Option<u16>,
    /// When it arrived.
    pub arrived: Instant,
}

impl Request {
    pub(super) fn new(request: https::Request) -> Self {
        let (head, body) = request.into_parts();
        let body = match serde_json::from_slice(&body) {
            Ok(body) => body,
            Err(_) if body.is_empty() => Value::Null,
            Err(_) => String::from_utf8_lossy(&body).into(),
        };
        let (operation, id) = Operation::of(&head.method, head.uri.path());
        let target = match operation {
            Operation::UpdateIp => body["ipaddress"].as_str().unwrap_or_default().to_owned(),
            _ => percent_decoded(id),
        };
        let (path, arrived) = (head.uri.to_string(), Instant::now());
        Self {
            operation,
            target,
            method: head.method,
            path,
            headers: head.headers,
            body,
            status: None,
            arrived,
        }
    }

    /// The value of a header. It is empty if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

//! Routes and records requests.

use std::time::Instant;

use http::request::Parts;
use http::{HeaderMap, Method};
use serde_json::Value;

use super::BASE_PATH;

/// The calls that the simulator serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// `GET /devices/{id}`
    GetDevice,
    /// `GET /projects/{id}/devices`
    ListDevices,
    /// `POST /projects/{id}/devices`
    CreateDevice,
    /// `DELETE /devices/{id}`
    DeleteDevice,
    /// `GET /ips/{id}`, for a reservation or an assignment.
    GetIp,
    /// `GET /projects/{id}/ips`
    ListIps,
    /// `POST /projects/{id}/ips`
    ReserveIp,
    /// `POST /devices/{id}/ips`
    AssignIp,
    /// `DELETE /ips/{id}`, for a reservation or an assignment.
    DeleteIp,
    /// `GET /projects/{id}/bgp-config`
    GetBgpConfig,
    /// `POST /projects/{id}/bgp-configs`
    RequestBgpConfig,
    /// `GET /devices/{id}/bgp/sessions`
    ListBgpSessions,
    /// `POST /devices/{id}/bgp/sessions`
    CreateBgpSession,
    /// `GET /projects/{id}/hardware-reservations`
    ListReservations,
    /// `GET /plans`
    ListPlans,
    /// `GET /operating-systems`
    ListOperatingSystems,
    /// `GET /locations/metros`
    ListMetros,
    /// `GET /facilities`
    ListFacilities,
    /// Anything else. It gets 404, and counts as a violation.
    Unknown,
}

impl Operation {
    fn of(method: &Method, path: &str) -> Self {
        let segments: Vec<_> = path.strip_prefix(BASE_PATH).unwrap_or_default().split('/').collect();
        match (method.as_str(), segments.as_slice()) {
            ("GET", ["", "devices", _]) => Self::GetDevice,
            ("GET", ["", "projects", _, "devices"]) => Self::ListDevices,
            ("POST", ["", "projects", _, "devices"]) => Self::CreateDevice,
            ("DELETE", ["", "devices", _]) => Self::DeleteDevice,
            ("GET", ["", "ips", _]) => Self::GetIp,
            ("GET", ["", "projects", _, "ips"]) => Self::ListIps,
            ("POST", ["", "projects", _, "ips"]) => Self::ReserveIp,
            ("POST", ["", "devices", _, "ips"]) => Self::AssignIp,
            ("DELETE", ["", "ips", _]) => Self::DeleteIp,
            ("GET", ["", "projects", _, "bgp-config"]) => Self::GetBgpConfig,
            ("POST", ["", "projects", _, "bgp-configs"]) => Self::RequestBgpConfig,
            ("GET", ["", "devices", _, "bgp", "sessions"]) => Self::ListBgpSessions,
            ("POST", ["", "devices", _, "bgp", "sessions"]) => Self::CreateBgpSession,
            ("GET", ["", "projects", _, "hardware-reservations"]) => Self::ListReservations,
            ("GET", ["", "plans"]) => Self::ListPlans,
            ("GET", ["", "operating-systems"]) => Self::ListOperatingSystems,
            ("GET", ["", "locations", "metros"]) => Self::ListMetros,
            ("GET", ["", "facilities"]) => Self::ListFacilities,
            _ => Self::Unknown,
        }
    }

    pub(super) fn success_status(self) -> u16 {
        match self {
            Self::CreateDevice | Self::ReserveIp | Self::AssignIp | Self::CreateBgpSession => 201,
            Self::DeleteDevice | Self::DeleteIp | Self::RequestBgpConfig => 204,
            _ => 200,
        }
    }
}

/// One request that the simulator received.
#[derive(Clone, Debug)]
pub struct Request {
    /// The call that it was routed to.
    pub operation: Operation,
    /// Its method.
    pub method: Method,
    /// Its path, with the `/metal/v1` prefix.
    pub path: String,
    /// Its query parameters, decoded and in order.
    pub query: Vec<(String, String)>,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, if it had one. A body that is not JSON appears as a string.
    pub body: Option<Value>,
    /// The status of the reply. `None` while the reply is held, or if no reply was sent.
    pub status: Option<u16>,
    /// Whether a fault applied to it.
    pub faulted: bool,
    /// When it arrived.
    pub arrived: Instant,
}

impl Request {
    pub(super) fn new(head: Parts, body: &[u8]) -> Self {
        let query = head.uri.query().unwrap_or_default();
        Self {
            operation: Operation::of(&head.method, head.uri.path()),
            method: head.method,
            path: head.uri.path().to_owned(),
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: head.headers,
            body: (!body.is_empty()).then(|| {
                serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into())
            }),
            status: None,
            faulted: false,
            arrived: Instant::now(),
        }
    }

    /// Whether it is a mutating call, regardless of its outcome.
    pub fn is_mutating(&self) -> bool {
        !self.method.is_safe()
    }

    /// The value of a query parameter. If the parameter is repeated, this is its last value.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether `text` occurs in the path, a decoded `name=value` of the query, or the body as compact JSON.
    pub fn contains(&self, text: &str) -> bool {
        self.path.contains(text)
            || self.query.iter().any(|(name, value)| format!("{name}={value}").contains(text))
            || self.body.as_ref().is_some_and(|body| body.to_string().contains(text))
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn parameters<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The `{id}` in the path. It has the same position in every route.
    pub(super) fn id(&self) -> &str {
        self.path.strip_prefix(BASE_PATH).and_then(|route| route.split('/').nth(2)).unwrap_or_default()
    }
}

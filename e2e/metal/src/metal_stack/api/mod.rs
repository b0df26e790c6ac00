//! The API's handlers. A refusal is returned as `Err`, and does not change the state.

mod catalog;
pub(super) mod firewalls;
mod ips;
pub(super) mod networks;
mod render;

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::catalog::SIZES;
use super::cloud::Cloud;
use super::request::{Operation, Request};

#[derive(Clone)]
pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn ok(body: Value) -> Self {
        Self { status: 200, body }
    }

    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self { status, body: json!({"statuscode": status, "message": message.into()}) }
    }

    fn not_found(kind: &str, id: &str) -> Self {
        Self::error(404, format!("NotFound no {kind} with id {id:?} found"))
    }

    /// Turns the refusal into a 400 with the same message.
    fn into_bad_request(self) -> Self {
        Self::error(400, self.body["message"].as_str().unwrap_or_default())
    }

    /// Puts a prefix before the message, as the server does when it wraps an error.
    fn after(self, prefix: &str) -> Self {
        Self::error(self.status, format!("{prefix}{}", self.body["message"].as_str().unwrap_or_default()))
    }
}

pub(super) fn handle(cloud: &mut Cloud, request: &Request) -> Result<Reply, Reply> {
    let (id, body, is_old) = (request.target.as_str(), &request.body, cloud.settings.frees_by_post);
    let wrong_method = || Err(Reply { status: 405, body: "405: Method Not Allowed".into() });
    match request.operation {
        Operation::FreeIp | Operation::FreeNetwork if is_old && request.method == Method::DELETE => {
            wrong_method()
        }
        Operation::FreeIp if !is_old && request.method == Method::POST => wrong_method(),
        Operation::FindFirewalls => firewalls::find(cloud, body),
        Operation::GetFirewall => firewalls::get(cloud, id),
        Operation::AllocateFirewall => firewalls::allocate(cloud, body),
        Operation::FreeMachine => firewalls::free(cloud, id),
        Operation::ResolveImage => catalog::resolve_image(cloud, id).map(render::image).map(Reply::ok),
        Operation::GetSize => catalog::size(id).map(render::size).map(Reply::ok),
        Operation::ListSizes => Ok(Reply::ok(SIZES.into_iter().map(render::size).collect())),
        Operation::ListImages => Ok(Reply::ok(cloud.images.iter().map(|id| render::image(id)).collect())),
        Operation::ListNetworks => Ok(Reply::ok(cloud.networks.iter().map(render::network).collect())),
        Operation::GetCapacity => catalog::capacity(cloud, body),
        Operation::GetNetwork => networks::get(cloud, id).map(render::network).map(Reply::ok),
        Operation::FindNetworks => networks::find(cloud, body),
        Operation::AllocateNetwork => networks::allocate(cloud, body),
        Operation::FreeNetwork => networks::free(cloud, id),
        Operation::GetIp => ips::get(cloud, id),
        Operation::FindIps => ips::find(cloud, body),
        Operation::UpdateIp => ips::update(cloud, body),
        Operation::FreeIp => ips::free(cloud, id),
        Operation::Unknown => Err(Reply::error(404, "404: Page Not Found")),
    }
}

/// Decodes a body as Go does. Null counts as absent, and unknown fields are ignored.
fn decode<T: DeserializeOwned>(body: &Value) -> Result<T, Reply> {
    let mut body = body.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    serde_json::from_value(body)
        .map_err(|error| Reply::error(400, format!("unable to read the body: {error}")))
}

fn refuse_if(is_wrong: bool, status: u16, message: impl Into<String>) -> Result<(), Reply> {
    if is_wrong { Err(Reply::error(status, message)) } else { Ok(()) }
}

/// Whether a value matches a search field. An absent field matches everything. An empty field matches only an
/// empty value.
fn matches_filter(filter: Option<&String>, value: &str) -> bool {
    filter.is_none_or(|wanted| wanted == value)
}

fn has_all(present: &[String], wanted: &[String]) -> bool {
    wanted.iter().all(|one| present.contains(one))
}

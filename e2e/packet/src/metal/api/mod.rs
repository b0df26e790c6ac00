//! The API's handlers. Each is a plain function from the state and a request to a reply.

mod bgp;
mod devices;
mod ips;
mod offers;
mod placement;
mod render;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cloud::Cloud;
use super::model::Project;
use super::request::{Operation, Request};

const LARGEST_PAGE: usize = 100;

pub(super) struct Reply {
    pub status: u16,
    pub body: Option<Value>,
}

struct Refusal {
    status: u16,
    text: String,
}

impl Refusal {
    fn new(status: u16, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    fn invalid(text: impl Into<String>) -> Self {
        Self::new(422, text)
    }

    fn not_found() -> Self {
        Self::new(404, "Not found")
    }

    /// Refuses a valid request that uses a feature which the simulator lacks. Ignoring the feature would give
    /// a wrong answer.
    fn not_simulated(what: &str) -> Self {
        Self::new(501, format!("The simulator does not model {what}"))
    }
}

type Result<T> = std::result::Result<T, Refusal>;

pub(super) fn handle(cloud: &mut Cloud, request: &Request) -> Reply {
    if request.header("x-auth-token") != Some(&cloud.api_key) {
        return Reply { status: 401, body: Some(json!({"error": "Invalid authentication token"})) };
    }
    let result = match request.operation {
        Operation::GetDevice => devices::get(cloud, request).map(Some),
        Operation::ListDevices => devices::list(cloud, request).map(Some),
        Operation::CreateDevice => devices::create(cloud, request).map(Some),
        Operation::DeleteDevice => devices::delete(cloud, request).map(|()| None),
        Operation::GetIp => ips::get(cloud, request).map(Some),
        Operation::ListIps => ips::list(cloud, request).map(Some),
        Operation::ReserveIp => ips::reserve(cloud, request).map(Some),
        Operation::AssignIp => ips::assign(cloud, request).map(Some),
        Operation::DeleteIp => ips::delete(cloud, request).map(|()| None),
        Operation::GetBgpConfig => bgp::config(cloud, request).map(Some),
        Operation::RequestBgpConfig => bgp::request_config(cloud, request).map(|()| None),
        Operation::ListBgpSessions => bgp::sessions(cloud, request).map(Some),
        Operation::CreateBgpSession => bgp::create_session(cloud, request).map(Some),
        Operation::ListReservations => placement::list_reservations(cloud, request).map(Some),
        Operation::ListPlans => Ok(Some(offers::plans())),
        Operation::ListOperatingSystems => Ok(Some(offers::operating_systems())),
        Operation::ListMetros => Ok(Some(offers::metros())),
        Operation::ListFacilities => Ok(Some(offers::facilities())),
        Operation::Unknown => Err(Refusal::not_found()),
    };
    match result {
        Ok(body) => Reply { status: request.operation.success_status(), body },
        Err(Refusal { status, text }) => Reply { status, body: Some(json!({"errors": [text]})) },
    }
}

fn project<'a>(cloud: &'a mut Cloud, request: &Request) -> Result<&'a mut Project> {
    cloud.projects.get_mut(request.id()).ok_or_else(Refusal::not_found)
}

fn input<T: DeserializeOwned>(request: &Request) -> Result<T> {
    let body = request.body.as_ref().filter(|body| body.is_object());
    let body = body.ok_or_else(|| Refusal::invalid("The body must be a JSON object"))?;
    T::deserialize(body).map_err(|error| Refusal::invalid(error.to_string()))
}

fn check_tags(tags: &[String]) -> Result<()> {
    require(tags.iter().all(|tag| (1..=80).contains(&tag.chars().count())), "Tags must be 1-80 characters")
}

fn require(condition: bool, otherwise: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Refusal::invalid(otherwise)) }
}

fn refuse_filters(request: &Request, names: &[&str]) -> Result<()> {
    let used = names.iter().find(|name| request.parameter(name).is_some());
    used.map_or(Ok(()), |name| Err(Refusal::not_simulated(&format!("the filter {name}"))))
}

/// Renders one page of a list under `key`. Links that do not apply are left out, because the API description
/// allows no null.
fn page<T>(
    request: &Request,
    key: &str,
    default_size: usize,
    items: impl Iterator<Item = T>,
    render: impl Fn(&T) -> Value,
) -> Value {
    let items: Vec<_> = items.collect();
    let number = |name| request.parameter(name)?.parse::<usize>().ok().filter(|&number| number > 0);
    let size = number("per_page").unwrap_or(default_size).min(LARGEST_PAGE);
    let current = number("page").unwrap_or(1);
    let last = items.len().div_ceil(size).max(1);
    let link = |page: usize| {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(request.query.iter().filter(|(name, _)| name != "page"))
            .append_pair("page", &page.to_string())
            .finish();
        json!({"href": format!("{}?{query}", request.path)})
    };
    let shown: Vec<_> = items.chunks(size).nth(current - 1).unwrap_or_default().iter().map(render).collect();
    let meta = render::without_nulls(json!({
        "total": items.len(),
        "current_page": current,
        "last_page": last,
        "first": link(1),
        "previous": (current > 1).then(|| link(current - 1)),
        "self": link(current),
        "next": (current < last).then(|| link(current + 1)),
        "last": link(last),
    }));
    json!({key: shown, "meta": meta})
}

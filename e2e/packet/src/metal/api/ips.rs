//! IP reservations and their assignment to devices.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Refusal, Result, check_tags, input, page, placement, project, render, require};
use crate::metal::cloud::{Cloud, new_id};
use crate::metal::model::{Assignment, Ip, Lag};
use crate::metal::request::Request;

const ELASTIC: &str = "public_ipv4";

#[derive(Deserialize)]
struct Order {
    #[serde(rename = "type")]
    kind: String,
    quantity: u32,
    metro: Option<String>,
    facility: Option<String>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    fail_on_approval_required: bool,
}

#[derive(Deserialize)]
struct AssignmentOrder {
    address: String,
}

pub(super) fn get(cloud: &Cloud, request: &Request) -> Result<Value> {
    let found = cloud.ips.iter().find_map(|ip| match &ip.assignment {
        Some(held) if held.id == request.id() => Some(render::assignment(ip, held)),
        _ => (ip.id == request.id()).then(|| render::ip(ip, request)),
    });
    found.ok_or_else(Refusal::not_found)
}

pub(super) fn list(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    project(cloud, request)?;
    let kinds: Vec<_> = request.parameters("types").collect();
    let ips = cloud.ips.iter().filter(|ip| {
        ip.project == request.id() && ip.lag.is_over() && (kinds.is_empty() || kinds.contains(&&*ip.kind))
    });
    Ok(page(request, "ip_addresses", 250, ips, |ip| render::ip(ip, request)))
}

pub(super) fn reserve(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    let quota = project(cloud, request)?.ip_quota;
    let order: Order = input(request)?;
    require(matches!(&*order.kind, ELASTIC | "global_ipv4"), "Type is not included in the list")?;
    require(order.quantity.is_power_of_two(), "Quantity must be a power of two")?;
    if order.kind != ELASTIC || order.quantity != 1 {
        return Err(Refusal::not_simulated("requests for anything but one public IPv4 address"));
    }
    check_tags(&order.tags)?;
    let place =
        placement::places(order.metro.as_deref(), order.facility.as_ref().map(std::slice::from_ref))?[0];
    let held = cloud.ips.iter().filter(|ip| ip.project == request.id() && ip.kind == ELASTIC);
    let within_quota = held.filter(|ip| ip.address.is_some()).count() < quota;
    require(
        within_quota || !order.fail_on_approval_required,
        "The request exceeds the project's IP quota and requires approval",
    )?;
    let ip = Ip {
        id: new_id(),
        project: request.id().to_owned(),
        address: within_quota.then(|| cloud.issue_address(ELASTIC)),
        kind: order.kind,
        metro: place.metro,
        facility: order.facility.is_some().then_some(place.facility),
        tags: order.tags,
        assignment: None,
        created_at: Timestamp::now(),
        lag: Lag::new(cloud.list_lag),
    };
    let body = render::ip(&ip, request);
    cloud.ips.push(ip);
    Ok(body)
}

/// The API description lists only the statuses. The reasons for a 422 are assumptions.
pub(super) fn assign(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    let device = cloud.devices.iter().find(|device| device.id == request.id());
    let device = device.ok_or_else(Refusal::not_found)?;
    let order: AssignmentOrder = input(request)?;
    let address = order.address.strip_suffix("/32").unwrap_or(&order.address);
    let ip = cloud
        .ips
        .iter_mut()
        .find(|ip| ip.project == device.project && ip.address.as_deref() == Some(address));
    let ip = ip.ok_or_else(|| Refusal::invalid("Address is not in a reservation of this project"))?;
    require(ip.assignment.is_none(), "Address has already been taken")?;
    require(ip.metro == device.place.metro, "Address is reserved in another metro")?;
    let assignment = Assignment { id: new_id(), device: device.id.clone() };
    let body = render::assignment(ip, &assignment);
    ip.assignment = Some(assignment);
    Ok(body)
}

pub(super) fn delete(cloud: &mut Cloud, request: &Request) -> Result<()> {
    if let Some(index) = cloud.ips.iter().position(|ip| ip.id == request.id()) {
        cloud.ips.remove(index);
        return Ok(());
    }
    let removed =
        cloud.ips.iter_mut().find_map(|ip| ip.assignment.take_if(|assignment| assignment.id == request.id()));
    removed.map(drop).ok_or_else(Refusal::not_found)
}

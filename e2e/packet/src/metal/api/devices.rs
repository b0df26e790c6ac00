//! Reads, creates and deletes devices.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Refusal, Result, check_tags, input, page, placement, project, refuse_filters, render, require};
use crate::metal::catalog;
use crate::metal::cloud::{Cloud, new_id};
use crate::metal::model::{Device, Lag};
use crate::metal::request::Request;

pub(super) const NOT_AUTHORIZED: &str = "You are not authorized to view this device";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    pub plan: String,
    pub metro: Option<String>,
    pub facility: Option<Vec<String>>,
    pub hardware_reservation_id: String,
    operating_system: String,
    hostname: Option<String>,
    billing_cycle: Option<String>,
    userdata: String,
    tags: Vec<String>,
    ipxe_script_url: Option<String>,
    ssh_keys: Vec<SshKey>,
    no_ssh_keys: bool,
}

#[derive(Deserialize)]
struct SshKey {
    key: String,
}

impl Order {
    fn validate(&self) -> Result<()> {
        let Self { plan, operating_system: os, .. } = self;
        require(catalog::PLANS.contains(&plan.as_str()), format!("{plan:?} is not a valid plan"))?;
        require(
            catalog::OPERATING_SYSTEMS.contains(&os.as_str()),
            format!("{os:?} is not a valid operating system"),
        )?;
        require(catalog::runs_on(os, plan), format!("{os} is not available on {plan}"))?;
        require(
            matches!(self.billing_cycle.as_deref(), None | Some("hourly" | "daily" | "monthly" | "yearly")),
            "Billing cycle is not included in the list",
        )?;
        require(
            os == "custom_ipxe" || self.ipxe_script_url.as_deref().is_none_or(str::is_empty),
            "An iPXE script URL needs the custom_ipxe operating system",
        )?;
        check_tags(&self.tags)
    }

    /// The project's keys are the default. A request that names any key gets only the keys that it names.
    fn authorized_keys(&self, project_keys: &[String]) -> Result<Vec<String>> {
        if self.ssh_keys.is_empty() && !self.no_ssh_keys {
            require(!project_keys.is_empty(), "You must have at least one SSH key to create a device")?;
            return Ok(project_keys.to_vec());
        }
        Ok(self.ssh_keys.iter().map(|entry| entry.key.clone()).collect())
    }
}

pub(super) fn get(cloud: &Cloud, request: &Request) -> Result<Value> {
    let device = cloud.device(request.id()).ok_or_else(|| absent(cloud, request))?;
    Ok(render::device(cloud, device, request))
}

pub(super) fn list(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    project(cloud, request)?;
    refuse_filters(request, &["search", "categories", "type", "has_termination_time", "mac_address"])?;
    let passes = |name, test: &dyn Fn(&str) -> bool| request.parameter(name).is_none_or(test);
    let devices = cloud.devices.iter().filter(|device| {
        device.project == request.id()
            && device.lag.is_over()
            && passes("tag", &|wanted| device.tags.iter().any(|tag| tag == wanted))
            && passes("hostname", &|part| device.hostname.contains(part))
            && passes("metro", &|code| device.place.metro.eq_ignore_ascii_case(code))
            && passes("facility", &|code| device.place.facility.eq_ignore_ascii_case(code))
            && passes("reserved", &|wanted| (wanted == "true") == device.reservation.is_some())
    });
    Ok(page(request, "devices", 10, devices, |device| render::device(cloud, device, request)))
}

pub(super) fn create(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    let project_keys = &project(cloud, request)?.ssh_keys;
    let order: Order = input(request)?;
    order.validate()?;
    let ssh_keys = order.authorized_keys(project_keys)?;
    let (place, reservation) = placement::find_server(cloud, request.id(), &order)?;
    let id = new_id();
    let device = Device {
        hostname: order.hostname.unwrap_or_else(|| format!("{}-{}", place.metro, &id[..8])),
        id,
        project: request.id().to_owned(),
        state: "queued".into(),
        plan: order.plan,
        operating_system: order.operating_system,
        billing_cycle: order.billing_cycle.unwrap_or_else(|| "hourly".into()),
        place,
        tags: order.tags,
        userdata: order.userdata,
        ipxe_script_url: order.ipxe_script_url,
        reservation,
        ssh_keys,
        addresses: Vec::new(),
        bgp_sessions: Vec::new(),
        created_at: Timestamp::now(),
        since: Some(Instant::now()),
        lag: Lag::new(cloud.list_lag),
    };
    let body = render::device(cloud, &device, request);
    cloud.insert_device(device);
    cloud.devices_created += 1;
    Ok(body)
}

pub(super) fn delete(cloud: &mut Cloud, request: &Request) -> Result<()> {
    let (refuse, absent) = (cloud.settings.refuse_delete_while_provisioning, absent(cloud, request));
    let device = cloud.device_mut(request.id()).ok_or(absent)?;
    match device.state.as_str() {
        "queued" | "provisioning" if refuse => {
            return Err(Refusal::invalid("Cannot delete a device while it is provisioning"));
        }
        // Assumption: a second delete succeeds, and does not restart the deprovisioning.
        "deprovisioning" => device.since = device.since.or_else(|| Some(Instant::now())),
        _ => {
            device.state = "deprovisioning".into();
            device.since = Some(Instant::now());
        }
    }
    cloud.free_assignments(request.id());
    Ok(())
}

fn absent(cloud: &Cloud, request: &Request) -> Refusal {
    if cloud.forbidden.contains(request.id()) {
        Refusal::new(403, NOT_AUTHORIZED)
    } else {
        Refusal::not_found()
    }
}

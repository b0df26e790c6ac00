//! Renders the simulator's records as API replies.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::metal::BASE_PATH;
use crate::metal::cloud::{Cloud, id_for};
use crate::metal::model::{
    Assignment, BgpConfig, Device, DeviceAddress, Ip, Place, Reservation, ReservationState,
};
use crate::metal::request::Request;

pub(super) fn device(cloud: &Cloud, device: &Device, request: &Request) -> Value {
    let own = device.addresses.iter().map(|address| device_address(device, address));
    let elastic = cloud.ips.iter().filter_map(|ip| {
        ip.assignment.as_ref().filter(|held| held.device == device.id).map(|held| assignment(ip, held))
    });
    let keys = device.ssh_keys.iter().map(|key| link("ssh-keys", &id_for(key)));
    let full = resource(
        "devices",
        &device.id,
        json!({
            "short_id": &device.id[..8],
            "hostname": device.hostname,
            "state": device.state,
            "tags": device.tags,
            "billing_cycle": device.billing_cycle,
            "created_at": time(device.created_at),
            "locked": false,
            "user": "root",
            "root_password": format!("root-password-{}", &device.id[..8]),
            "userdata": device.userdata,
            "ipxe_script_url": device.ipxe_script_url,
            "plan": slug("plans", &device.plan),
            "operating_system": slug("operating-systems", &device.operating_system),
            "facility": facility(device.place),
            "metro": metro(device.place.metro),
            "project": project(&device.project),
            "project_lite": link("projects", &device.project),
            "hardware_reservation":
                device.reservation.as_ref().map(|id| resource("hardware-reservations", id, json!({}))),
            "ssh_keys": keys.collect::<Value>(),
            "ip_addresses": own.chain(elastic).collect::<Value>(),
            "volumes": [],
        }),
    );
    fold(full, &["project", "hardware_reservation"], request)
}

fn device_address(device: &Device, DeviceAddress { address, public }: &DeviceAddress) -> Value {
    resource(
        "ips",
        &id_for(&address.to_string()),
        json!({
            "address": address,
            "address_family": if address.is_ipv4() { 4 } else { 6 },
            "cidr": if address.is_ipv4() { 31 } else { 127 },
            "public": public,
            "management": true,
            "enabled": true,
            "assigned_to": link("devices", &device.id),
        }),
    )
}

pub(super) fn assignment(ip: &Ip, assignment: &Assignment) -> Value {
    let mut fields = block(ip);
    fields["assigned_to"] = link("devices", &assignment.device);
    fields["parent_block"] = link("ips", &ip.id);
    resource("ips", &assignment.id, fields)
}

pub(super) fn ip(ip: &Ip, request: &Request) -> Value {
    let mut fields = block(ip);
    fields["type"] = json!(ip.kind);
    fields["tags"] = json!(ip.tags);
    fields["state"] = json!(if ip.address.is_some() { "created" } else { "pending" });
    fields["created_at"] = json!(time(ip.created_at));
    fields["project"] = project(&ip.project);
    if ip.kind == "vrf" {
        // A VRF is a network. It has no address of its own and no assignments.
        fields["address"] = Value::Null;
        fields["vrf"] = resource("vrfs", &id_for(&ip.id), json!({"name": "vrf"}));
    } else {
        fields["assignments"] = ip.assignment.iter().map(|held| assignment(ip, held)).collect();
        fields["facility"] =
            json!(ip.facility.map(|code| facility(Place { metro: ip.metro, facility: code })));
    }
    fold(resource("ips", &ip.id, fields), &["project", "assignments", "vrf"], request)
}

/// The fields that a reservation and its assignment have in common.
fn block(ip: &Ip) -> Value {
    let ipv6 = ip.kind == "public_ipv6";
    json!({
        "address": ip.address,
        "network": ip.address,
        "address_family": if ipv6 { 6 } else { 4 },
        "cidr": if ipv6 { 128 } else { 32 },
        "public": !matches!(&*ip.kind, "private_ipv4" | "vrf"),
        "management": false,
        "metro": metro(ip.metro),
    })
}

pub(super) fn reservation(cloud: &Cloud, reservation: &Reservation, request: &Request) -> Value {
    let occupant = cloud.devices.iter().find(|device| device.reservation.as_ref() == Some(&reservation.id));
    let full = resource(
        "hardware-reservations",
        &reservation.id,
        json!({
            "short_id": &reservation.id[..8],
            "provisionable": reservation.state == ReservationState::Free,
            "spare": false,
            "need_of_service": false,
            "plan": slug("plans", &reservation.plan),
            "facility": facility(reservation.place),
            "project": project(&reservation.project),
            "device": occupant.map(|occupant| device(cloud, occupant, request)),
        }),
    );
    fold(full, &["project", "device"], request)
}

pub(super) fn bgp_config(project: &str, config: &BgpConfig) -> Value {
    json!({
        "id": id_for(project),
        "href": format!("{BASE_PATH}/projects/{project}/bgp-config"),
        "status": config.status,
        "deployment_type": config.deployment_type,
        "asn": config.asn,
        "md5": config.md5,
        "max_prefix": 10,
        "project": link("projects", project),
    })
}

pub(super) fn bgp_session(device: &str, family: &str) -> Value {
    resource(
        "bgp/sessions",
        &id_for(&format!("{device}/{family}")),
        json!({
            "address_family": family,
            "status": "unknown",
            "default_route": false,
            "learned_routes": [],
            "device": link("devices", device),
        }),
    )
}

fn project(id: &str) -> Value {
    resource("projects", id, json!({"name": format!("project-{}", &id[..8])}))
}

pub(super) fn metro(code: &str) -> Value {
    resource("locations/metros", &id_for(code), json!({"code": code, "name": code.to_uppercase()}))
}

pub(super) fn facility(Place { metro: metro_code, facility: code }: Place) -> Value {
    let fields = json!({"code": code, "name": code.to_uppercase(), "metro": metro(metro_code)});
    resource("facilities", &id_for(code), fields)
}

pub(super) fn slug(collection: &str, slug: &str) -> Value {
    resource(collection, &id_for(slug), json!({"slug": slug, "name": slug}))
}

fn resource(collection: &str, id: &str, mut fields: Value) -> Value {
    fields["id"] = json!(id);
    fields["href"] = link(collection, id)["href"].take();
    without_nulls(fields)
}

fn link(collection: &str, id: &str) -> Value {
    json!({"href": format!("{BASE_PATH}/{collection}/{id}")})
}

/// The API's timestamps have whole seconds, so two devices can have the same creation time.
fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Reduces nested objects to their `href`. This applies to the fields that the request excludes, and to the
/// fields in `by_default` that it does not include.
fn fold(mut object: Value, by_default: &[&str], request: &Request) -> Value {
    let names = |parameter| request.parameters(parameter).flat_map(|list| list.split(','));
    let is_included = |name| names("include").any(|path| path.split('.').next() == Some(name));
    for path in by_default.iter().copied().filter(|&name| !is_included(name)).chain(names("exclude")) {
        if let Some(nested) = object.pointer_mut(&format!("/{}", path.replace('.', "/"))) {
            reduce_to_link(nested);
        }
    }
    object
}

fn reduce_to_link(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(reduce_to_link),
        Value::Object(fields) => fields.retain(|name, _| name == "href"),
        _ => {}
    }
}

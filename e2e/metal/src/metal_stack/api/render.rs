//! Renders the state as API replies, including fields that a client must ignore.

use serde_json::{Value, json};

use super::catalog::is_for_firewalls;
use crate::metal_stack::catalog::PARTITION;
use crate::metal_stack::cloud::Cloud;
use crate::metal_stack::model::{Attachment, Firewall, Ip, Machine, Network};

/// The tags that the server adds to the client's tags.
const MACHINE_TAGS: [&str; 2] =
    ["machine.metal-stack.io/network.primary.asn=4210000001", "machine.metal-stack.io/rack=fra-a-rack01"];

pub(super) fn machine(cloud: &Cloud, machine: &Machine) -> Value {
    let firewall = machine.firewall.as_ref();
    let log = machine.log.iter().rev().map(|(event, time)| json!({"event": event, "time": time.to_string()}));
    let mut body = json!({
        "id": machine.id,
        "partition": {"id": PARTITION, "bootconfig": {}},
        "size": size(machine.size),
        "tags": [],
        "liveliness": firewall.map_or("Alive", |firewall| firewall.liveliness),
        "state": {
            "value": if firewall.is_some_and(|firewall| firewall.is_locked) { "LOCKED" } else { "" },
            "description": "",
            "metal_hammer_version": "",
        },
        "events": {
            "crash_loop": machine.is_in_crash_loop,
            "failed_machine_reclaim": false,
            "log": log.collect::<Value>(),
        },
        "bios": {"date": "", "vendor": "", "version": ""},
        "hardware": {"cpu_cores": 8, "memory": 1_u64 << 35, "disks": [], "nics": []},
        "ledstate": {"value": "LED-OFF", "description": ""},
    });
    let Some(firewall) = firewall else { return body };
    let [first, last] = MACHINE_TAGS;
    body["tags"] =
        [first].into_iter().chain(firewall.tags.iter().map(String::as_str)).chain([last]).collect();
    body["allocation"] = allocation(cloud, firewall);
    for (parent, field) in firewall.omitted.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
        if let Some(fields) = body.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.remove(field);
        }
    }
    body
}

fn allocation(cloud: &Cloud, firewall: &Firewall) -> Value {
    json!({
        "allocationuuid": "",
        "name": firewall.name,
        "hostname": firewall.hostname,
        "project": firewall.project,
        "created": firewall.created.to_string(),
        "creator": "",
        "role": "firewall",
        // The real server never sets this to true.
        "succeeded": false,
        "reinstall": false,
        "image": image(&firewall.image),
        "ssh_pub_keys": firewall.ssh_keys,
        "user_data": firewall.user_data,
        "networks": firewall.networks.iter().map(|one| attachment(cloud, one)).collect::<Value>(),
    })
}

fn attachment(cloud: &Cloud, attachment: &Attachment) -> Value {
    let network = cloud.network(&attachment.network).cloned().unwrap_or_default();
    json!({
        "networkid": attachment.network,
        "networktype": attachment.type_,
        "projectid": network.project,
        "private": !network.parent.is_empty(),
        "underlay": network.is_underlay,
        "nat": attachment.type_ == "external",
        "ips": attachment.ips,
        "prefixes": network.prefixes,
        "destinationprefixes": [],
        "vrf": 100,
        "asn": 4_210_000_001_u32,
        "nattypev2": "",
        "networktypev2": "",
    })
}

/// Every image is shown as expired. The real server allocates expired images too.
pub(super) fn image(id: &str) -> Value {
    let feature = if is_for_firewalls(id) { "firewall" } else { "machine" };
    json!({"id": id, "features": [feature], "expirationDate": "2026-09-01T00:00:00Z"})
}

pub(super) fn size(id: &str) -> Value {
    json!({"id": id, "constraints": [], "labels": {}})
}

pub(super) fn network(network: &Network) -> Value {
    without_empty_options(
        json!({
            "id": network.id,
            "name": network.name,
            "description": network.description,
            "projectid": network.project,
            "partitionid": network.partition,
            "prefixes": network.prefixes,
            "labels": network.labels,
            "parentnetworkid": network.parent,
            "privatesuper": network.is_super,
            "underlay": network.is_underlay,
            "shared": network.is_shared,
            "nat": false,
            "nattype": "",
            "networktype": "",
            "destinationprefixes": [],
            "consumption": {},
            "usage": {"available_ips": 0, "available_prefixes": 0, "used_ips": 0, "used_prefixes": 0},
        }),
        &["name", "description", "projectid", "partitionid", "labels", "parentnetworkid"],
    )
}

pub(super) fn ip(ip: &Ip) -> Value {
    without_empty_options(
        json!({
            "ipaddress": ip.address,
            "allocationuuid": "",
            "networkid": ip.network,
            "projectid": ip.project,
            "type": ip_type(ip),
            "name": ip.name,
            "description": ip.description,
            "tags": ip.tags,
        }),
        &["name", "description", "tags"],
    )
}

pub(super) fn ip_type(ip: &Ip) -> &'static str {
    if ip.is_static { "static" } else { "ephemeral" }
}

fn without_empty_options(mut body: Value, optional: &[&str]) -> Value {
    let empty = [json!(""), json!([]), json!({})];
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|name, value| !(optional.contains(&name.as_str()) && empty.contains(value)));
    }
    body
}

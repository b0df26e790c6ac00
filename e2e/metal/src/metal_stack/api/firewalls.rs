//! Finding, allocating and freeing firewalls.

use std::collections::BTreeSet;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Reply, catalog, decode, has_all, matches_filter, networks, refuse_if, render};
use crate::metal_stack::catalog::{STORAGE_SIZE, UNDERLAY};
use crate::metal_stack::cloud::{Cloud, MACHINE_TAG, history_entry};
use crate::metal_stack::history::Transition;
use crate::metal_stack::model::{Attachment, Firewall, Machine, Network};

/// The events that a freed machine logs while it returns to the pool.
const RECLAIM_EVENTS: [&str; 4] = ["Machine Reclaim", "PXE Booting", "Registering", "Waiting"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    allocation_project: Option<String>,
    tags: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    name: String,
    hostname: String,
    sizeid: String,
    projectid: String,
    partitionid: String,
    imageid: String,
    ssh_pub_keys: Vec<String>,
    networks: Vec<NetworkRequest>,
    user_data: String,
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct NetworkRequest {
    networkid: String,
    autoacquire: Option<bool>,
}

pub(super) fn find(cloud: &Cloud, body: &Value) -> Result<Reply, Reply> {
    let search: Search = decode(body)?;
    let is_found = |firewall: &Firewall| {
        firewall.allocated.elapsed() >= firewall.allocation_time
            && matches_filter(search.allocation_project.as_ref(), &firewall.project)
            && has_all(&firewall.tags, &search.tags)
    };
    let found = cloud.machines.iter().filter(|machine| machine.firewall.as_ref().is_some_and(is_found));
    Ok(Reply::ok(found.map(|machine| render::machine(cloud, machine)).collect()))
}

pub(super) fn get(cloud: &Cloud, id: &str) -> Result<Reply, Reply> {
    let machine = &cloud.machines[index_of(cloud, id)?];
    refuse_if(machine.firewall.is_none(), 404, "machine is not a firewall")?;
    Ok(Reply::ok(render::machine(cloud, machine)))
}

pub(in crate::metal_stack) fn allocate(cloud: &mut Cloud, body: &Value) -> Result<Reply, Reply> {
    let order: Order = decode(body)?;
    let image = check_catalog(cloud, &order)?.to_owned();
    check_project(cloud, &order)?;
    // Take the first spare machine, so that a freed ID is reused as soon as possible.
    let spare = cloud.spare_machines(&order.partitionid, &order.sizeid).first().copied();
    let index = spare.ok_or_else(|| Reply::error(422, "no machine available"))?;
    let typed =
        check_networks(cloud, &order).map_err(|refusal| refusal.after("unable to gather networks:"))?;
    if let Some((Network { id, .. }, _)) = typed.iter().find(|(network, _)| network.is_full) {
        let cause = "Internal cannot allocate free ip in ipam, no ips left";
        let complaint = format!("unable to make networks:unable to allocate an ip in network: {id} {cause}");
        return Err(Reply::error(500, complaint));
    }

    let id = cloud.machines[index].id.clone();
    let networks = typed.into_iter().map(|(network, type_)| attach(cloud, &order, &id, &network, type_));
    let firewall = Firewall {
        networks: networks.collect(),
        id,
        size: order.sizeid,
        name: order.name,
        hostname: order.hostname,
        project: order.projectid,
        image,
        tags: order.tags,
        ssh_keys: order.ssh_pub_keys,
        user_data: order.user_data,
        created: Timestamp::now(),
        boot: cloud.settings.boot,
        liveliness: "Alive",
        is_locked: false,
        omitted: Vec::new(),
        allocated: Instant::now(),
        allocation_time: cloud.settings.allocation_time,
        stage: 0,
    };
    cloud.history.push(history_entry(Transition::Allocated, &firewall));
    cloud.machines[index].firewall = Some(firewall);
    Ok(Reply::ok(render::machine(cloud, &cloud.machines[index])))
}

/// Like the real server, this does not check who owns the machine.
pub(in crate::metal_stack) fn free(cloud: &mut Cloud, id: &str) -> Result<Reply, Reply> {
    let index = index_of(cloud, id)?;
    let Machine { firewall, log, freed, is_in_crash_loop, .. } = &mut cloud.machines[index];
    refuse_if(firewall.as_ref().is_some_and(|firewall| firewall.is_locked), 422, "machine is locked")?;
    if let Some(firewall) = firewall.take() {
        *freed = Some(Instant::now());
        *is_in_crash_loop = false;
        log.extend(RECLAIM_EVENTS.map(|event| (event, Timestamp::now())));
        let tag = format!("{MACHINE_TAG}{id}");
        for ip in cloud.ips.iter_mut().filter(|ip| ip.tags.contains(&tag)) {
            ip.released_at.get_or_insert_with(Instant::now);
        }
        cloud.history.push(history_entry(Transition::Freed, &firewall));
    }
    Ok(Reply::ok(render::machine(cloud, &cloud.machines[index])))
}

fn index_of(cloud: &Cloud, id: &str) -> Result<usize, Reply> {
    cloud.machines.iter().position(|machine| machine.id == id).ok_or_else(|| Reply::not_found("machine", id))
}

/// Validates the image, the size and the partition. Returns the image's full ID.
fn check_catalog<'a>(cloud: &'a Cloud, order: &Order) -> Result<&'a str, Reply> {
    refuse_if(order.networks.is_empty(), 400, "network ids cannot be empty")?;
    let image = catalog::resolve_image(cloud, &order.imageid).map_err(Reply::into_bad_request)?;
    let complaint = "given image is not usable for a firewall, features: machine";
    refuse_if(!catalog::is_for_firewalls(image), 400, complaint)?;
    for (kind, id, found) in [
        ("size", &order.sizeid, catalog::size(&order.sizeid)),
        ("partition", &order.partitionid, catalog::partition(&order.partitionid)),
    ] {
        found.map_err(|refusal| refusal.after(&format!("{kind}:{id} not found err:")).into_bad_request())?;
    }
    Ok(image)
}

fn check_project(cloud: &Cloud, order: &Order) -> Result<(), Reply> {
    refuse_if(order.projectid.is_empty(), 422, "project id must be specified")?;
    refuse_if(!order.ssh_pub_keys.iter().all(|key| is_ssh_key(key)), 422, "invalid public SSH key")?;
    let complaint = format!(
        "given size:{} with image:{} does violate image constraint:firewall",
        order.sizeid, order.imageid
    );
    refuse_if(order.sizeid == STORAGE_SIZE, 422, complaint)?;
    catalog::project(&order.projectid)?;
    let Some(quota) = cloud.settings.quota else { return Ok(()) };
    let used = cloud.firewalls().filter(|firewall| firewall.project == order.projectid).count();
    refuse_if(used >= quota, 422, format!("project quota for machines reached max:{quota}"))
}

/// Returns the networks to attach, each with its type.
fn check_networks(cloud: &Cloud, order: &Order) -> Result<Vec<(Network, &'static str)>, Reply> {
    let listed = order.networks.iter().map(|wanted| networks::get(cloud, &wanted.networkid));
    let listed: Vec<_> = listed.collect::<Result<_, _>>()?;
    for Network { id, is_underlay, is_super, .. } in &listed {
        refuse_if(
            *is_underlay,
            422,
            format!("underlay networks are not allowed to be set explicitly: {id}"),
        )?;
        refuse_if(
            *is_super,
            422,
            format!("private super networks are not allowed to be set explicitly: {id}"),
        )?;
    }
    let distinct: BTreeSet<_> = listed.iter().map(|network| &network.id).collect();
    refuse_if(distinct.len() < listed.len(), 422, "given network ids are not unique")?;

    let private: Vec<_> = listed.iter().filter(|network| !network.parent.is_empty()).collect();
    let unshared: Vec<_> = private.iter().copied().filter(|network| !network.is_shared).collect();
    let ((_, [primary]) | ([primary], [])) = (private.as_slice(), unshared.as_slice()) else {
        let complaint = if private.is_empty() {
            "no private network given"
        } else {
            "multiple private networks are specified"
        };
        return Err(Reply::error(422, complaint));
    };
    let is_foreign = primary.project != order.projectid;
    refuse_if(is_foreign, 422, "the given private network does not belong to the project")?;
    let is_elsewhere = private.iter().any(|network| network.partition != order.partitionid);
    refuse_if(is_elsewhere, 422, "private network must be located in the partition of the machine")?;

    let all = listed.iter().copied().chain(cloud.network(UNDERLAY));
    let typed = all.map(|network| {
        let type_ = match (network.id == primary.id, network.is_shared) {
            (true, false) => "privateprimaryunshared",
            (true, true) => "privateprimaryshared",
            _ if !network.parent.is_empty() => "privatesecondaryshared",
            _ if network.is_underlay => "underlay",
            _ => "external",
        };
        (network.clone(), type_)
    });
    Ok(typed.collect())
}

fn attach(
    cloud: &mut Cloud,
    order: &Order,
    machine: &str,
    network: &Network,
    type_: &'static str,
) -> Attachment {
    let is_declined =
        |wanted: &NetworkRequest| wanted.networkid == network.id && wanted.autoacquire == Some(false);
    let prefixes = network.prefixes.iter().filter(|_| !order.networks.iter().any(is_declined));
    let ips = prefixes.filter_map(|prefix| {
        let ip = cloud.acquire_ip(&network.id, prefix, &order.projectid)?;
        ip.name.clone_from(&order.name);
        ip.tags.push(format!("{MACHINE_TAG}{machine}"));
        Some(ip.address.clone())
    });
    Attachment { network: network.id.clone(), type_, ips: ips.collect() }
}

/// Whether the line is a valid `authorized_keys` entry. The base64 data of such an entry repeats the key
/// type.
fn is_ssh_key(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(type_), Some(data)) = (words.next(), words.next()) else { return false };
    let data = BASE64_STANDARD.decode(data).unwrap_or_default();
    data.get(4..).is_some_and(|rest| rest.starts_with(type_.as_bytes()))
}

//! Finding, allocating and freeing networks.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use serde::Deserialize;
use serde_json::Value;

use super::{Reply, catalog, decode, has_all, matches_filter, refuse_if, render};
use crate::metal_stack::cloud::{Cloud, new_id, parse_prefix};
use crate::metal_stack::model::Network;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    id: Option<String>,
    projectid: Option<String>,
    partitionid: Option<String>,
    labels: BTreeMap<String, String>,
    prefixes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    projectid: String,
    partitionid: String,
    name: String,
    description: String,
    labels: BTreeMap<String, String>,
    shared: bool,
}

pub(super) fn get<'a>(cloud: &'a Cloud, id: &str) -> Result<&'a Network, Reply> {
    cloud.network(id).ok_or_else(|| Reply::not_found("network", id))
}

pub(super) fn find(cloud: &Cloud, body: &Value) -> Result<Reply, Reply> {
    let search: Search = decode(body)?;
    for prefix in &search.prefixes {
        refuse_if(parse_prefix(prefix).is_none(), 400, format!("unable to parse prefix {prefix:?}"))?;
    }
    let found = cloud.networks.iter().filter(|network| {
        matches_filter(search.id.as_ref(), &network.id)
            && matches_filter(search.projectid.as_ref(), &network.project)
            && matches_filter(search.partitionid.as_ref(), &network.partition)
            && search.labels.iter().all(|(key, value)| network.labels.get(key) == Some(value))
            && has_all(&network.prefixes, &search.prefixes)
    });
    Ok(Reply::ok(found.map(render::network).collect()))
}

/// Every call allocates a new child network, with the lowest free prefix.
pub(in crate::metal_stack) fn allocate(cloud: &mut Cloud, body: &Value) -> Result<Reply, Reply> {
    let order: Order = decode(body)?;
    refuse_if(order.projectid.is_empty(), 400, "projectid should not be empty")?;
    refuse_if(order.partitionid.is_empty(), 400, "partitionid should not be empty")?;
    catalog::project(&order.projectid)?;
    catalog::partition(&order.partitionid)?;
    let parent =
        cloud.networks.iter().find(|network| network.is_super && network.partition == order.partitionid);
    let parent = parent.ok_or_else(|| Reply::error(404, "NotFound no network found"))?;

    let taken: HashSet<_> = cloud.networks.iter().flat_map(|network| &network.prefixes).collect();
    let mut children = (0..).map_while(|n| child_prefixes(parent, n)).take(cloud.settings.private_networks);
    let [v6, v4] = children
        .find(|prefixes| prefixes.iter().all(|prefix| !taken.contains(prefix)))
        .ok_or_else(|| Reply::error(422, format!("no prefix found in {}", parent.prefixes.join(", "))))
        .map_err(|refusal| refusal.after("cannot allocate free child prefix in ipam: "))?;
    let network = Network {
        id: new_id(),
        name: order.name,
        description: order.description,
        project: order.projectid,
        partition: order.partitionid,
        prefixes: if cloud.settings.dual_stack { vec![v6, v4] } else { vec![v4] },
        labels: order.labels,
        parent: parent.id.clone(),
        is_shared: order.shared,
        ..Network::default()
    };
    let body = render::network(&network);
    cloud.networks.push(network);
    Ok(Reply { status: 201, body })
}

pub(in crate::metal_stack) fn free(cloud: &mut Cloud, id: &str) -> Result<Reply, Reply> {
    let network = get(cloud, id)?;
    let prefixes = network.prefixes.join(", ");
    let complaint =
        format!("error releasing child prefix in ipam: prefix {prefixes} has ips, deletion not possible");
    refuse_if(cloud.ips.iter().any(|ip| ip.network == id), 422, complaint)?;
    let body = render::network(network);
    cloud.networks.retain(|network| network.id != id);
    Ok(Reply::ok(body))
}

/// The `n`th /64 and /22 of a super network, if it has that many.
fn child_prefixes(parent: &Network, n: u32) -> Option<[String; 2]> {
    let (IpAddr::V4(base), host_bits) = parse_prefix(parent.prefixes.first()?)? else { return None };
    let offset = n.checked_mul(1 << 10).filter(|offset| u64::from(*offset) < 1 << host_bits)?;
    let (v4, second) = (Ipv4Addr::from_bits(base.to_bits() + offset), base.octets()[1]);
    Some([format!("2001:db8:{second:x}:{:x}::/64", n + 1), format!("{v4}/22")])
}

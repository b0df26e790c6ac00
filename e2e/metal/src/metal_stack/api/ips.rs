//! Finding, updating and freeing IPs.

use serde::Deserialize;
use serde_json::Value;

use super::{Reply, decode, has_all, matches_filter, refuse_if, render};
use crate::metal_stack::cloud::{Cloud, MACHINE_TAG};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    projectid: Option<String>,
    ipaddress: Option<String>,
    networkid: Option<String>,
    r#type: Option<String>,
    tags: Vec<String>,
}

/// Fields that are absent are not changed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Update {
    ipaddress: String,
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    tags: Option<Vec<String>>,
}

pub(super) fn get(cloud: &Cloud, address: &str) -> Result<Reply, Reply> {
    Ok(Reply::ok(render::ip(&cloud.ips[index_of(cloud, address)?])))
}

/// Compares addresses as text, so only the canonical form finds an IPv6 one.
pub(super) fn find(cloud: &Cloud, body: &Value) -> Result<Reply, Reply> {
    let search: Search = decode(body)?;
    let found = cloud.ips.iter().filter(|ip| {
        matches_filter(search.projectid.as_ref(), &ip.project)
            && matches_filter(search.ipaddress.as_ref(), &ip.address)
            && matches_filter(search.networkid.as_ref(), &ip.network)
            && matches_filter(search.r#type.as_ref(), render::ip_type(ip))
            && has_all(&ip.tags, &search.tags)
    });
    Ok(Reply::ok(found.map(render::ip).collect()))
}

pub(super) fn update(cloud: &mut Cloud, body: &Value) -> Result<Reply, Reply> {
    let update: Update = decode(body)?;
    let index = index_of(cloud, &update.ipaddress)?;
    let ip = &mut cloud.ips[index];
    let complaint = "cannot change type of ip address from static to ephemeral";
    refuse_if(ip.is_static && update.r#type == "ephemeral", 400, complaint)?;
    ip.is_static |= update.r#type == "static";
    ip.name = update.name.unwrap_or_else(|| ip.name.clone());
    ip.description = update.description.unwrap_or_else(|| ip.description.clone());
    ip.tags = update.tags.unwrap_or_else(|| ip.tags.clone());
    Ok(Reply::ok(render::ip(ip)))
}

pub(super) fn free(cloud: &mut Cloud, address: &str) -> Result<Reply, Reply> {
    let index = index_of(cloud, address)?;
    let is_attached = cloud.ips[index].tags.iter().any(|tag| tag.starts_with(MACHINE_TAG));
    refuse_if(is_attached, 400, "ip with machine scope can not be deleted")?;
    Ok(Reply::ok(render::ip(&cloud.ips.remove(index))))
}

fn index_of(cloud: &Cloud, address: &str) -> Result<usize, Reply> {
    cloud.ips.iter().position(|ip| ip.address == address).ok_or_else(|| Reply::not_found("ip", address))
}

//! Images, sizes, partitions and projects.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, decode, matches_filter};
use crate::metal_stack::catalog::{PARTITIONS, PROJECTS, SIZES};
use crate::metal_stack::cloud::Cloud;

#[derive(Deserialize)]
struct CapacityQuery {
    id: Option<String>,
    sizeid: Option<String>,
}

pub(super) fn size(id: &str) -> Result<&str, Reply> {
    known(&SIZES, "size", id)
}

pub(super) fn partition(id: &str) -> Result<&str, Reply> {
    known(&PARTITIONS, "partition", id)
}

pub(super) fn project(id: &str) -> Result<&str, Reply> {
    known(&PROJECTS, "project", id)
}

/// Resolves an image name. A patch number above zero must match exactly. Otherwise the highest patch of that
/// minor version is used.
pub(super) fn resolve_image<'a>(cloud: &'a Cloud, id: &str) -> Result<&'a str, Reply> {
    let best = os_and_version(id).and_then(|(os, [major, minor, patch])| {
        let candidates = cloud.images.iter().filter_map(|image| {
            let (its_os, [its_major, its_minor, its_patch]) = os_and_version(image)?;
            let fits =
                (its_os, its_major, its_minor) == (os, major, minor) && [0, its_patch].contains(&patch);
            fits.then_some((its_patch, image.as_str()))
        });
        candidates.max()
    });
    best.map(|(_, image)| image)
        .ok_or_else(|| Reply::error(404, format!("NotFound no image for id:{id} found")))
}

pub(super) fn is_for_firewalls(image: &str) -> bool {
    image.starts_with("firewall")
}

pub(super) fn capacity(cloud: &Cloud, body: &Value) -> Result<Reply, Reply> {
    let query: CapacityQuery = decode(body)?;
    let of_partition = |partition: &str| {
        let sizes = SIZES.into_iter().filter(|size| matches_filter(query.sizeid.as_ref(), size));
        let servers = sizes.map(|size| match cloud.spare_machines(partition, size).len() {
            0 => json!({"size": size}),
            spare => json!({"size": size, "free": spare, "allocatable": spare}),
        });
        json!({"id": partition, "servers": servers.collect::<Value>()})
    };
    let partitions = PARTITIONS.into_iter().filter(|partition| matches_filter(query.id.as_ref(), partition));
    Ok(Reply::ok(partitions.map(of_partition).collect()))
}

fn known<'a>(all: &[&str], kind: &str, id: &'a str) -> Result<&'a str, Reply> {
    all.contains(&id).then_some(id).ok_or_else(|| Reply::not_found(kind, id))
}

fn os_and_version(id: &str) -> Option<(&str, [u64; 3])> {
    let (os, text) = id.rsplit_once('-')?;
    let mut version = [0; 3];
    for (index, number) in text.split('.').enumerate() {
        *version.get_mut(index)? = number.parse().ok()?;
    }
    Some((os, version))
}

//! Applies a pool's settings to the providerSpec of an existing set.
//!
//! Only fields that a pool or its cluster can set are changed. The remote cluster may manage the others. For
//! example, its boot-image updates rewrite the AMI and the user data, and would rewrite them again after each
//! of our writes.

use serde_json::{Value, json};

use super::settings::Settings;
use crate::platform::fields::{at, items, normalised, put, set, text};

const SPOT: &str = "spotMarketOptions";
const GROUPS: &str = "securityGroups";

/// Sets the fields whose value the pool itself states. A difference in these is worth reporting.
pub fn apply_stated_fields(spec: &mut Value, wanted: &Value, settings: &Settings) {
    let pool = &settings.pool;
    let paths = [
        ("instanceType", true),
        ("tags", true),
        ("metadataServiceOptions.authentication", true),
        ("ami", !pool.ami_id.is_empty()),
        ("subnet", !pool.subnets.is_empty()),
        (GROUPS, has_other_groups(spec, settings)),
    ];
    for (path, _) in paths.into_iter().filter(|(_, is_stated)| *is_stated) {
        set(spec, path, at(wanted, path));
    }
    // For this field, unlike the others, an empty object differs from an absent one: it requests spot instances.
    if spec[SPOT].is_null() == wanted[SPOT].is_null() {
        set(spec, "spotMarketOptions.maxPrice", &wanted[SPOT]["maxPrice"]);
    } else {
        put(spec, SPOT, &wanted[SPOT]);
    }
    set_root_volume(spec, wanted, &["ebs.volumeType", "ebs.volumeSize", "ebs.iops", "ebs.kmsKey"]);
}

/// Sets the fields that Hive derives. The installer spells them differently, which is no reason for a report.
pub fn apply_derived_fields(spec: &mut Value, wanted: &Value) {
    for path in ["placement.region", "subnet", GROUPS] {
        set(spec, path, at(wanted, path));
    }
    set_root_volume(spec, wanted, &["ebs.encrypted"]);
}

/// Whether the set lacks a group that the pool adds, or has an added group that the pool no longer lists.
fn has_other_groups(spec: &Value, settings: &Settings) -> bool {
    let (groups, listed) = (items(spec, GROUPS), &settings.pool.additional_security_group_ids);
    let ids: Vec<&str> = groups.iter().map(|group| text(group, "id")).filter(|id| !id.is_empty()).collect();
    let mut names =
        groups.iter().flat_map(|group| items(group, "filters")).flat_map(|filter| items(filter, "values"));
    // If every group is given by ID, they are the cluster's own groups, copied from a worker set.
    let has_surplus =
        ids.len() < groups.len() && ids.iter().any(|id| !listed.iter().any(|listed| listed == id));
    has_surplus
        || listed.iter().any(|id| !ids.contains(&id.as_str()))
        || settings.extra_security_group.as_ref().is_some_and(|extra| !names.any(|name| name == extra))
}

fn set_root_volume(spec: &mut Value, wanted: &Value, paths: &[&str]) {
    let mut devices = items(spec, "blockDevices").to_vec();
    let is_root = |device: &Value| normalised(&device["deviceName"]).is_none();
    if !devices.iter().any(is_root) {
        devices.insert(0, json!({}));
    }
    if let Some(root) = devices.iter_mut().find(|device| is_root(device)) {
        for path in paths {
            set(root, path, at(&wanted["blockDevices"][0], path));
        }
    }
    put(spec, "blockDevices", &Value::Array(devices));
}

//! The zones of a pool on a public cloud: those that it lists, or those that discovery finds.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use keelson_cloud::{did_you_mean, excerpt};
use keelson_core::{Failure, PreflightReport};
use kube::ResourceExt;

use super::interface::Platform;
use super::view::View;
use crate::reason::generation_failure;

const MAX_LIST_LENGTH: usize = 500;

/// The `offered` zones and the zones in which the pool has a set, sorted by name. A zone that has a set always
/// stays, so that no reply from the cloud can remove a set.
pub fn with_existing(
    platform: &impl Platform,
    view: View,
    offered: impl IntoIterator<Item = String>,
) -> Vec<String> {
    let existing = view.own_sets().filter_map(|set| platform.zone_of(set));
    existing.chain(offered).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Puts discovered zones in the order of the last sync. New zones follow, in the order given.
///
/// The first zones get the remainder of the replicas. Hive uses the order of the cloud's reply, which need not
/// be sorted, so a different order would move a machine. `suffix` gives the end of the name of a zone's set.
pub fn keep_order(
    platform: &impl Platform,
    view: View,
    zones: &mut [String],
    suffix: impl Fn(&str) -> String,
) {
    let set_in = |zone: &str| view.own_sets().find(|set| platform.zone_of(set).as_deref() == Some(zone));
    let place = |zone: &str| {
        let (existing, suffix) = (set_in(zone).map(ResourceExt::name_any), suffix(zone));
        let is_of_zone =
            |known: &String| existing.as_ref().map_or_else(|| known.ends_with(&suffix), |name| name == known);
        view.known_sets.iter().position(is_of_zone)
    };
    zones.sort_by_cached_key(|zone| place(zone).unwrap_or(usize::MAX));

    // If no order was recorded, an even spread of replicas still shows which zones came first.
    let replicas = |zone: &String| set_in(zone)?.spec.replicas.map(i64::from);
    let counts: Option<BTreeSet<i64>> = zones.iter().map(replicas).collect();
    let is_even = counts.is_some_and(|counts| {
        counts.last().zip(counts.first()).is_some_and(|(most, least)| most - least <= 1)
    });
    if is_even && !view.pool.size.autoscaled && zones.iter().all(|zone| place(zone).is_none()) {
        zones.sort_by_cached_key(|zone| Reverse(replicas(zone)));
    }
}

/// Fails if one of the `wanted` zones is not `offered`. `owner` is what offers them, such as "the region x".
pub fn check_offered<'z>(
    wanted: &[&str],
    owner: &str,
    offered: impl IntoIterator<Item = &'z String>,
) -> Result<(), Failure> {
    let offered: BTreeSet<&str> = offered.into_iter().map(String::as_str).collect();
    let Some(unknown) = wanted.iter().find(|zone| !offered.contains(**zone)) else { return Ok(()) };
    // All zones are listed anyway, so only similar ones are worth pointing out.
    let nearest =
        Some(did_you_mean(unknown, &offered)).filter(|text| text.ends_with('?')).unwrap_or_default();
    let list = excerpt(&Vec::from_iter(offered).join(", "), MAX_LIST_LENGTH);
    let cause = if list.is_empty() {
        format!("{owner} has no zones")
    } else {
        format!("{owner} has no such zone; its zones are {list}{nearest}")
    };
    Err(generation_failure(format!("use the zone {unknown:?}"), cause))
}

/// Like [`check_offered`], but reports every zone that is not offered.
pub fn report_unoffered<'z>(
    wanted: impl IntoIterator<Item = &'z String>,
    owner: &str,
    offered: &[String],
    report: &mut PreflightReport,
) {
    for zone in wanted {
        report.passed(check_offered(&[zone.as_str()], owner, offered));
    }
}

/// The end of a set's name on GCP and IBM Cloud: `-a` for the zone `us-east1-a`.
pub fn short_suffix(region: &str, zone: &str) -> String {
    format!("-{}", zone.strip_prefix(&format!("{region}-")).unwrap_or(zone))
}

/// Checks only the form of GCP or IBM Cloud zones, for when the cloud cannot be asked.
pub fn check_prefix(view: View, region: &str, zones: &[&str]) -> Result<(), Failure> {
    match zones.iter().find(|zone| !zone.starts_with(&format!("{region}-"))) {
        Some(zone) => Err(view.invalid(format!("the zone {zone:?} is not in the cluster's region {region}"))),
        None => Ok(()),
    }
}

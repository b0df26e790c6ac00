//! Orders the zones of a pool that lists none. The first zones get the remainder of the replicas.
//!
//! Hive uses the order of the cloud's reply, which need not be sorted. A different order would move a machine
//! to another zone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use kube::ResourceExt;

use super::existing::ExistingSets;
use crate::sets::set_name;

/// `known_sets` are the names of the pool's sets, in the order of an earlier sync.
pub(super) fn arrange(
    zones: BTreeSet<String>,
    existing: &ExistingSets,
    known_sets: &[String],
) -> Vec<String> {
    let (cluster, pool) = (existing.cluster, existing.pool);
    let set_in = |zone: &str| existing.own().find(|set| existing.zone_of(set) == Some(zone));
    let place = |zone: &str| {
        let name = set_in(zone).map_or_else(|| set_name(cluster, pool, zone), ResourceExt::name_any);
        known_sets.iter().position(|known| *known == name)
    };
    // By name alone, `us-west-2-lax-1a` would come first and take the remainder from `us-west-2a`.
    let is_edge = |zone: &str| zone.len() != cluster.region.len() + 1;
    let mut zones = Vec::from_iter(zones);
    zones.sort_by_cached_key(|zone| (place(zone).unwrap_or(usize::MAX), is_edge(zone)));

    // If no order was recorded, an even spread of replicas still shows which zones came first.
    let replicas = |zone: &String| set_in(zone)?.spec.replicas.map(i64::from);
    let counts: Option<BTreeSet<i64>> = zones.iter().map(replicas).collect();
    let is_even = counts.is_some_and(|counts| {
        counts.last().zip(counts.first()).is_some_and(|(most, least)| most - least <= 1)
    });
    if is_even && !pool.size.autoscaled && zones.iter().all(|zone| place(zone).is_none()) {
        zones.sort_by_cached_key(|zone| Reverse(replicas(zone)));
    }
    zones
}

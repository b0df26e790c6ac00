//! The part of generating a pool's sets that is the same on every platform.

use std::collections::BTreeSet;

use keelson_cloud::excerpt;
use keelson_core::{Failure, Reconciled};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::clouds::Lookups;
use super::fields::differences;
use super::interface::{Platform, Slot};
use super::matching::{Matches, surplus};
use super::view::{View, Zone};
use crate::api::remote::POOL_LABEL;
use crate::reason::{MIN_REPLICAS_TOO_SMALL, SET_SYNC_FAILED};
use crate::sets::{Generation, Size, Wanted, check_set_name, machine_set};

/// This is far more than any region has, including its Local and Wavelength Zones.
const MAX_ZONES: usize = 100;
const MAX_NAME_LENGTH: usize = 300;
const MAX_LIST_LENGTH: usize = 1200;

/// What a pool should have in its cluster.
#[derive(Default)]
pub struct Generated {
    pub wanted: Vec<Wanted>,
    pub outdated: Vec<Outdated>,
    /// A MachinePoolNameLease that must be created before the sets.
    pub new_lease: Option<ObjectMeta>,
    /// Whether a leased character stands for the pool in the names of its sets.
    pub has_leased_name: bool,
}

/// An existing set whose providerSpec differs from its pool, and will not be updated.
pub struct Outdated {
    set: String,
    fields: Vec<String>,
}

/// Names the outdated sets and their fields, if there are any. `remedy` says how to apply the pool's settings.
pub fn describe_outdated(outdated: &[Outdated], remedy: &str) -> Option<String> {
    let groups = outdated.chunk_by(|one, next| one.fields == next.fields).map(|group| {
        let sets: Vec<&str> = group.iter().map(|outdated| outdated.set.as_str()).collect();
        let (fields, sets) = (group[0].fields.join(", "), excerpt(&sets.join(", "), MAX_NAME_LENGTH));
        format!("{fields} of MachineSet {sets}")
    });
    let list = excerpt(&groups.collect::<Vec<_>>().join("; "), MAX_LIST_LENGTH);
    (!list.is_empty()).then(|| {
        format!("the providerSpec differs from the pool in {list}; to apply the pool's values, {remedy}")
    })
}

pub async fn generate<P: Platform, K: Reconciled>(
    platform: &mut P,
    view: View<'_>,
    lookups: &mut Lookups<'_, K>,
) -> Result<Generated, Failure> {
    check_readable(platform, view)?;
    let zones = platform.zones(lookups).await?;
    let slots = assign_slots(platform, view, &zones)?;
    platform.prepare(lookups, &slots).await?;
    build(platform, view, slots)
}

/// Fails if one of the pool's sets has no readable zone. Such a set would look unwanted, and would be replaced.
fn check_readable<P: Platform>(platform: &P, view: View) -> Result<(), Failure> {
    let is_matched_by_zone = view.cluster.generation == Generation::V1;
    let Some(set) = view.own_sets().find(|set| is_matched_by_zone && platform.zone_of(set).is_none()) else {
        return Ok(());
    };
    let attempt = format!("read MachineSet {}", excerpt(&set.name_any(), MAX_NAME_LENGTH));
    let cause = format!("it has no {} with a zone; correct it, or remove its label {POOL_LABEL}", P::KIND);
    Err(Failure::new(attempt, cause).with_reason(SET_SYNC_FAILED))
}

/// Gives each zone its share of the replicas, and either its existing set or the name for a new one.
pub(super) fn assign_slots<'a, P: Platform>(
    platform: &P,
    view: View<'a>,
    zones: &[Zone],
) -> Result<Vec<Slot<'a>>, Failure> {
    check_zones::<P>(view, zones)?;
    let matches = platform.match_sets(view, zones)?;
    if view.is_takeover && !P::DELETES_AT_TAKEOVER {
        check_no_deletion(view, &matches)?;
    }
    // Only the pool's own sets take up an index. If another set has the name, the diff says how to adopt it.
    let indexed = (0..=MAX_ZONES + view.sets.len()).map(|index| view.set_name(format_args!("-{index}")));
    let mut free_names = indexed.filter(|name| view.own_sets().all(|set| set.name_any() != *name));
    let mut slots = Vec::new();
    for (index, (zone, existing)) in zones.iter().zip(matches).enumerate() {
        let size = view.pool.size.share(index, zones.len());
        let name = match existing {
            Some(set) => set.name_any(),
            None if size.max == 0 && !P::CREATES_EMPTY_SETS => continue,
            None => {
                let name = zone.set_name.clone().or_else(|| free_names.next()).unwrap_or_default();
                check_set_name(view.pool, &name).map_err(|cause| view.invalid(cause))?;
                name
            }
        };
        slots.push(Slot { zone: zone.key.clone(), name, size, existing });
    }
    if view.pool.keeps_existing_sets_only && slots.iter().any(|slot| slot.existing.is_none()) {
        // The existing sets must not lose replicas to sets that will not be created.
        slots.retain(|slot| slot.existing.is_some());
        for slot in &mut slots {
            slot.size = Size::ANY;
        }
    }
    Ok(slots)
}

fn check_zones<P: Platform>(view: View, zones: &[Zone]) -> Result<(), Failure> {
    // With no zones, every set of the pool would be deleted.
    if zones.is_empty() {
        return Err(view.generation_failure("the cloud offers no zone in which it can have a set"));
    }
    if zones.len() > MAX_ZONES {
        return Err(view.invalid(format!("it has {} zones, and the limit is {MAX_ZONES}", zones.len())));
    }
    let mut seen = BTreeSet::new();
    if let Some(zone) = zones.iter().find(|zone| !seen.insert(&zone.key)) {
        return Err(view.invalid(format!("it lists {} twice", zone.key)));
    }
    let size = view.pool.size;
    if size.autoscaled && !P::AUTOSCALES_FROM_ZERO && size.share(zones.len() - 1, zones.len()).min == 0 {
        let cause = format!(
            "each set needs a machine on this platform, so minReplicas must be at least {}",
            zones.len()
        );
        return Err(view.invalid(cause).with_reason(MIN_REPLICAS_TOO_SMALL));
    }
    Ok(())
}

fn check_no_deletion(view: View, matches: &Matches) -> Result<(), Failure> {
    let Some(set) = surplus(view, matches).next() else { return Ok(()) };
    Err(view.generation_failure(format!(
        "MachineSet {} has the pool's label but no zone of the pool needs it, and a takeover deletes no set; \
         add its zone to the pool, delete it, or remove its label {POOL_LABEL}",
        excerpt(&set.name_any(), MAX_NAME_LENGTH)
    )))
}

pub(super) fn build<P: Platform>(platform: &P, view: View, slots: Vec<Slot>) -> Result<Generated, Failure> {
    let mut generated = Generated::default();
    for Slot { zone, name, size, existing } in slots {
        let (spec, description) = if let Some(set) = existing {
            let found = &set.spec.template.spec.provider_spec.value;
            let mut updated = found.clone();
            platform.update_spec(&zone, &mut updated);
            if !view.pool.overrides_platform && updated != *found {
                generated
                    .outdated
                    .push(Outdated { set: name.clone(), fields: differences("", found, &updated) });
                updated.clone_from(found);
            }
            (updated, None)
        } else {
            let new = platform.new_spec(&zone)?;
            let place = if zone.is_empty() { String::new() } else { format!(" in {zone}") };
            (new.value, Some([vec![new.machine_type + &place], new.copied].concat().join(", ")))
        };
        let set = machine_set(view.cluster, view.pool, &name, P::ROLE_LABELS, spec, size.min);
        generated.wanted.push(Wanted { set, size, creation: description });
    }
    Ok(generated)
}

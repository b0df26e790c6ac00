//! Pairs a pool's existing sets with its zones, one to one.

use kube::ResourceExt;

use super::view::{View, Zone};
use crate::api::remote::MachineSet;

/// The existing set of each zone, in the order of the zones.
pub type Matches<'a> = Vec<Option<&'a MachineSet>>;

/// Whether a set fits the zone with this key.
pub type Stage<'a> = &'a dyn Fn(&str, &MachineSet) -> bool;

/// Each stage pairs the zones and sets that the stages before it have left over. If several sets fit a zone,
/// the set with the generated name wins, and otherwise the oldest.
pub fn match_in_stages<'a>(view: View<'a>, zones: &[Zone], stages: &[Stage]) -> Matches<'a> {
    let mut matches = vec![None; zones.len()];
    // Terminating sets come last, so that a healthy set is never deleted in favour of one.
    for terminating in [false, true] {
        for fits in stages {
            for (index, zone) in zones.iter().enumerate() {
                if matches[index].is_some() {
                    continue;
                }
                let generated =
                    zone.set_name.clone().unwrap_or_else(|| view.set_name(format_args!("-{index}")));
                let best = unmatched(view, &matches)
                    .filter(|set| set.is_terminating() == terminating && fits(&zone.key, set))
                    .min_by_key(|set| (set.name_any() != generated, set.metadata.creation_timestamp.clone()));
                matches[index] = best;
            }
        }
    }
    matches
}

/// If exactly one zone and one set are left over, and the set lies in none of the cluster's failure domains,
/// they are a pair. Sets from older installers name no domain, or have paths in a shorter form.
pub fn match_last_pair<'a>(
    view: View<'a>,
    matches: &mut Matches<'a>,
    is_in_a_domain: impl Fn(&MachineSet) -> bool,
) {
    let sets: Vec<_> = surplus(view, matches).collect();
    let mut zones: Vec<_> = matches.iter_mut().filter(|set| set.is_none()).collect();
    if let ([set], [zone]) = (&sets[..], &mut zones[..])
        && !is_in_a_domain(set)
    {
        **zone = Some(*set);
    }
}

/// The pool's sets that match no zone, and so would be deleted.
pub fn surplus<'a>(view: View<'a>, matches: &[Option<&MachineSet>]) -> impl Iterator<Item = &'a MachineSet> {
    unmatched(view, matches).filter(|set| !set.is_terminating())
}

fn unmatched<'a>(view: View<'a>, matches: &[Option<&MachineSet>]) -> impl Iterator<Item = &'a MachineSet> {
    view.own_sets()
        .filter(|set| !matches.iter().flatten().any(|matched| matched.metadata.name == set.metadata.name))
}

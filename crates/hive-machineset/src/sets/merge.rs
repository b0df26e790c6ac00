//! Merges a pool's labels and taints with those that others have added to its sets.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Labels, Taint, TaintId};

/// The pool's values win. Entries that others added stay. An `owned` entry that the pool no longer has is
/// removed.
pub(super) fn labels(found: &mut Labels, wanted: &Labels, owned: &[String]) {
    for key in owned {
        found.remove(key);
    }
    found.extend(wanted.clone());
}

/// Merges taints like [`labels`]. The existing order is kept, so that order alone never causes a write.
pub(super) fn taints(found: &[Taint], wanted: &[Taint], owned: &[TaintId]) -> Vec<Taint> {
    let owned: BTreeSet<&TaintId> = owned.iter().collect();
    let values: BTreeMap<_, _> = wanted.iter().rev().map(|ours| (ours.id(), &ours.value)).collect();
    let mut merged = distinct(&[found, wanted].concat());
    merged.retain_mut(|taint| match values.get(&taint.id()) {
        Some(value) => {
            taint.value.clone_from(value);
            true
        }
        None => !owned.contains(&taint.id()),
    });
    merged
}

/// The first taint of each key and effect.
pub(super) fn distinct(taints: &[Taint]) -> Vec<Taint> {
    let mut seen = BTreeSet::new();
    taints.iter().filter(|taint| seen.insert(taint.id())).cloned().collect()
}

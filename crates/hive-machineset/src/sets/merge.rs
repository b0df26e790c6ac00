//! Labels and taints that a pool shares with whoever else edits its sets.

use std::collections::BTreeSet;

use crate::api::{Labels, Taint, TaintId};

/// The pool's values win, others' entries stay, and those that the pool once applied go.
pub(super) fn labels(found: &mut Labels, wanted: &Labels, owned: &[String]) {
    found.retain(|key, _| !owned.contains(key));
    found.extend(wanted.clone());
}

/// As for labels. The order found is kept, so that it is never a difference.
pub(super) fn taints(found: &[Taint], wanted: &[Taint], owned: &[TaintId]) -> Vec<Taint> {
    let mut merged = distinct(found);
    merged.retain(|taint| !owned.contains(&taint.id()) || wanted.iter().any(|ours| ours.id() == taint.id()));
    for ours in wanted {
        match merged.iter_mut().find(|taint| taint.id() == ours.id()) {
            Some(taint) => taint.value.clone_from(&ours.value),
            None => merged.push(ours.clone()),
        }
    }
    merged
}

/// The first taint of each key and effect.
pub(super) fn distinct(taints: &[Taint]) -> Vec<Taint> {
    let mut seen = BTreeSet::new();
    taints.iter().filter(|taint| seen.insert(taint.id())).cloned().collect()
}

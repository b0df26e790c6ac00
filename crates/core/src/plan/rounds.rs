//! Follows a change from object to object.
//!
//! A pass often only creates, edits or deletes another Kubernetes object, whose own pass then changes the
//! cloud. So `plan` lays each such change over the cluster, and runs another round of passes over the objects
//! that it affects. It also treats a deletion as finished, so that the deletions which wait for it go ahead.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Entry, State};
use crate::preview::{Effect, Target};

/// The result of one pass under `plan`.
pub(crate) struct Visit {
    pub target: Target,
    pub entry: Entry,
    pub is_deleting: bool,
    /// Its changes to other Kubernetes objects.
    pub effects: Vec<(Target, Effect)>,
    /// Its writes to its own object.
    pub own_patches: Vec<Value>,
}

/// What a round leaves for the next one.
#[derive(Default)]
pub(crate) struct NextRound {
    pub effects: Vec<(Target, Effect)>,
    pub objects: HashSet<Target>,
}

/// One entry for each object, from all rounds so far.
#[derive(Default)]
pub(crate) struct Rounds {
    pub entries: Vec<Entry>,
    positions: HashMap<Target, usize>,
    count: usize,
}

impl Rounds {
    /// The longest real chain goes from a Cluster to its VMs and back, in about six rounds.
    const MAX: usize = 12;

    /// Adds the visits of a round. Returns the next round, if it could show anything new.
    pub fn add(&mut self, visits: impl IntoIterator<Item = Visit>) -> Option<NextRound> {
        let mut next = NextRound::default();
        for Visit { target, entry, is_deleting, effects, own_patches } in visits {
            let only_delegates = !effects.is_empty() && effects.len() == entry.changes.len();
            match entry.state {
                _ if !is_deleting => {}
                State::Error | State::Skipped => {}
                State::Converged | State::Changing if !only_delegates => {
                    next.effects.push((target.clone(), Effect::Remove));
                }
                // The deletion goes on in the next round, from what this pass recorded.
                _ => {
                    let saved = own_patches.into_iter().map(|patch| (target.clone(), Effect::Patch(patch)));
                    next.effects.extend(saved);
                    next.objects.insert(target.clone());
                }
            }
            next.objects.extend(effects.iter().map(|(target, _)| target.clone()));
            next.effects.extend(effects);
            self.merge(target, entry);
        }
        self.count += 1;
        (self.count < Self::MAX && !next.effects.is_empty() && !next.objects.is_empty()).then_some(next)
    }

    fn merge(&mut self, target: Target, mut later: Entry) {
        // That an object would wait or stay as it is in a later round is no news.
        if self.count > 0 && later.changes.is_empty() && later.state != State::Error {
            return;
        }
        let Some(earlier) = self.positions.get(&target).and_then(|index| self.entries.get_mut(*index)) else {
            self.positions.insert(target, self.entries.len());
            return self.entries.push(later);
        };
        later.changes.retain(|change| !earlier.changes.contains(change));
        earlier.changes.append(&mut later.changes);
        (earlier.state, earlier.reason, earlier.partial) = (later.state, later.reason, later.partial);
    }
}

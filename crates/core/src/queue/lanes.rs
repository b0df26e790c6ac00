//! Bounds the passes of all concurrency groups together, so that memory does not grow with their number.
//!
//! With one shared limit, a few servers that hang would soon hold every place. So a pass that is slow moves to
//! a second lane, and the next pass of its group starts there.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::Key;

pub const SLOW_AFTER: Duration = Duration::from_secs(1);
/// Each lane has this many places in addition to the workers of one group, which therefore cannot fill it.
pub const QUICK_PLACES: usize = 32;
/// An overloaded cloud makes every pass slow, so this decides the peak memory. It also is how many servers may
/// hang without delaying the others.
pub const SLOW_PLACES: usize = 160;

#[derive(Debug, Default)]
pub struct Lanes {
    workers_per_group: usize,
    /// The passes in the quick lane, by their start.
    quick: BTreeSet<(Instant, Key)>,
    slow: usize,
}

impl Lanes {
    pub fn new(workers_per_group: usize) -> Self {
        Self { workers_per_group, ..Self::default() }
    }

    pub fn has_room(&self, is_slow: bool) -> bool {
        let (taken, places) =
            if is_slow { (self.slow, SLOW_PLACES) } else { (self.quick.len(), QUICK_PLACES) };
        taken < places.saturating_add(self.workers_per_group)
    }

    pub fn enter(&mut self, key: &Key, since: Instant, is_slow: bool) {
        if is_slow {
            self.slow += 1;
        } else {
            self.quick.insert((since, key.clone()));
        }
    }

    pub fn leave(&mut self, key: &Key, since: Instant) {
        if !self.quick.remove(&(since, key.clone())) {
            self.slow -= 1;
        }
    }

    /// Moves the passes that have become slow, as far as there is room. Returns when the next one can move.
    pub fn move_slow_passes(&mut self, now: Instant) -> Option<Instant> {
        while self.has_room(true) {
            let slow_at = self.quick.first()?.0 + SLOW_AFTER;
            if slow_at > now {
                return Some(slow_at);
            }
            self.quick.pop_first();
            self.slow += 1;
        }
        None
    }
}

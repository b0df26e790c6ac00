//! Schedules each plane's next scan for orphans.
//!
//! A scan takes two lists, and each list can make the API server read a whole namespace. After the controller
//! starts, the planes' first scans are therefore spread out over time.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How many planes get their first scan within one `--orphan-age`.
const FIRST_SCANS_PER_ORPHAN_AGE: u32 = 100;
/// A plane whose scan is overdue by this much is assumed to be deleted, and is forgotten.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub struct OrphanScanSchedule {
    spacing: Duration,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_plane: HashMap<String, Timestamp>,
    next_free: Timestamp,
}

impl OrphanScanSchedule {
    pub fn new(orphan_age: Duration) -> Self {
        Self { spacing: orphan_age / FIRST_SCANS_PER_ORPHAN_AGE, slots: Mutex::default() }
    }

    /// The time until the plane's next scan, or `None` if the scan is due.
    pub fn wait(&self, plane: &str, now: Timestamp) -> Option<Duration> {
        let Slots { by_plane, next_free } = &mut *self.slots();
        by_plane.retain(|_, slot| now.duration_since(*slot) < FORGET_AFTER);
        let slot = by_plane.entry(plane.into()).or_insert_with(|| {
            let slot = now.max(*next_free);
            *next_free = slot.checked_add(self.spacing).unwrap_or(slot);
            slot
        });
        Duration::try_from(slot.duration_since(now)).ok().filter(|wait| !wait.is_zero())
    }

    pub fn postpone(&self, plane: String, until: Timestamp) {
        self.slots().by_plane.insert(plane, until);
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_scans_are_spread_out_and_each_plane_keeps_its_slot() {
        let schedule = OrphanScanSchedule::new(Duration::from_secs(300));
        let at = |second| Timestamp::from_second(second).unwrap();
        let waits =
            |second| ["a", "b", "c"].map(|plane| schedule.wait(plane, at(second)).map(|it| it.as_secs()));

        assert_eq!(waits(100), [None, Some(3), Some(6)]);
        schedule.postpone("a".into(), at(400));
        assert_eq!(waits(104), [Some(296), None, Some(2)]);
        assert_eq!(schedule.wait("late", at(200)), None);
    }
}

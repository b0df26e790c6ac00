//! When each plane is next searched for orphans. A search takes two lists, for each of which the API
//! server may read a whole namespace, so after a start the planes take turns.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How many first searches there are in the time that an orphan takes to be old enough.
const TURNS_PER_AGE: u32 = 100;
/// A plane that is this late for its search counts as gone.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

pub struct Rota {
    spacing: Duration,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    by_plane: HashMap<String, Timestamp>,
    next_free: Timestamp,
}

impl Rota {
    pub fn new(orphan_age: Duration) -> Self {
        Self { spacing: orphan_age / TURNS_PER_AGE, turns: Mutex::default() }
    }

    /// How long the plane has yet to wait, if at all.
    pub fn wait(&self, plane: &str, now: Timestamp) -> Option<Duration> {
        let Turns { by_plane, next_free } = &mut *self.turns();
        by_plane.retain(|_, turn| now.duration_since(*turn) < MEMORY);
        let turn = by_plane.entry(plane.into()).or_insert_with(|| {
            let turn = now.max(*next_free);
            *next_free = turn.checked_add(self.spacing).unwrap_or(turn);
            turn
        });
        Duration::try_from(turn.duration_since(now)).ok().filter(|wait| !wait.is_zero())
    }

    pub fn postpone(&self, plane: String, until: Timestamp) {
        self.turns().by_plane.insert(plane, until);
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planes_that_come_together_take_turns_and_keep_them() {
        let rota = Rota::new(Duration::from_secs(300));
        let at = |second| Timestamp::from_second(second).unwrap();
        let waits = |second| ["a", "b", "c"].map(|plane| rota.wait(plane, at(second)).map(|it| it.as_secs()));

        assert_eq!(waits(100), [None, Some(3), Some(6)]);
        rota.postpone("a".into(), at(400));
        assert_eq!(waits(104), [Some(296), None, Some(2)]);
        assert_eq!(rota.wait("late", at(200)), None);
    }
}

//! Limits how often an unchanged pool is written to its cluster.
//!
//! Its sets are watched, so another writer that undoes each repair would be answered at full speed.

use std::collections::HashMap;
use std::time::Duration;

use keelson_core::Failure;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::reason::SET_SYNC_FAILED;

const MAX_PER_WINDOW: u32 = 10;

pub struct Repairs {
    window: Duration,
    recent: Mutex<HashMap<Version, Streak>>,
}

/// An object's UID and generation.
type Version = (Option<String>, Option<i64>);

struct Streak {
    since: Instant,
    repairs: u32,
}

impl Repairs {
    pub fn new(window: Duration) -> Self {
        Self { window, recent: Mutex::default() }
    }

    /// Fails while the object has had its share. `target` is what would be written first.
    pub fn admit(&self, object: &ObjectMeta, target: &str) -> Result<(), Failure> {
        let mut recent = self.recent.lock();
        recent.retain(|_, streak| streak.since.elapsed() < self.window);
        if recent.get(&version(object)).is_none_or(|streak| streak.repairs < MAX_PER_WINDOW) {
            return Ok(());
        }
        let cause = format!(
            "something in the cluster keeps undoing it, so it is repeated only {MAX_PER_WINDOW} times in {:?}; \
             stop the other writer",
            self.window
        );
        Err(Failure::new(format!("repair {target}"), cause).with_reason(SET_SYNC_FAILED))
    }

    pub fn count(&self, object: &ObjectMeta) {
        let first = Streak { since: Instant::now(), repairs: 0 };
        self.recent.lock().entry(version(object)).or_insert(first).repairs += 1;
    }
}

fn version(object: &ObjectMeta) -> Version {
    (object.uid.clone(), object.generation)
}

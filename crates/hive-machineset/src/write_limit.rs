//! Limits how often the sets of an unedited pool are written.
//!
//! The sets are watched. Without a limit, another writer that undoes each write would cause a hot loop.

use std::collections::HashMap;
use std::time::Duration;

use keelson_core::Failure;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::reason::SET_SYNC_FAILED;

const MAX_PER_WINDOW: u32 = 10;

pub struct WriteLimit {
    window: Duration,
    recent: Mutex<HashMap<Version, WriteCount>>,
}

/// An object's UID and generation.
type Version = (Option<String>, Option<i64>);

struct WriteCount {
    since: Instant,
    writes: u32,
}

impl WriteLimit {
    pub fn new(window: Duration) -> Self {
        Self { window, recent: Mutex::default() }
    }

    /// Fails if the object has reached the limit in the current window. `target` names the first object that
    /// would be written.
    pub fn check(&self, object: &ObjectMeta, target: &str) -> Result<(), Failure> {
        let mut recent = self.recent.lock();
        recent.retain(|_, count| count.since.elapsed() < self.window);
        if recent.get(&version(object)).is_none_or(|count| count.writes < MAX_PER_WINDOW) {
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
        let first = WriteCount { since: Instant::now(), writes: 0 };
        self.recent.lock().entry(version(object)).or_insert(first).writes += 1;
    }
}

fn version(object: &ObjectMeta) -> Version {
    (object.uid.clone(), object.generation)
}

//! The work queue, which decides which object is reconciled next.
//!
//! kube's scheduler is not used. It has no priorities and no metrics, and an object's own status write
//! cancels its error backoff.

mod lanes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::lanes::{Lanes, SLOW_AFTER};
use crate::Key;

/// Changes go before resyncs, so a new object never waits behind many unchanged objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    Change = 0,
    Resync = 1,
}

/// Holds each object at most once, and never hands out one whose pass is still running.
///
/// Each object is in a concurrency group, and each group has its own workers. Passes that hang on a dead
/// server therefore do not block the objects of other servers. [`Lanes`] bounds all groups together.
#[derive(Debug)]
pub(crate) struct Queue {
    workers_per_group: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// The concurrency group of each object, and its state there.
    slots: HashMap<Key, (String, Slot)>,
    groups: HashMap<String, Group>,
    lanes: Lanes,
    /// Since when each object's passes have been ending as waiting.
    waiting: HashMap<Key, Instant>,
    handed_out: usize,
}

#[derive(Debug, Default)]
struct Group {
    /// The scheduled objects of each priority, by the time they are due.
    due: [BTreeSet<(Instant, Key)>; 2],
    running: usize,
    /// Whether the latest pass that ended was slow.
    is_slow: bool,
}

#[derive(Clone, Copy, Debug)]
enum Slot {
    Scheduled { priority: Priority, due: Instant },
    Running { since: Instant, woken: bool, is_resync: bool },
}

/// The state of a queue at one moment.
pub(crate) struct QueueLoad {
    /// Objects that are due and wait for a worker.
    pub depth: usize,
    /// How many times any object has become due.
    pub adds: usize,
    /// The age of each pass in progress.
    pub running: Vec<Duration>,
    /// How long each waiting object has been waiting.
    pub waits: Vec<Duration>,
}

impl State {
    fn schedule(&mut self, key: &Key, group: String, priority: Priority, due: Instant) {
        self.remove(key, Some(&group));
        self.groups.entry(group.clone()).or_default().due[priority as usize].insert((due, key.clone()));
        self.slots.insert(key.clone(), (group, Slot::Scheduled { priority, due }));
    }

    /// A group that is left empty is forgotten, unless the object is about to return to it.
    fn remove(&mut self, key: &Key, next_group: Option<&str>) {
        let Some((name, slot)) = self.slots.remove(key) else { return };
        let Some(group) = self.groups.get_mut(&name) else { return };
        match slot {
            Slot::Scheduled { priority, due } => {
                group.due[priority as usize].remove(&(due, key.clone()));
            }
            Slot::Running { since, .. } => {
                group.running -= 1;
                group.is_slow = since.elapsed() >= SLOW_AFTER;
                self.lanes.leave(key, since);
            }
        }
        if group.running == 0 && group.due.iter().all(BTreeSet::is_empty) && next_group != Some(&name) {
            self.groups.remove(&name);
        }
    }

    /// Starts the most urgent object that is due and has a free worker. Otherwise it returns when to look again.
    fn start_next(&mut self, workers: usize, now: Instant) -> Result<(Key, Duration), Option<Instant>> {
        let next_move = self.lanes.move_slow_passes(now);
        let with_room = self
            .groups
            .iter()
            .filter(|(_, group)| group.running < workers && self.lanes.has_room(group.is_slow));
        let heads = with_room.flat_map(|(name, group)| {
            let heads = group.due.iter().map(BTreeSet::first).enumerate();
            heads.filter_map(move |(priority, head)| head.map(|(due, key)| (priority, *due, key, name)))
        });
        let Some((priority, due, key, name)) = heads.clone().filter(|(_, due, ..)| *due <= now).min() else {
            return Err(heads.map(|(_, due, ..)| due).chain(next_move).min());
        };
        let (key, name) = (key.clone(), name.clone());
        let group = self.groups.entry(name.clone()).or_default();
        group.due[priority].pop_first();
        group.running += 1;
        self.lanes.enter(&key, now, group.is_slow);
        let is_resync = priority == Priority::Resync as usize;
        self.slots.insert(key.clone(), (name, Slot::Running { since: now, woken: false, is_resync }));
        self.handed_out += 1;
        Ok((key, now - due))
    }
}

impl Queue {
    pub fn new(workers_per_group: usize) -> Self {
        let state = State { lanes: Lanes::new(workers_per_group), ..State::default() };
        Self { workers_per_group, state: Mutex::new(state), changed: Notify::new() }
    }

    /// Requeues the object now, or right after its running pass.
    pub fn wake(&self, key: &Key, group: &str) {
        self.enqueue(key, group, Priority::Change, true);
    }

    /// Requeues the object now, unless a pass is running. This is for changes to the object itself, because
    /// only the running pass knows whether it made them.
    pub fn offer(&self, key: &Key, group: &str, priority: Priority) {
        self.enqueue(key, group, priority, false);
    }

    fn enqueue(&self, key: &Key, group: &str, priority: Priority, repeat_running: bool) {
        let now = Instant::now();
        let mut state = self.state.lock();
        match state.slots.get_mut(key) {
            Some((_, Slot::Running { woken, .. })) => *woken |= repeat_running,
            Some((current, Slot::Scheduled { priority: Priority::Change, due }))
                if *due <= now && current == group => {}
            _ => state.schedule(key, group.into(), priority, now),
        }
        self.changed.notify_one();
    }

    /// Waits for an object that is due. Returns it with the time it waited for a worker.
    pub async fn next(&self) -> (Key, Duration) {
        loop {
            let next = self.state.lock().start_next(self.workers_per_group, Instant::now());
            match next {
                Ok(started) => return started,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Whether the object's running pass was queued as a resync, and not by a change.
    pub fn is_resync(&self, key: &Key) -> bool {
        matches!(self.state.lock().slots.get(key), Some((_, Slot::Running { is_resync: true, .. })))
    }

    /// Ends a pass, and schedules the next one unless the object is gone.
    pub fn finish(&self, key: &Key, group: &str, again: Option<(Priority, Duration)>) {
        let mut state = self.state.lock();
        let woken = matches!(state.slots.get(key), Some((_, Slot::Running { woken: true, .. })));
        match if woken { Some((Priority::Change, Duration::ZERO)) } else { again } {
            Some((priority, delay)) => state.schedule(key, group.into(), priority, Instant::now() + delay),
            None => state.remove(key, None),
        }
        self.changed.notify_one();
    }

    /// Records whether the object is waiting. A wait counts from its first pass, even if its reason changes.
    pub fn set_waiting(&self, key: &Key, is_waiting: bool) {
        let waiting = &mut self.state.lock().waiting;
        if is_waiting {
            waiting.entry(key.clone()).or_insert_with(Instant::now);
        } else {
            waiting.remove(key);
        }
    }

    pub fn load(&self) -> QueueLoad {
        let now = Instant::now();
        let state = self.state.lock();
        let sets = state.groups.values().flat_map(|group| &group.due);
        let depth = sets.flat_map(|set| set.iter().take_while(|(due, _)| *due <= now)).count();
        let running = state.slots.values().filter_map(|(_, slot)| match slot {
            Slot::Running { since, .. } => Some(now - *since),
            Slot::Scheduled { .. } => None,
        });
        let waits = state.waiting.values().map(|since| now - *since).collect();
        QueueLoad { depth, adds: state.handed_out + depth, running: running.collect(), waits }
    }
}

//! Decides which object gets the next pass.
//!
//! kube's scheduler has no priorities, cannot be measured, and lets an object's own status write
//! jump ahead of its error delay.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Key;

/// Changes go before resyncs, so a new object never waits behind a settled fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    Change = 0,
    Resync = 1,
}

/// Holds each object at most once, and never hands out one whose pass is still running.
///
/// Each object is in a lane, and each lane has its own workers. Passes that hang on one dead server
/// thus leave the objects of other servers moving.
#[derive(Debug)]
pub(crate) struct Queue {
    workers_per_lane: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// The lane of each object, and its place there.
    slots: HashMap<Key, (String, Slot)>,
    lanes: HashMap<String, Lane>,
    /// Since when each object has been waiting for something outside.
    waiting: HashMap<Key, Instant>,
    handed_out: usize,
}

#[derive(Debug, Default)]
struct Lane {
    /// The scheduled objects of each priority, by the time they are due.
    due: [BTreeSet<(Instant, Key)>; 2],
    running: usize,
}

#[derive(Clone, Copy, Debug)]
enum Slot {
    Scheduled { priority: Priority, due: Instant },
    Running { since: Instant, woken: bool },
}

/// The state of a queue at one moment.
pub(crate) struct QueueLoad {
    /// Objects that are due and wait for a worker.
    pub depth: usize,
    /// How often an object has come due.
    pub adds: usize,
    /// The age of each pass in progress.
    pub running: Vec<Duration>,
    /// How long each waiting object has been at it.
    pub waits: Vec<Duration>,
}

impl State {
    fn schedule(&mut self, key: &Key, lane: String, priority: Priority, due: Instant) {
        self.remove(key);
        self.lanes.entry(lane.clone()).or_default().due[priority as usize].insert((due, key.clone()));
        self.slots.insert(key.clone(), (lane, Slot::Scheduled { priority, due }));
    }

    fn remove(&mut self, key: &Key) -> Option<Slot> {
        let (name, slot) = self.slots.remove(key)?;
        let lane = self.lanes.get_mut(&name)?;
        match slot {
            Slot::Scheduled { priority, due } => {
                lane.due[priority as usize].remove(&(due, key.clone()));
            }
            Slot::Running { .. } => lane.running -= 1,
        }
        if lane.running == 0 && lane.due.iter().all(BTreeSet::is_empty) {
            self.lanes.remove(&name);
        }
        Some(slot)
    }

    /// Starts an object that is due and has a worker, or says when one will be.
    fn start_next(&mut self, workers: usize, now: Instant) -> Result<(Key, Duration), Option<Instant>> {
        let mut soonest = None;
        for (name, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.running < workers) {
            let ready = lane.due.iter_mut().find(|set| set.first().is_some_and(|(due, _)| *due <= now));
            if let Some((due, key)) = ready.and_then(BTreeSet::pop_first) {
                lane.running += 1;
                self.slots.insert(key.clone(), (name.clone(), Slot::Running { since: now, woken: false }));
                self.handed_out += 1;
                return Ok((key, now - due));
            }
            soonest = lane.due.iter().filter_map(BTreeSet::first).map(|(due, _)| *due).chain(soonest).min();
        }
        Err(soonest)
    }
}

impl Queue {
    pub(super) fn new(workers_per_lane: usize) -> Self {
        Self { workers_per_lane, state: Mutex::default(), changed: Notify::new() }
    }

    /// Asks for a pass now, or right after the one that is running.
    pub(super) fn wake(&self, key: &Key, lane: &str) {
        self.enqueue(key, lane, Priority::Change, true);
    }

    /// Asks for a pass now, unless one is running. For changes to the object itself: only the running
    /// pass can tell whether it made them.
    pub(super) fn offer(&self, key: &Key, lane: &str, priority: Priority) {
        self.enqueue(key, lane, priority, false);
    }

    fn enqueue(&self, key: &Key, lane: &str, priority: Priority, repeat_running: bool) {
        let now = Instant::now();
        let mut state = self.state.lock();
        match state.slots.get_mut(key) {
            Some((_, Slot::Running { woken, .. })) => *woken |= repeat_running,
            Some((current, Slot::Scheduled { priority: Priority::Change, due }))
                if *due <= now && current == lane => {}
            _ => state.schedule(key, lane.into(), priority, now),
        }
        self.changed.notify_one();
    }

    /// Waits for an object that is due. Returns it with the time it waited for a worker.
    pub(super) async fn next(&self) -> (Key, Duration) {
        loop {
            let next = self.state.lock().start_next(self.workers_per_lane, Instant::now());
            match next {
                Ok(started) => return started,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Ends a pass, and schedules the next one unless the object is gone.
    pub(super) fn finish(&self, key: &Key, lane: &str, again: Option<(Priority, Duration)>) {
        let mut state = self.state.lock();
        let woken = matches!(state.remove(key), Some(Slot::Running { woken: true, .. }));
        if let Some((priority, delay)) = if woken { Some((Priority::Change, Duration::ZERO)) } else { again }
        {
            state.schedule(key, lane.into(), priority, Instant::now() + delay);
        }
        self.changed.notify_one();
    }

    /// A wait goes on from its first pass, whatever its reason is now.
    pub(super) fn set_waiting(&self, key: &Key, is_waiting: bool) {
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
        let sets = state.lanes.values().flat_map(|lane| &lane.due);
        let depth = sets.flat_map(|set| set.iter().take_while(|(due, _)| *due <= now)).count();
        let running = state.slots.values().filter_map(|(_, slot)| match slot {
            Slot::Running { since, .. } => Some(now - *since),
            Slot::Scheduled { .. } => None,
        });
        let waits = state.waiting.values().map(|since| now - *since).collect();
        QueueLoad { depth, adds: state.handed_out + depth, running: running.collect(), waits }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::testing::key;

    fn due_now(queue: &Queue) -> Option<String> {
        queue.next().now_or_never().map(|(key, _)| key.name)
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_overtakes_waiting_resyncs() {
        let queue = Queue::new(2);
        queue.offer(&key("settled"), "", Priority::Resync);
        tokio::time::advance(Duration::from_secs(1)).await;
        queue.wake(&key("new"), "");
        assert_eq!(queue.load().depth, 2);
        assert_eq!([due_now(&queue).unwrap(), due_now(&queue).unwrap()], ["new", "settled"]);
    }

    #[tokio::test(start_paused = true)]
    async fn wakes_during_a_pass_give_one_more_pass_after_it() {
        let queue = Queue::new(2);
        queue.wake(&key("a"), "");
        due_now(&queue).unwrap();
        queue.wake(&key("a"), "");
        queue.wake(&key("a"), "");
        assert_eq!(due_now(&queue), None);
        queue.finish(&key("a"), "", Some((Priority::Resync, Duration::from_secs(600))));
        assert_eq!((due_now(&queue).as_deref(), due_now(&queue)), (Some("a"), None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_counts_from_its_first_pass_until_it_ends() {
        let queue = Queue::new(2);
        for _ in 0..2 {
            queue.set_waiting(&key("a"), true);
            tokio::time::advance(Duration::from_secs(5)).await;
        }
        assert_eq!(queue.load().waits, [Duration::from_secs(10)]);
        queue.set_waiting(&key("a"), false);
        assert!(queue.load().waits.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_wake_replaces_the_timer() {
        let queue = Queue::new(2);
        queue.finish(&key("a"), "", Some((Priority::Change, Duration::from_secs(10))));
        queue.wake(&key("a"), "");
        due_now(&queue).unwrap();
        queue.finish(&key("a"), "", None);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(due_now(&queue), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lane_holds_up_only_its_own_objects() {
        let queue = Queue::new(1);
        queue.wake(&key("a"), "dead");
        due_now(&queue).unwrap();
        queue.wake(&key("b"), "dead");
        queue.wake(&key("c"), "alive");
        assert_eq!((due_now(&queue).as_deref(), due_now(&queue)), (Some("c"), None));
        queue.finish(&key("a"), "dead", None);
        assert_eq!(due_now(&queue).as_deref(), Some("b"));
    }
}

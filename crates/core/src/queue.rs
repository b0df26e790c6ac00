//! The work queue, which decides which object is reconciled next.
//!
//! kube's scheduler is not used. It has no priorities and no metrics, and an object's own status write
//! cancels its error backoff.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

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
/// server therefore do not block the objects of other servers.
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
    /// Since when each object's passes have been ending as waiting.
    waiting: HashMap<Key, Instant>,
    handed_out: usize,
}

#[derive(Debug, Default)]
struct Group {
    /// The scheduled objects of each priority, by the time they are due.
    due: [BTreeSet<(Instant, Key)>; 2],
    running: usize,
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
        self.remove(key);
        self.groups.entry(group.clone()).or_default().due[priority as usize].insert((due, key.clone()));
        self.slots.insert(key.clone(), (group, Slot::Scheduled { priority, due }));
    }

    fn remove(&mut self, key: &Key) -> Option<Slot> {
        let (name, slot) = self.slots.remove(key)?;
        let group = self.groups.get_mut(&name)?;
        match slot {
            Slot::Scheduled { priority, due } => {
                group.due[priority as usize].remove(&(due, key.clone()));
            }
            Slot::Running { .. } => group.running -= 1,
        }
        if group.running == 0 && group.due.iter().all(BTreeSet::is_empty) {
            self.groups.remove(&name);
        }
        Some(slot)
    }

    /// Starts an object that is due and has a free worker. Otherwise it returns when the next object is due.
    fn start_next(&mut self, workers: usize, now: Instant) -> Result<(Key, Duration), Option<Instant>> {
        let mut soonest = None;
        for (name, group) in self.groups.iter_mut().filter(|(_, group)| group.running < workers) {
            let ready = group.due.iter_mut().find(|set| set.first().is_some_and(|(due, _)| *due <= now));
            if let Some((due, key)) = ready.and_then(BTreeSet::pop_first) {
                group.running += 1;
                let is_resync = matches!(
                    self.slots.get(&key),
                    Some((_, Slot::Scheduled { priority: Priority::Resync, .. }))
                );
                let running = Slot::Running { since: now, woken: false, is_resync };
                self.slots.insert(key.clone(), (name.clone(), running));
                self.handed_out += 1;
                return Ok((key, now - due));
            }
            soonest = group.due.iter().filter_map(BTreeSet::first).map(|(due, _)| *due).chain(soonest).min();
        }
        Err(soonest)
    }
}

impl Queue {
    pub fn new(workers_per_group: usize) -> Self {
        Self { workers_per_group, state: Mutex::default(), changed: Notify::new() }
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
        let woken = matches!(state.remove(key), Some(Slot::Running { woken: true, .. }));
        if let Some((priority, delay)) = if woken { Some((Priority::Change, Duration::ZERO)) } else { again }
        {
            state.schedule(key, group.into(), priority, Instant::now() + delay);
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
        queue.offer(&key("unchanged"), "", Priority::Resync);
        tokio::time::advance(Duration::from_secs(1)).await;
        queue.wake(&key("new"), "");
        assert_eq!(queue.load().depth, 2);
        assert_eq!([due_now(&queue).unwrap(), due_now(&queue).unwrap()], ["new", "unchanged"]);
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
    async fn a_full_concurrency_group_delays_only_its_own_objects() {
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

//! Requeues an object when something that its last pass read has changed.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// Queues one object for another pass.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

/// Requeues the objects that have subscribed to a topic, when that topic changes.
pub struct Notifier<T>(Arc<Mutex<Subscribers<T>>>);

struct Subscribers<T> {
    next_id: u64,
    by_topic: HashMap<T, HashMap<u64, Waker>>,
}

impl<T> Default for Notifier<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Subscribers { next_id: 0, by_topic: HashMap::new() })))
    }
}

impl<T: Clone + Eq + Hash + Send + Sync + 'static> Notifier<T> {
    /// Requeues every object whose last pass subscribed to `topic`.
    pub fn notify(&self, topic: &T) {
        // The wakers are copied, so that no other lock is taken while this lock is held.
        let wakers: Vec<Waker> =
            self.0.lock().by_topic.get(topic).into_iter().flat_map(HashMap::values).cloned().collect();
        for wake in wakers {
            wake();
        }
    }

    /// Whether any object is waiting for `topic`.
    pub fn has_subscribers(&self, topic: &T) -> bool {
        self.0.lock().by_topic.contains_key(topic)
    }

    pub(crate) fn subscribe(&self, topic: T, waker: Waker) -> Subscription {
        let mut subscribers = self.0.lock();
        let id = subscribers.next_id;
        subscribers.next_id += 1;
        subscribers.by_topic.entry(topic.clone()).or_default().insert(id, waker);

        let shared = Arc::clone(&self.0);
        Subscription(Box::new(move || {
            let by_topic = &mut shared.lock().by_topic;
            if let Some(wakers) = by_topic.get_mut(&topic) {
                wakers.remove(&id);
                if wakers.is_empty() {
                    by_topic.remove(&topic);
                }
            }
        }))
    }
}

/// Ends a subscription when dropped.
pub(crate) struct Subscription(Box<dyn Fn() + Send + Sync>);

impl Subscription {
    /// Keeps `source`, such as a watch, alive until the subscription is dropped.
    pub fn holding(source: impl Send + Sync + 'static) -> Self {
        Self(Box::new(move || {
            let _held = &source;
        }))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::counting_waker;

    #[test]
    fn only_live_subscribers_of_the_topic_are_woken() {
        let notifier = Notifier::default();
        let (waker, wakes) = counting_waker();
        let subscription = notifier.subscribe("a", waker);
        notifier.notify(&"a");
        notifier.notify(&"b");
        drop(subscription);
        notifier.notify(&"a");
        assert_eq!(wakes(), 1);
        assert!(notifier.0.lock().by_topic.is_empty());
    }
}

//! Requeues an object when something that its last pass read has changed.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

/// Queues one object for another pass.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

/// Requeues the objects that have subscribed to a topic, when that topic changes.
///
/// Each object has about ten subscriptions, so only the hash of a topic is kept. If two topics ever share a
/// hash, an object gets a pass that it did not need.
pub struct Notifier<T> {
    subscribers: Arc<Mutex<Subscribers>>,
    hasher: RandomState,
    topic: PhantomData<fn(T)>,
}

/// The hash of a topic, and a number that is unique to the subscription.
type SubscriptionId = (u64, u64);

#[derive(Default)]
struct Subscribers {
    last_number: u64,
    wakers: BTreeMap<SubscriptionId, Waker>,
}

impl<T> Default for Notifier<T> {
    fn default() -> Self {
        Self { subscribers: Arc::default(), hasher: RandomState::new(), topic: PhantomData }
    }
}

impl<T: Hash> Notifier<T> {
    /// Requeues every object whose last pass subscribed to `topic`.
    pub fn notify(&self, topic: &T) {
        // The wakers are copied, so that no other lock is taken while this lock is held.
        let wakers: Vec<Waker> = self
            .subscribers
            .lock()
            .wakers
            .range(self.ids_of(topic))
            .map(|(_, wake)| Arc::clone(wake))
            .collect();
        for wake in wakers {
            wake();
        }
    }

    /// Whether any object is waiting for `topic`.
    pub fn has_subscribers(&self, topic: &T) -> bool {
        self.subscribers.lock().wakers.range(self.ids_of(topic)).next().is_some()
    }

    pub(crate) fn subscribe(&self, topic: &T, waker: Waker) -> Subscription {
        let mut subscribers = self.subscribers.lock();
        subscribers.last_number += 1;
        let id = (self.hasher.hash_one(topic), subscribers.last_number);
        subscribers.wakers.insert(id, waker);
        Subscription::holding(Subscribed { subscribers: Arc::clone(&self.subscribers), id })
    }

    fn ids_of(&self, topic: &T) -> RangeInclusive<SubscriptionId> {
        let hash = self.hasher.hash_one(topic);
        (hash, u64::MIN)..=(hash, u64::MAX)
    }
}

struct Subscribed {
    subscribers: Arc<Mutex<Subscribers>>,
    id: SubscriptionId,
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        self.subscribers.lock().wakers.remove(&self.id);
    }
}

/// Ends a subscription when dropped.
pub(crate) struct Subscription {
    _source: Box<dyn Send + Sync>,
}

impl Subscription {
    /// Keeps `source`, such as a watch, alive until the subscription is dropped.
    pub fn holding(source: impl Send + Sync + 'static) -> Self {
        Self { _source: Box::new(source) }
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
        let subscription = notifier.subscribe(&"a", waker);
        notifier.notify(&"a");
        notifier.notify(&"b");
        drop(subscription);
        notifier.notify(&"a");
        assert_eq!(wakes(), 1);
        assert!(notifier.subscribers.lock().wakers.is_empty());
    }
}

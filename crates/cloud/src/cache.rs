//! A cache whose entries expire.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Caches the results of lookups for a fixed time. Errors are not cached.
pub struct TtlCache<K, V> {
    ttl: Duration,
    entries: Mutex<HashMap<K, Entry<V>>>,
}

struct Entry<V> {
    requested_at: Instant,
    value: Arc<OnceCell<V>>,
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    /// Creates an empty cache. An entry expires `ttl` after its lookup began.
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, entries: Mutex::default() }
    }

    /// Returns the cached value, or else runs `lookup`. Concurrent callers with the same key share one lookup.
    pub async fn get<E>(&self, key: K, lookup: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let value = {
            let mut entries = self.entries.lock();
            entries.retain(|_, entry| entry.requested_at.elapsed() < self.ttl);
            let new_entry = || Entry { requested_at: Instant::now(), value: Arc::default() };
            Arc::clone(&entries.entry(key).or_insert_with(new_entry).value)
        };
        value.get_or_try_init(|| lookup).await.cloned()
    }

    /// Removes an entry, unless its lookup began after `time`.
    pub fn expire(&self, key: &K, time: Instant) {
        let mut entries = self.entries.lock();
        if entries.get(key).is_some_and(|entry| entry.requested_at <= time) {
            entries.remove(key);
        }
    }

    /// Removes all entries. The result of a lookup that is still running will not be cached.
    pub fn clear(&self) {
        self.entries.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_value_is_shared_until_it_expires_and_an_error_is_not_cached() {
        let cache = TtlCache::new(Duration::from_secs(60));
        let get = |key, result: Result<u8, &'static str>| {
            cache.get(key, async move {
                tokio::task::yield_now().await;
                result
            })
        };
        assert_eq!(get("zones", Err("down")).await, Err("down"));
        assert_eq!(tokio::join!(get("zones", Ok(1)), get("zones", Ok(2))), (Ok(1), Ok(1)));
        assert_eq!([get("zones", Ok(2)).await, get("subnets", Ok(3)).await], [Ok(1), Ok(3)]);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(get("zones", Ok(4)).await, Ok(4));
        cache.clear();
        assert_eq!(get("zones", Ok(5)).await, Ok(5));
        cache.expire(&"zones", Instant::now() - Duration::from_secs(1));
        assert_eq!(get("zones", Ok(6)).await, Ok(5));
        cache.expire(&"zones", Instant::now());
        assert_eq!(get("zones", Ok(6)).await, Ok(6));
    }
}

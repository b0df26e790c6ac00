//! Caches the results of inventory lookups.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use keelson_cloud::TtlCache;
use tokio::time::Instant;

use crate::vcenter::{Error, Result};

/// One [`TtlCache`] for results of every type, so that they can all be cleared together.
pub struct LookupCache(TtlCache<(TypeId, Vec<String>), Arc<dyn Any + Send + Sync>>);

impl LookupCache {
    pub fn new(ttl: Duration) -> Self {
        Self(TtlCache::new(ttl))
    }

    /// Returns the cached result of type `T` for `key`, or else runs `lookup`.
    pub async fn get<T: Clone + Send + Sync + 'static>(
        &self,
        key: &[&str],
        lookup: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lookup = Box::pin(lookup).map_ok(|value| Arc::new(value) as Arc<dyn Any + Send + Sync>);
        let value = self.0.get(typed::<T>(key), lookup).await?;
        // The type is part of the key, so the downcast always succeeds.
        value.downcast_ref().cloned().ok_or_else(|| Error::lacks("cached value"))
    }

    /// Removes the result of type `T` for `key`, unless its lookup began after `time`.
    pub fn expire<T: 'static>(&self, key: &[&str], time: Instant) {
        self.0.expire(&typed::<T>(key), time);
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

fn typed<T: 'static>(key: &[&str]) -> (TypeId, Vec<String>) {
    (TypeId::of::<T>(), key.iter().map(ToString::to_string).collect())
}

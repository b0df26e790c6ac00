//! Caches the results of inventory lookups.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use keelson_cloud::TtlCache;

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
        let key = (TypeId::of::<T>(), key.iter().map(ToString::to_string).collect());
        let lookup = Box::pin(lookup).map_ok(|value| Arc::new(value) as Arc<dyn Any + Send + Sync>);
        let value = self.0.get(key, lookup).await?;
        // The type is part of the key, so the downcast always succeeds.
        value.downcast_ref().cloned().ok_or_else(|| Error::lacks("cached value"))
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

//! What the controllers of both generations share.

use std::time::Duration;

use keelson_core::{Failure, Pass, Reconciled, Retry};

use crate::reason::REMOTE_UNAVAILABLE;
use crate::remote::Remotes;
use crate::resolve::Accounts;

pub struct Services {
    pub remotes: Remotes,
    pub accounts: Accounts,
    pub retry_interval: Duration,
}

impl Services {
    /// Only a dead cluster is left to the full backoff.
    pub fn pace_retry<K: Reconciled>(&self, pass: &mut Pass<K>, failure: Option<&Failure>) {
        if failure.is_some_and(|failure| {
            failure.retry() != Retry::Never && failure.reason() != Some(REMOTE_UNAVAILABLE)
        }) {
            pass.look_again_in(self.retry_interval);
        }
    }
}

pub fn warn_of_unset_replicas<K: Reconciled>(pass: &mut Pass<K>, pool: &str) {
    pass.warn("ReplicasUnset", format!("pool {pool} sets no replicas, which means 0"));
}

//! The clients and settings that the v1 and v1alpha1 controllers share.

use std::time::Duration;

use keelson_core::{Error, Failure, Pass, Reconciled, Result, Retry};

use crate::platform::Clouds;
use crate::reason::{REMOTE_UNAVAILABLE, invalid};
use crate::remote::{Remote, Remotes};
use crate::sets::Step;
use crate::write_limit::WriteLimit;

pub struct Services {
    pub remotes: Remotes,
    pub clouds: Clouds,
    pub write_limit: WriteLimit,
    pub retry_interval: Duration,
}

impl Services {
    /// Sends the steps, unless the object has reached its [write limit](WriteLimit).
    pub async fn write<K: Reconciled>(
        &self,
        pass: &mut Pass<K>,
        remote: &Remote,
        steps: &[Step],
    ) -> Result<()> {
        let Some(first) = steps.first() else { return Ok(()) };
        self.write_limit.check(pass.object().meta(), &format!("{} {}", first.target.kind(), first.name))?;
        let written = remote.send_all(pass, steps).await;
        if matches!(written, Ok(()) | Err(Error::Stale)) {
            self.write_limit.count(pass.object().meta());
        }
        // Earlier failures may have let the framework's backoff grow past `--retry-interval`.
        if matches!(written, Err(Error::Stale)) {
            pass.requeue_after(self.retry_interval);
        }
        written
    }

    /// Requeues a failed object within `--retry-interval`. An unreachable cluster is the exception, and gets
    /// the full backoff.
    pub fn schedule_retry<K: Reconciled>(&self, pass: &mut Pass<K>, failure: Option<&Failure>) {
        if failure.is_some_and(|failure| {
            failure.retry() != Retry::Never && failure.reason() != Some(REMOTE_UNAVAILABLE)
        }) {
            pass.requeue_after(self.retry_interval);
        }
    }
}

/// The error for a pool that has machines but sets neither replicas nor autoscaling.
pub fn unsized_pool(pool: &str) -> Failure {
    invalid(
        pool,
        "it gives no size, so its sets keep theirs; set replicas to a number, or to 0 to remove its machines",
    )
}

pub fn warn_of_unset_replicas<K: Reconciled>(pass: &mut Pass<K>, pool: &str) {
    pass.emit_warning("ReplicasUnset", format!("pool {pool} sets no replicas, which means 0"));
}

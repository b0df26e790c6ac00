//! What the controllers of both generations share.

use std::time::Duration;

use keelson_core::{Error, Failure, Pass, Reconciled, Result, Retry};

use crate::reason::{REMOTE_UNAVAILABLE, invalid};
use crate::remote::{Remote, Remotes};
use crate::repairs::Repairs;
use crate::resolve::Accounts;
use crate::sets::Step;

pub struct Services {
    pub remotes: Remotes,
    pub accounts: Accounts,
    pub repairs: Repairs,
    pub retry_interval: Duration,
}

impl Services {
    /// Carries out the steps, unless the object has been [repaired](Repairs) too often of late.
    pub async fn write<K: Reconciled>(
        &self,
        pass: &mut Pass<K>,
        remote: &Remote,
        steps: &[Step],
    ) -> Result<()> {
        let Some(first) = steps.first() else { return Ok(()) };
        self.repairs.admit(pass.object().meta(), &format!("{} {}", first.target.kind(), first.name))?;
        let written = remote.carry_out(pass, steps).await;
        if matches!(written, Ok(()) | Err(Error::Stale)) {
            self.repairs.count(pass.object().meta());
        }
        written
    }

    /// Only a dead cluster is left to the full backoff.
    pub fn pace_retry<K: Reconciled>(&self, pass: &mut Pass<K>, failure: Option<&Failure>) {
        if failure.is_some_and(|failure| {
            failure.retry() != Retry::Never && failure.reason() != Some(REMOTE_UNAVAILABLE)
        }) {
            pass.requeue_after(self.retry_interval);
        }
    }
}

/// For a pool that has machines, and does not say how many it wants.
pub fn unsized_pool(pool: &str) -> Failure {
    invalid(
        pool,
        "it gives no size, so its sets keep theirs; set replicas to a number, or to 0 to remove its machines",
    )
}

pub fn warn_of_unset_replicas<K: Reconciled>(pass: &mut Pass<K>, pool: &str) {
    pass.emit_warning("ReplicasUnset", format!("pool {pool} sets no replicas, which means 0"));
}

//! Reports passes that ended because they had read an outdated object.

use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use tokio::time::Instant;
use tracing::{info, warn};

use super::driver::failure_event;
use super::{Context, Controller, Pass, Reconciler, Report};
use crate::cache::Decoded;
use crate::{Failure, Key};

/// A few conflicts in quick succession are normal while several controllers set an object up.
const TOLERATED_PASSES: u32 = 4;
const TOLERATED_TIME: Duration = Duration::from_secs(10);

/// Consecutive stale passes of one object.
#[derive(Clone, Copy)]
pub(super) struct StaleStreak {
    passes: u32,
    since: Instant,
}

impl<R: Reconciler> Controller<R> {
    /// Logs a stale pass. If the object's passes keep ending as stale, it also shows that on the object.
    pub(super) async fn note_stale(
        &self,
        context: &Arc<Context>,
        key: &Key,
        earlier: Option<StaleStreak>,
        refused_write: Option<&str>,
    ) -> StaleStreak {
        let StaleStreak { passes, since } =
            earlier.unwrap_or(StaleStreak { passes: 0, since: Instant::now() });
        let streak = StaleStreak { passes: passes.saturating_add(1), since };
        info!(
            refused_write,
            in_a_row = streak.passes,
            "the pass had read an outdated object, and is repeated"
        );
        if streak.passes > TOLERATED_PASSES
            && since.elapsed() >= TOLERATED_TIME
            && let Some(Decoded::Valid(object)) = self.cache.get(key)
        {
            let cause =
                "each attempt meets a conflict; look for another controller that writes the same objects";
            let failure = Failure::new(refused_write.unwrap_or("finish a pass"), cause);
            context.publish(object.object_ref(&()), failure_event(&failure)).await;
            let mut pass = Pass::detached(Arc::clone(context), self.cache.clone(), object);
            pass.status.show(Some(&failure));
            pass.retry_status_on_conflict();
            if let Err(error) = pass.write_status().await {
                warn!(%failure, %error, "cannot show the conflict on the object");
            }
        }
        streak
    }
}

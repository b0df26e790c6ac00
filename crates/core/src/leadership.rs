//! Whether this process is still the leader.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Interruption, Result};

/// Whether this process may change anything right now.
#[derive(Clone)]
pub(crate) struct Leadership(Option<Arc<Mutex<Instant>>>);

impl Leadership {
    /// For a process that runs without an election.
    pub fn uncontested() -> Self {
        Self(None)
    }

    /// For an elected leader. The elector moves `deadline` with each renewal.
    pub fn elected(deadline: Arc<Mutex<Instant>>) -> Self {
        Self(Some(deadline))
    }

    #[cfg(test)]
    pub fn until(deadline: Instant) -> Self {
        Self::elected(Arc::new(Mutex::new(deadline)))
    }

    /// Fails if the lease may have expired. It reads the clock and not a flag, so a process that was frozen
    /// notices at once.
    pub fn check(&self) -> Result<()> {
        match &self.0 {
            Some(until) if Instant::now() >= *until.lock() => Err(Interruption::NOT_LEADER.into()),
            _ => Ok(()),
        }
    }
}

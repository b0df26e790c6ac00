//! The ways in which a pass can end.

use std::time::Duration;

use crate::{Error, Failure, Interruption};

/// How a pass ended, if nothing went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The resources match the object.
    Done,
    /// Something else must happen first. A change to anything that the pass read requeues the object.
    Waiting {
        /// What the object is waiting for.
        reason: String,
        /// When to requeue the object, if no watch can see the awaited change.
        poll: Option<Duration>,
    },
}

impl Outcome {
    /// Waits for a change to something that the pass read.
    pub fn waiting(reason: impl Into<String>) -> Self {
        Self::Waiting { reason: reason.into(), poll: None }
    }

    /// Waits, and requeues the object after `interval` at the latest.
    pub fn polling(reason: impl Into<String>, interval: Duration) -> Self {
        Self::Waiting { reason: reason.into(), poll: Some(interval) }
    }
}

/// How a pass ended.
#[derive(Debug, PartialEq)]
pub(crate) enum Ending {
    /// The object is on hold, or belongs to another process.
    Skipped(String),
    Reached(Outcome),
    Failed(Failure),
    /// The pass must be repeated with the current version of the object.
    Stale,
    /// The pass was a dry run, and listed a change.
    Planned,
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(failure) => Self::Failed(failure),
            Error::Waiting { reason, poll } => Self::Reached(Outcome::Waiting { reason, poll }),
            Error::Interrupted(Interruption::PLANNED) => Self::Planned,
            Error::Stale | Error::Interrupted(_) => Self::Stale,
        }
    }
}

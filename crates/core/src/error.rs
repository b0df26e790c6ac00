//! The ways in which a pass ends early.

use std::fmt::Display;
use std::time::Duration;

/// The limit on the text of an error. Only text from a user or a server gets this long.
const MAX_TEXT_BYTES: usize = 8 * 1024;

/// The result of an operation within a pass.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass ended early. A reconciler creates [`Failure`]s and waits, and passes the other variants on with
/// `?`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An attempt failed.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The pass read an outdated object. The framework repeats the pass with the current version.
    #[error("the object changed during the pass")]
    Stale,
    /// Something else must happen first. The pass ends as [`Outcome::Waiting`](crate::Outcome::Waiting).
    #[error("{reason}")]
    Waiting {
        /// What the object is waiting for.
        reason: String,
        /// When to requeue the object, if no watch can see the awaited change.
        poll: Option<Duration>,
    },
    /// The gate did not let a change through. Pass it on with `?`.
    #[error(transparent)]
    Interrupted(#[from] Interruption),
}

/// Why the gate did not let a change through. A reconciler cannot ask for the cause, so it runs the
/// same code under `plan` as in a real pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Interruption(Cause);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("later steps depend on a planned change")]
    Planned,
    #[error("this process is no longer the leader")]
    NotLeader,
}

impl Interruption {
    /// `plan` has listed the change, and has not made it.
    pub(crate) const PLANNED: Self = Self(Cause::Planned);
    /// This process no longer holds the lease.
    pub(crate) const NOT_LEADER: Self = Self(Cause::NotLeader);
}

impl Error {
    /// Ends the pass as waiting, and requeues the object after `interval` at the latest.
    pub fn polling(reason: impl Into<String>, interval: Duration) -> Self {
        Self::Waiting { reason: reason.into(), poll: Some(interval) }
    }
}

/// Whether a retry can help, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Retry after the object's backoff.
    Backoff,
    /// Retry after the object's backoff, but no sooner than this.
    NotBefore(Duration),
    /// A retry cannot help until somebody changes something.
    Never,
}

/// A failed attempt, with its cause.
///
/// The text is shown on the object, so it must contain no secret. It must also be the same on every retry, or
/// each retry would write the status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("failed to {attempt}: {cause}")]
pub struct Failure {
    attempt: String,
    cause: String,
    retry: Retry,
    reason: Option<&'static str>,
}

impl Failure {
    /// A failure that is retried with backoff. `attempt` completes "failed to …".
    pub fn new(attempt: impl Into<String>, cause: impl Display) -> Self {
        Self {
            attempt: bounded(attempt.into()),
            cause: bounded(cause.to_string()),
            retry: Retry::Backoff,
            reason: None,
        }
    }

    /// Marks the failure as permanent. The object is not retried until it changes or is resynced.
    pub fn permanent(self) -> Self {
        Self { retry: Retry::Never, ..self }
    }

    /// Delays the retry by at least `delay`.
    pub fn not_before(self, delay: Duration) -> Self {
        let retry = match self.retry {
            Retry::Backoff => Retry::NotBefore(delay),
            Retry::NotBefore(earlier) => Retry::NotBefore(earlier.max(delay)),
            Retry::Never => Retry::Never,
        };
        Self { retry, ..self }
    }

    /// Tags the failure with a reason. [`summarise`](crate::Reconciler::summarise) uses it to choose the
    /// condition that shows the failure.
    pub fn with_reason(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// Appends another problem from the same pass.
    pub fn and(self, more: impl Display) -> Self {
        Self { cause: bounded(format!("{}; {more}", self.cause)), ..self }
    }

    /// The reason that [`with_reason`](Self::with_reason) set.
    pub fn reason(&self) -> Option<&'static str> {
        self.reason
    }

    /// Whether a retry can help, and when.
    pub fn retry(&self) -> Retry {
        self.retry
    }
}

/// Names the attempt that an error belongs to.
pub trait Attempt<T> {
    /// Turns an error into a [`Failure`]. `attempt` completes "failed to …".
    fn attempt(self, attempt: impl Into<String>) -> Result<T, Failure>;
}

impl<T, E: std::error::Error + 'static> Attempt<T> for Result<T, E> {
    fn attempt(self, attempt: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| Failure::new(attempt, describe(&error)))
    }
}

/// An error and its causes on one line, each said once.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    for link in std::iter::successors(Some(error), |link| link.source()) {
        // kube's own text repeats the server's answer in debug form, or starts with "ServiceError".
        match link.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                return bounded(format!("the API server answered {}: {}", status.code, status.message));
            }
            Some(kube::Error::Service(cause)) => return describe(&**cause),
            _ => {}
        }
    }
    bounded(keelson_cloud::describe(error))
}

fn bounded(text: String) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("connecting")]
    struct Outer(#[source] std::io::Error);

    #[test]
    fn a_failure_names_the_attempt_and_every_cause() {
        let failure = Err::<(), _>(Outer(std::io::Error::other("refused"))).attempt("read it").unwrap_err();
        assert_eq!(failure.to_string(), "failed to read it: connecting: refused");
    }

    #[test]
    fn text_of_any_length_gives_a_failure_that_fits_in_a_condition() {
        let long = "€".repeat(1 << 20);
        assert!(Failure::new(&long, &long).and(&long).to_string().len() < 32 * 1024);
        assert!(describe(&std::io::Error::other(long)).len() < 32 * 1024);
    }

    #[test]
    fn the_longer_delay_wins_and_a_permanent_failure_stays_permanent() {
        let (short, long) = (Duration::from_secs(1), Duration::from_secs(9));
        let failure = Failure::new("go", "no");
        assert_eq!(failure.clone().not_before(long).not_before(short).retry(), Retry::NotBefore(long));
        assert_eq!(failure.permanent().not_before(long).retry(), Retry::Never);
    }
}

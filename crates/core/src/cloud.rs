//! Connects [`keelson_cloud`] to the framework: its transport to the gate, and its errors to [`Failure`].
//!
//! A mutating request needs a permit:
//!
//! ```
//! # use keelson_core::{Permit, cloud::{Http, Verb}};
//! fn remove(http: &Http, url: reqwest::Url, permit: Permit<'_>) {
//!     let _ = http.request(Verb::Delete(&permit), url);
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Permit, cloud::{Http, Verb}};
//! fn remove(http: &Http, url: reqwest::Url, permit: Permit<'_>) {
//!     let _ = http.request(reqwest::Method::DELETE, url);
//! }
//! ```
//!
//! Only the gate's permit is accepted. Implementing the transport's trait does not make another:
//!
//! ```compile_fail,E0308
//! # use keelson_core::cloud::Http;
//! fn remove(http: &Http, url: reqwest::Url, permit: impl keelson_cloud::Permit) {
//!     let _ = http.request(keelson_cloud::Verb::Delete(&permit), url);
//! }
//! ```

use keelson_cloud::CloudError;

use crate::{Failure, Permit};

/// A connection pool whose mutating requests need a [`Permit`].
pub type Http = keelson_cloud::Http<Gate>;

/// The purpose of a request. A mutating verb holds a [`Permit`].
pub type Verb<'a> = keelson_cloud::Verb<'a, Permit<'a>>;

/// Stands for the framework's gate in the type of [`Http`].
#[derive(Clone)]
pub enum Gate {}

impl keelson_cloud::Gate for Gate {
    type Permit<'a> = Permit<'a>;
}

impl keelson_cloud::Permit for Permit<'_> {
    fn ensure_valid(&self) -> Result<(), String> {
        self.check().map_err(|error| error.to_string())
    }
}

/// Names the attempt that a cloud error belongs to. Use it in place of [`Attempt`](crate::Attempt), which would
/// lose the error's retry delay and reason.
pub trait CloudAttempt<T> {
    /// Converts the error with [`failure`].
    fn attempt(self, attempt: impl Into<String>) -> Result<T, Failure>;
}

impl<T, E: CloudError> CloudAttempt<T> for Result<T, E> {
    fn attempt(self, attempt: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| failure(attempt, &error))
    }
}

/// Converts a cloud error, and keeps its retry advice and its reason. `attempt` completes "failed to …".
pub fn failure(attempt: impl Into<String>, error: &impl CloudError) -> Failure {
    let mut failure = Failure::new(attempt, error);
    if let Some(reason) = error.reason() {
        failure = failure.with_reason(reason);
    }
    if let Some(delay) = error.retry_after() {
        failure = failure.not_before(delay);
    }
    if error.is_permanent() { failure.permanent() } else { failure }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Retry;

    const DELAY: Duration = Duration::from_secs(7);

    #[derive(Debug, thiserror::Error)]
    #[error("no")]
    struct Refused {
        is_permanent: bool,
    }

    impl CloudError for Refused {
        fn retry_after(&self) -> Option<Duration> {
            Some(DELAY)
        }

        fn is_permanent(&self) -> bool {
            self.is_permanent
        }

        fn reason(&self) -> Option<&'static str> {
            Some("Refused")
        }
    }

    #[test]
    fn a_failure_keeps_the_retry_advice_and_the_reason_of_the_cloud_error() {
        let client_limits = failure("list zones", &Refused { is_permanent: false });
        assert_eq!(client_limits.to_string(), "failed to list zones: no");
        assert_eq!(
            (client_limits.retry(), client_limits.reason()),
            (Retry::NotBefore(DELAY), Some("Refused"))
        );
        assert_eq!(failure("list zones", &Refused { is_permanent: true }).retry(), Retry::Never);
    }
}

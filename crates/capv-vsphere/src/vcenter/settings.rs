//! The client's timeouts and intervals.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The timeout of one call.
    pub timeout: Duration,
    /// How long calls fail at once after one could not connect or timed out.
    pub fail_fast: Duration,
    /// The delay before a password is tried again after its first refusal.
    pub login_retry: Duration,
    /// How long an unused session stays logged in.
    pub idle: Duration,
    /// How long a resolved name is cached.
    pub inventory_ttl: Duration,
    /// How often an awaited task is read, in case the property collector is silent.
    pub poll_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            fail_fast: Duration::from_secs(5),
            login_retry: Duration::from_mins(1),
            idle: Duration::from_mins(15),
            inventory_ttl: Duration::from_mins(5),
            poll_interval: Duration::from_secs(10),
        }
    }
}

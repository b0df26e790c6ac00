//! Since when each plane has been watched without a break. An outage that holds up an eviction could
//! hide in any break, be it a restart, a pause or a run of failed passes.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

#[derive(Default)]
pub struct Vigil(Mutex<HashMap<String, Span>>);

struct Span {
    first: Timestamp,
    last: Timestamp,
}

impl Vigil {
    /// Notes a look at the plane, and returns the time of the first look since its last break.
    pub fn note(&self, uid: &str, now: Timestamp, longest_gap: Duration) -> Timestamp {
        let mut spans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // This also forgets the planes that are gone.
        spans.retain(|_, span| now.duration_since(span.last).unsigned_abs() <= longest_gap);
        let span = spans.entry(uid.to_owned()).or_insert(Span { first: now, last: now });
        span.last = now;
        span.first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_starts_the_watch_of_that_plane_again() {
        let vigil = Vigil::default();
        let look = |uid, second| {
            vigil.note(uid, Timestamp::from_second(second).unwrap(), Duration::from_secs(10)).as_second()
        };

        assert_eq!([look("a", 0), look("b", 1), look("a", 10), look("a", 20)], [0, 1, 0, 0]);
        assert_eq!([look("b", 21), look("a", 22)], [21, 0]);
    }
}

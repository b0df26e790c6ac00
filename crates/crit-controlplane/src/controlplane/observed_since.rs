//! Tracks since when the controller has observed each plane without a gap.
//!
//! e2d evicts no member during an outage. A controller restart, a pause or a series of failed passes could
//! hide an outage, so only observed time counts towards the etcd settle time.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

#[derive(Default)]
pub struct ObservedSince(Mutex<HashMap<String, Span>>);

struct Span {
    first: Timestamp,
    last: Timestamp,
}

impl ObservedSince {
    /// Records that the plane was observed `now`. Returns the time of the first observation since the last
    /// gap.
    pub fn observe(&self, uid: &str, now: Timestamp, longest_gap: Duration) -> Timestamp {
        let mut spans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // This also forgets deleted planes.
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
    fn a_gap_restarts_the_observed_time_of_that_plane_only() {
        let observed = ObservedSince::default();
        let observe = |uid, second| {
            observed
                .observe(uid, Timestamp::from_second(second).unwrap(), Duration::from_secs(10))
                .as_second()
        };

        assert_eq!([observe("a", 0), observe("b", 1), observe("a", 10), observe("a", 20)], [0, 1, 0, 0]);
        assert_eq!([observe("b", 21), observe("a", 22)], [21, 0]);
    }
}

//! A limit on the rate of requests, with room for a burst.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct Throttle {
    interval: Duration,
    /// How far `booked_until` may be ahead of the clock. This allows the burst.
    slack: Duration,
    /// The time by which all requests so far would have been sent at the steady rate.
    booked_until: Mutex<Instant>,
}

impl Throttle {
    /// Returns `None` unless the rate is positive. Go clients treat any other rate as "no limit".
    pub fn new(per_second: f64, burst: u32) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(per_second.recip()).ok()?.min(Duration::from_secs(60));
        let slack = interval * burst.saturating_sub(1);
        Some(Self { interval, slack, booked_until: Mutex::new(Instant::now()) })
    }

    /// Waits until the next request may be sent.
    pub async fn admit(&self) {
        let now = Instant::now();
        let turn = {
            let mut booked_until = self.booked_until.lock();
            let turn = (*booked_until).max(now);
            *booked_until = turn + self.interval;
            turn
        };
        let wait = (turn - now).saturating_sub(self.slack);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_steady_rate() {
        let (throttle, start) = (Throttle::new(10.0, 3).unwrap(), Instant::now());
        let mut admitted_at = Vec::new();
        for _ in 0..5 {
            throttle.admit().await;
            admitted_at.push(start.elapsed().as_millis());
        }
        assert_eq!(admitted_at, [0, 0, 0, 100, 200]);
    }

    #[test]
    fn a_rate_that_is_not_positive_is_no_limit() {
        assert!([0.0, -1.0, f64::NAN].iter().all(|rate| Throttle::new(*rate, 10).is_none()));
    }
}

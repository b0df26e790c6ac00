//! Exponential backoff with jitter.

use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn delay(self, earlier_failures: u32) -> Duration {
        jittered(self.min.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.max))
    }
}

/// Adds up to 10%, so that objects that failed or were listed together are not all retried together.
pub(crate) fn jittered(delay: Duration) -> Duration {
    delay + delay.mul_f64(fastrand::f64() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_ceiling() {
        let backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(300) };
        for (failures, seconds) in [(0, 1.0), (1, 2.0), (5, 32.0), (9, 300.0), (u32::MAX, 300.0)] {
            let delay = backoff.delay(failures).as_secs_f64();
            assert!((seconds..=seconds * 1.1).contains(&delay), "{failures} failures: {delay} s");
        }
    }
}

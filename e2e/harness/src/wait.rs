//! Waiting for states.

use std::env;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(200);

/// The timeout of each wait. It is long enough for an overloaded machine, and only a failing test reaches it.
pub(super) fn patience() -> Result<Duration> {
    let seconds = env::var("KEELSON_PATIENCE").map_or(Ok(120), |seconds| seconds.parse::<u32>());
    Ok(Duration::from_secs(seconds.context("KEELSON_PATIENCE must be a number of seconds")?.into()))
}

/// Polls `observe` until `holds` is true, and returns that observation. A timeout shows the last observation.
/// An error from `observe` ends the wait immediately.
pub async fn eventually<T: Debug>(
    what: &str,
    mut observe: impl AsyncFnMut() -> Result<T>,
    holds: impl Fn(&T) -> bool,
) -> Result<T> {
    let (start, patience, mut pause) = (Instant::now(), patience()?, FIRST_POLL);
    loop {
        let state = observe().await.with_context(|| format!("while waiting until {what}"))?;
        if holds(&state) {
            return Ok(state);
        }
        ensure!(
            start.elapsed() < patience,
            "gave up after {patience:?} waiting until {what}; last seen:\n{state:#?}"
        );
        sleep(pause).await;
        pause = SLOWEST_POLL.min(pause * 2);
    }
}

/// Polls `observe` for `period`, and fails as soon as `holds` is false.
pub async fn consistently<T: Debug>(
    what: &str,
    period: Duration,
    mut observe: impl AsyncFnMut() -> Result<T>,
    holds: impl Fn(&T) -> bool,
) -> Result<()> {
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() >= period;
        let state = observe().await.with_context(|| format!("while checking that {what}"))?;
        ensure!(holds(&state), "expected that {what}, but saw:\n{state:#?}");
        if is_last {
            return Ok(());
        }
        sleep(SLOWEST_POLL.min(period)).await;
    }
}

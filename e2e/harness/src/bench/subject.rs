//! The controller that is measured, and its metrics. Keelson and the Go controllers use the same metric
//! names.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::usage::{Cpu, Memory};
use crate::{Controller, eventually, free_port};

const WORKING: &str = "controller_runtime_active_workers";
const QUEUED: &str = "workqueue_depth";
const PASSES: &str = "controller_runtime_reconcile_total";

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many consecutive polls must find the controller idle.
const IDLE_POLLS: usize = 4;
/// This many polls take ten minutes.
const MAX_POLLS: usize = 2400;
/// Simulators that use less than this share of a core are only polling.
const RESTING_CPU: f64 = 0.25;

pub struct Subject<'a> {
    pub controller: &'a Controller,
    client: reqwest::Client,
    metrics_url: String,
    most_passes_at_once: Cell<usize>,
}

impl<'a> Subject<'a> {
    pub fn new(controller: &'a Controller) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        controller.set_flag("--diagnostics-address", &address).set_flag("--insecure-diagnostics", "true");
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(30));
        Ok(Self {
            controller,
            client: client.build()?,
            metrics_url: format!("http://{address}/metrics"),
            most_passes_at_once: Cell::new(0),
        })
    }

    pub fn id(&self) -> Result<u32> {
        Ok(self.controller.process()?.id())
    }

    pub fn memory(&self) -> Result<Memory> {
        Memory::of(self.id()?)
    }

    pub async fn passes(&self) -> Result<usize> {
        Ok(sum(&self.metrics().await?, PASSES))
    }

    /// The number of objects in the work queue.
    pub async fn queued(&self) -> Result<usize> {
        Ok(sum(&self.metrics().await?, QUEUED))
    }

    /// The most that any poll of the metrics has found since the latest start.
    pub fn most_passes_at_once(&self) -> usize {
        self.most_passes_at_once.get()
    }

    /// Starts the controller, and waits until it has finished this many passes.
    pub async fn start(&self, passes: usize) -> Result<()> {
        self.controller.spawn()?;
        self.most_passes_at_once.set(0);
        let has_begun = async || {
            self.controller.process()?.ensure_running()?;
            let metrics = self.metrics().await.unwrap_or_default();
            Ok(metrics.contains(WORKING) && sum(&metrics, PASSES) >= passes)
        };
        eventually("the controllers have started", has_begun, |has| *has).await.map(drop)
    }

    pub async fn until_quiet(&self) -> Result<()> {
        self.until_queued_at_most(0).await
    }

    /// Waits until no more than this many objects are queued or in a pass.
    pub async fn until_queued_at_most(&self, most: usize) -> Result<()> {
        let mut idle_polls = 0;
        for _ in 0..MAX_POLLS {
            let metrics = self.metrics().await?;
            idle_polls =
                if sum(&metrics, QUEUED) + sum(&metrics, WORKING) <= most { idle_polls + 1 } else { 0 };
            if idle_polls == IDLE_POLLS {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
        anyhow::bail!("the controller never became idle")
    }

    pub async fn until_simulators_rest(&self) -> Result<()> {
        let share_of_a_core = async || {
            let before = Cpu::now(self.id()?)?.simulators;
            sleep(Duration::from_secs(1)).await;
            Ok(Cpu::now(self.id()?)?.simulators - before)
        };
        eventually("the simulators rest", share_of_a_core, |share| *share < RESTING_CPU).await.map(drop)
    }

    async fn metrics(&self) -> Result<String> {
        let metrics = self.client.get(&self.metrics_url).send().await?.error_for_status()?.text().await?;
        self.most_passes_at_once.update(|most| most.max(sum(&metrics, WORKING)));
        Ok(metrics)
    }
}

/// The sum of all series of a metric.
fn sum(metrics: &str, name: &str) -> usize {
    let series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
    series.filter_map(|line| line.rsplit(' ').next()?.trim_end_matches(".0").parse::<usize>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_of_one_metric_are_added_up() {
        let metrics =
            "# HELP depth 9\ndepth{name=\"a b\"} 20\ndepth{name=\"c\"} 10.0\ndepth_max{name=\"c\"} 7\n";
        assert_eq!(sum(metrics, "depth"), 30);
    }
}

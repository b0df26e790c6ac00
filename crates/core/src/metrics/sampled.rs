//! Metrics that are read at the moment of a scrape.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::{Labels, controller_labels, queue_labels};
use crate::queue::{Queue, QueueLoad};

/// The work queue of each controller.
#[derive(Debug, Default)]
pub(super) struct Queues(Mutex<Vec<(Cow<'static, str>, Arc<Queue>)>>);

impl Queues {
    pub fn add(&self, kind: Cow<'static, str>, queue: Arc<Queue>) {
        self.0.lock().push((kind, queue));
    }
}

impl Collector for Queues {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let loads = self.0.lock().iter().map(|(kind, queue)| (kind.clone(), queue.load())).collect();
        let mut out = PerQueue { encoder, loads };
        out.series("controller_runtime_active_workers", "Passes in progress.", controller_labels, |load| {
            ConstGauge::new(load.running.len())
        })?;
        out.series(
            "keelson_waiting_objects",
            "Objects that wait for something.",
            controller_labels,
            |load| ConstGauge::new(load.waits.len()),
        )?;
        out.series("keelson_longest_wait_seconds", "Age of the oldest wait.", controller_labels, |load| {
            ConstGauge::new(load.waits.iter().max().map_or(0.0, Duration::as_secs_f64))
        })?;
        out.series("workqueue_depth", "Objects that wait for a worker.", queue_labels, |load| {
            ConstGauge::new(load.depth)
        })?;
        out.series("workqueue_adds", "Objects that came due.", queue_labels, |load| {
            ConstCounter::new(load.adds)
        })?;
        out.series(
            "workqueue_unfinished_work_seconds",
            "Age of all passes in progress.",
            queue_labels,
            |load| ConstGauge::new(load.running.iter().sum::<Duration>().as_secs_f64()),
        )?;
        out.series(
            "workqueue_longest_running_processor_seconds",
            "Age of the oldest pass.",
            queue_labels,
            |load| ConstGauge::new(load.running.iter().max().map_or(0.0, Duration::as_secs_f64)),
        )
    }
}

struct PerQueue<'a> {
    encoder: DescriptorEncoder<'a>,
    loads: Vec<(Cow<'static, str>, QueueLoad)>,
}

impl PerQueue<'_> {
    fn series<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        labels: fn(&str) -> Labels,
        sample: impl Fn(&QueueLoad) -> M,
    ) -> fmt::Result {
        let Some((_, first)) = self.loads.first() else { return Ok(()) };
        let mut family = self.encoder.encode_descriptor(name, help, None, sample(first).metric_type())?;
        self.loads
            .iter()
            .try_for_each(|(kind, load)| sample(load).encode(family.encode_family(&labels(kind))?))
    }
}

/// CPU time and memory of this process. Where there is no `/proc`, the series are absent.
#[derive(Debug)]
pub(super) struct ProcessUsage;

impl Collector for ProcessUsage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut single = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let read = |path| std::fs::read_to_string(path).ok();
        if let Some(seconds) = read("/proc/self/stat").as_deref().and_then(cpu_seconds) {
            single("process_cpu_seconds", "User and system CPU time.", &ConstCounter::new(seconds))?;
        }
        if let Some(bytes) = read("/proc/self/status").as_deref().and_then(resident_bytes) {
            single("process_resident_memory_bytes", "Resident memory.", &ConstGauge::new(bytes))?;
        }
        Ok(())
    }
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    // The command name before the parenthesis may contain spaces. User and system time are fields 14 and 15.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>().map(|ticks| ticks / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<usize> {
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.trim().strip_suffix(" kB")?.parse::<usize>().ok().map(|kib| kib * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_read_from_the_right_fields() {
        assert_eq!(cpu_seconds("7 (a b) c) S 1 7 7 0 -1 4194560 900 0 3 0 150 25 8 9 20"), Some(1.75));
        assert_eq!(resident_bytes("VmHWM:\t  900 kB\nVmRSS:\t  500 kB\n"), Some(512_000));
    }
}

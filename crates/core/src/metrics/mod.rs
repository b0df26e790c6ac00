//! Prometheus metrics, under controller-runtime's names so that dashboards and alerts carry over.

mod sampled;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use keelson_cloud::Call;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use self::sampled::{ProcessUsage, Queues};
use crate::outcome::Ending;
use crate::queue::Queue;
use crate::{Action, Key, Outcome, Retry};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

const SECONDS: [f64; 13] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

pub(crate) struct Metrics {
    registry: Registry,
    passes: Counters,
    errors: Counters,
    terminal_errors: Counters,
    panics: Counters,
    pass_time: Timings,
    max_workers: Gauges,
    retries: Counters,
    queue_time: Timings,
    work_time: Timings,
    requests: Counters,
    leading: Gauges,
    changes: Counters,
    cloud_requests: Counters,
    cloud_time: Timings,
    build: Gauges,
    failing_preflight: Gauges,
    queues: Arc<Queues>,
}

fn register<M: Metric + Clone>(registry: &mut Registry, metric: M, name: &str, help: &str) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn controller_labels(kind: &str) -> Labels {
    vec![("controller", kind.to_lowercase())]
}

fn queue_labels(kind: &str) -> Labels {
    vec![("controller", kind.to_lowercase()), ("name", kind.to_lowercase())]
}

fn result_labels(kind: &str, result: &str) -> Labels {
    vec![("controller", kind.to_lowercase()), ("result", result.into())]
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let mut counters = |name, help| register(&mut registry, Counters::default(), name, help);
        let passes = counters("controller_runtime_reconcile", "Passes, by how they ended");
        let errors = counters("controller_runtime_reconcile_errors", "Passes that failed");
        let terminal_errors =
            counters("controller_runtime_terminal_reconcile_errors", "Failures that a retry cannot fix");
        let panics = counters("controller_runtime_reconcile_panics", "Passes that panicked");
        let retries = counters("workqueue_retries", "Passes scheduled after a failure");
        let requests = counters("rest_client_requests", "Requests to the Kubernetes API");
        let changes = counters("keelson_changes", "Mutating calls");
        let cloud_requests = counters("keelson_cloud_requests", "Requests to a cloud's API");

        let mut timings = |name, help| {
            register(&mut registry, Timings::new_with_constructor(|| Histogram::new(SECONDS)), name, help)
        };
        let pass_time = timings("controller_runtime_reconcile_time_seconds", "Length of a pass");
        let work_time = timings("workqueue_work_duration_seconds", "Length of a pass");
        let cloud_time =
            timings("keelson_cloud_request_duration_seconds", "Time until a cloud's API replies");
        let queue_time =
            timings("workqueue_queue_duration_seconds", "Time that a due object waits for a worker");

        let mut gauges = |name, help| register(&mut registry, Gauges::default(), name, help);
        let max_workers =
            gauges("controller_runtime_max_concurrent_reconciles", "Passes that may run at once");
        let leading = gauges("leader_election_master_status", "1 while this process holds the lease");

        let build = gauges("keelson_build_info", "1, with the binary's name and version");
        let failing_preflight =
            gauges("keelson_preflight_failing", "1 for each object from which no machine can be built");
        let queues = Arc::<Queues>::default();
        registry.register_collector(Box::new(Arc::clone(&queues)));
        registry.register_collector(Box::new(ProcessUsage));
        Self {
            registry,
            passes,
            errors,
            terminal_errors,
            panics,
            pass_time,
            max_workers,
            retries,
            queue_time,
            work_time,
            requests,
            leading,
            changes,
            cloud_requests,
            cloud_time,
            build,
            failing_preflight,
            queues,
        }
    }

    /// All metrics in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }

    /// Initialises a controller's series to zero, so that `rate()` sees their first increase.
    pub fn add_controller(&self, kind: Cow<'static, str>, workers: usize, queue: Arc<Queue>) {
        let (controller, queue_labels) = (controller_labels(&kind), queue_labels(&kind));
        for result in ["success", "error", "requeue", "requeue_after"] {
            self.passes.get_or_create_owned(&result_labels(&kind, result));
        }
        for counters in [&self.errors, &self.terminal_errors, &self.panics] {
            counters.get_or_create_owned(&controller);
        }
        self.retries.get_or_create_owned(&queue_labels);
        self.max_workers.get_or_create(&controller).set(workers.try_into().unwrap_or(i64::MAX));
        self.queues.add(kind, queue);
    }

    pub fn count_pass(&self, kind: &str, ending: &Ending, queued: Duration, took: Duration) {
        let (controller, queue) = (controller_labels(kind), queue_labels(kind));
        let result = match ending {
            Ending::Failed(_) => "error",
            Ending::Stale => "requeue",
            Ending::Reached(Outcome::Waiting { poll: Some(_), .. }) => "requeue_after",
            Ending::Reached(_) | Ending::Skipped(_) | Ending::Planned => "success",
        };
        self.passes.get_or_create(&result_labels(kind, result)).inc();
        if let Ending::Failed(failure) = ending {
            self.errors.get_or_create(&controller).inc();
            if failure.retry() == Retry::Never {
                self.terminal_errors.get_or_create(&controller).inc();
            } else {
                self.retries.get_or_create(&queue).inc();
            }
        }
        self.pass_time.get_or_create(&controller).observe(took.as_secs_f64());
        self.work_time.get_or_create(&queue).observe(took.as_secs_f64());
        self.queue_time.get_or_create(&queue).observe(queued.as_secs_f64());
    }

    pub fn count_panic(&self, kind: &str) {
        self.panics.get_or_create(&controller_labels(kind)).inc();
    }

    pub fn count_change(&self, kind: &str, action: Action, resource: &str, succeeded: bool) {
        let mut labels = result_labels(kind, if succeeded { "success" } else { "error" });
        labels.extend([("action", action.verb().into()), ("resource", resource.into())]);
        self.changes.get_or_create(&labels).inc();
    }

    pub fn count_request(&self, host: String, method: &Method, status: Option<StatusCode>) {
        let code = status.map_or_else(|| "<error>".into(), |status| status.as_str().into());
        self.requests
            .get_or_create(&vec![("code", code), ("host", host), ("method", method.to_string())])
            .inc();
    }

    pub fn count_cloud_request(&self, call: &Call<'_>) {
        let host = ("host", call.host.to_owned());
        let code = call.status.map_or_else(|| "<error>".into(), |status| status.to_string());
        self.cloud_requests.get_or_create(&vec![("code", code), host.clone()]).inc();
        self.cloud_time.get_or_create(&vec![host]).observe(call.duration.as_secs_f64());
    }

    pub fn set_build(&self, name: &str, version: &str) {
        self.build.get_or_create(&vec![("name", name.into()), ("version", version.into())]).set(1);
    }

    /// An object has a series only while it fails. Prometheus uses the label `namespace` for the pod's.
    pub fn set_failing_preflight(&self, kind: &str, key: &Key, is_failing: bool) {
        let labels = [controller_labels(kind), vec![("object", key.to_string())]].concat();
        if is_failing {
            self.failing_preflight.get_or_create(&labels).set(1);
        } else {
            self.failing_preflight.remove(&labels);
        }
    }

    /// The gauge that says whether this process holds `lease`.
    pub fn leading(&self, lease: &str) -> Gauge {
        self.leading.get_or_create_owned(&vec![("name", lease.into())])
    }
}

//! The flags that every binary has.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Format;
use super::ignored_flags::IgnoredFlags;
use super::tls::TlsFlags;
use super::values::{Switch, duration, feature_gate};

#[derive(Args, Debug)]
#[command(next_help_heading = "Controllers")]
pub(super) struct Flags {
    /// Kubeconfig to use [default: $KUBECONFIG, the pod's service account, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Reconcile objects in this namespace only [default: all]
    #[arg(short, long, default_value = "", hide_default_value = true)]
    pub namespace: String,
    /// How often an unchanged object is reconciled again [default: 10m, unless the provider has its own]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    pub sync_period: Option<Duration>,
    /// Objects of one kind that may be reconciled at once, unless that kind's own flag is set
    #[arg(long, default_value = "10", value_name = "N")]
    pub max_concurrent_reconciles: NonZeroUsize,
    /// Timeout for one reconcile of one object
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    pub reconcile_timeout: Duration,
    /// Delay before the first retry of a failing object; it doubles with each further failure
    #[arg(long, default_value = "1s", value_parser = duration, value_name = "DURATION")]
    pub error_backoff_min: Duration,
    /// Longest delay between the retries of a failing object
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub error_backoff_max: Duration,
    /// How long running reconciles may continue after SIGTERM
    #[arg(long, default_value = "25s", value_parser = duration, value_name = "DURATION")]
    pub shutdown_timeout: Duration,
    /// Timeout for one request to the Kubernetes API
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    pub kube_api_timeout: Duration,
    /// Requests per second to the Kubernetes API [default: no limit but the server's]
    #[arg(long, allow_negative_numbers = true, value_name = "RATE")]
    pub kube_api_qps: Option<f64>,
    /// Requests that may exceed --kube-api-qps in a burst
    #[arg(long, default_value = "30", value_name = "N")]
    pub kube_api_burst: u32,
    /// Feature gates, as Name=true,Other=false
    #[arg(long, value_delimiter = ',', value_parser = feature_gate, value_name = "GATES")]
    pub feature_gates: Vec<(String, bool)>,
    /// Log format
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    pub logging_format: Format,
    /// Log verbosity: 3 and above add a line for each pass, write and cloud call
    #[arg(short, long = "v", default_value = "2", value_name = "LEVEL")]
    pub verbosity: u32,

    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub listeners: ListenerFlags,
    #[command(flatten)]
    pub ignored: IgnoredFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Leader election")]
pub(super) struct ElectionFlags {
    /// Act only while holding a lease, so that several replicas can run
    #[arg(long = "leader-elect", alias = "enable-leader-election", switch = ())]
    pub enabled: Option<bool>,
    /// The lease, as NAME or NAMESPACE/NAME [default: the Go controller's]
    #[arg(long = "leader-election-id", value_name = "LEASE")]
    pub lease: Option<String>,
    /// The lease's namespace [default: the pod's]
    #[arg(long = "leader-election-namespace", env = "POD_NAMESPACE", value_name = "NAMESPACE")]
    pub lease_namespace: Option<String>,
    /// How long a standby waits for a leader that has stopped renewing
    #[arg(long = "leader-elect-lease-duration", alias = "leader-election-lease-duration", default_value = "15s", value_parser = duration, value_name = "DURATION")]
    pub lease_duration: Duration,
    /// How long a leader keeps working without a successful renewal
    #[arg(long = "leader-elect-renew-deadline", alias = "leader-election-renew-deadline", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub renew_deadline: Duration,
    /// Interval between renewals, and between attempts to acquire the lease
    #[arg(long = "leader-elect-retry-period", alias = "leader-election-retry-period", default_value = "2s", value_parser = duration, value_name = "DURATION")]
    pub retry_period: Duration,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Probes and metrics")]
pub(super) struct ListenerFlags {
    /// Address for /healthz and /readyz; 0 turns it off
    #[arg(long, default_value = ":9440", value_name = "ADDRESS")]
    pub health_addr: String,
    /// Address for /metrics; 0 turns it off
    #[arg(long, default_value = ":8443", value_name = "ADDRESS")]
    pub diagnostics_address: String,
    /// Serve /metrics over plain HTTP, to anyone
    #[arg(long, default_value = "false", switch = ())]
    pub insecure_diagnostics: bool,
    /// The older spelling of --insecure-diagnostics with --diagnostics-address
    #[arg(long, alias = "metrics-addr", hide = true)]
    pub metrics_bind_addr: Option<String>,
    #[command(flatten)]
    pub tls: TlsFlags,
}

//! Renews the lease that tells gardenlet that the extension is alive.

use std::num::NonZeroU16;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use keelson_core::{Attempt, Failure, Leases, Manager};
use tokio::time::MissedTickBehavior;
use tracing::warn;

const LEASE: &str = "gardener-extension-heartbeat";
const HOLDER: &str = env!("CARGO_PKG_NAME");
const MIN_DURATION_SECONDS: u16 = 30;

#[derive(clap::Args)]
pub struct Heartbeat {
    /// Renew Gardener's heartbeat lease in this namespace, which no other extension may use [default: none]
    #[arg(long, value_name = "NAMESPACE")]
    heartbeat_namespace: Option<String>,
    /// Interval between renewals of the heartbeat lease
    #[arg(long, default_value = "30", value_name = "SECONDS")]
    heartbeat_renew_interval_seconds: NonZeroU16,
}

impl Heartbeat {
    pub fn start(self, manager: &mut Manager) {
        let Some(namespace) = self.heartbeat_namespace.filter(|namespace| !namespace.is_empty()) else {
            return;
        };
        let seconds = self.heartbeat_renew_interval_seconds.get();
        manager.leader_task(move |leases| {
            let namespace = namespace.clone();
            async move {
                let mut ticks = tokio::time::interval(Duration::from_secs(seconds.into()));
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                loop {
                    ticks.tick().await;
                    if let Err(failure) = renew(&leases, &namespace, seconds.max(MIN_DURATION_SECONDS)).await
                    {
                        warn!(namespace, "{failure}");
                    }
                }
            }
        });
    }
}

async fn renew(leases: &Leases, namespace: &str, duration_seconds: u16) -> Result<(), Failure> {
    const ATTEMPT: &str = "renew the heartbeat";
    let mut lease = leases.get(namespace, LEASE).await.attempt(ATTEMPT)?.unwrap_or_default();
    let spec = lease.spec.get_or_insert_default();
    if let Some(other) = spec.holder_identity.as_deref().filter(|holder| !["", HOLDER].contains(holder)) {
        let cause = format!(
            "the lease belongs to {other}, and renewing it would hide an outage of that extension; change --heartbeat-namespace"
        );
        return Err(Failure::new(ATTEMPT, cause));
    }
    spec.holder_identity = Some(HOLDER.into());
    spec.lease_duration_seconds = Some(duration_seconds.into());
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    leases.store(namespace, LEASE, lease).await.attempt(ATTEMPT)
}

//! Leader election on a Lease, compatible with client-go's.
//!
//! Every write is conditional, and every expiry is measured on this host's monotonic clock. A leader gives up
//! sooner than a standby takes over, so the two never overlap, even if their wall clocks differ.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::flags::ElectionFlags;
use crate::leadership::Leadership;
use crate::{Key, describe};

#[derive(Debug, thiserror::Error)]
pub(super) enum ElectionError {
    #[error(
        "--leader-elect-lease-duration must be above --leader-elect-renew-deadline, and that above \
         --leader-elect-retry-period"
    )]
    Timing,
    #[error("lost the lease {0}; stopping at once, since another replica may now lead")]
    Lost(Key),
}

pub(super) struct Elector {
    api: Api<Lease>,
    pub lease: Key,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    leading_until: Arc<Mutex<Instant>>,
    /// The lease as it was last seen, and since when it has been unchanged.
    observed: Option<(Lease, Instant)>,
}

impl Elector {
    pub fn new(
        client: Client,
        flags: &ElectionFlags,
        default_lease: &str,
        identity: String,
    ) -> Result<Self, ElectionError> {
        if flags.lease_duration <= flags.renew_deadline || flags.renew_deadline <= flags.retry_period {
            return Err(ElectionError::Timing);
        }
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        let name = given(&flags.lease).unwrap_or_else(|| default_lease.into());
        let lease = match name.split_once('/') {
            Some((namespace, name)) => Key::new(namespace, name),
            None => Key::new(
                given(&flags.lease_namespace).unwrap_or_else(|| client.default_namespace().into()),
                name,
            ),
        };
        Ok(Self {
            api: Api::namespaced(client, &lease.namespace),
            lease,
            identity,
            lease_duration: flags.lease_duration,
            renew_deadline: flags.renew_deadline,
            retry_period: flags.retry_period,
            leading_until: Arc::new(Mutex::new(Instant::now())),
            observed: None,
        })
    }

    pub fn leadership(&self) -> Leadership {
        Leadership::elected(Arc::clone(&self.leading_until))
    }

    /// Returns when this process has become the leader.
    pub async fn acquire(&mut self) {
        info!(lease = %self.lease, identity = self.identity, "waiting for the lease");
        while self.attempt(Instant::now() + self.renew_deadline).await != Some(true) {
            sleep(self.retry_period).await;
        }
        info!(lease = %self.lease, "leading");
    }

    /// Keeps renewing the lease. Returns only when the lease is lost.
    pub async fn hold(&mut self) -> ElectionError {
        loop {
            let deadline = *self.leading_until.lock();
            tokio::time::sleep_until(deadline.min(Instant::now() + self.retry_period)).await;
            if Instant::now() >= deadline || self.attempt(deadline).await == Some(false) {
                *self.leading_until.lock() = Instant::now();
                return ElectionError::Lost(self.lease.clone());
            }
        }
    }

    /// Lets a standby take over without waiting for the lease to expire.
    pub async fn release(&mut self) {
        *self.leading_until.lock() = Instant::now();
        // Read the lease again, because a renewal may have been cancelled after the server stored it.
        let released = async {
            let Some(mut lease) = self.api.get_opt(&self.lease.name).await?.filter(|lease| self.holds(lease))
            else {
                return Ok(());
            };
            lease.spec.get_or_insert_default().holder_identity = Some(String::new());
            self.api.replace(&self.lease.name, &PostParams::default(), &lease).await.map(drop)
        };
        let error = match tokio::time::timeout(self.renew_deadline / 2, released).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => describe(&error),
            Err(_) => "no answer in time".into(),
        };
        warn!(lease = %self.lease, error, "cannot release the lease; it will expire");
    }

    /// Tries once to acquire or renew the lease, and returns whether it is ours. Returns `None` if the
    /// request failed.
    async fn attempt(&mut self, deadline: Instant) -> Option<bool> {
        let started = Instant::now();
        // Allow half of the renew deadline, so that there is time for a retry if this request hangs.
        let answer = timeout_at(deadline.min(started + self.renew_deadline / 2), self.claim()).await;
        let error = match answer {
            Ok(Ok(ours)) => {
                if ours {
                    *self.leading_until.lock() = started + self.renew_deadline;
                }
                return Some(ours);
            }
            Ok(Err(error)) => describe(&error),
            Err(_) => "no answer in time".into(),
        };
        warn!(lease = %self.lease, error, "cannot take or renew the lease");
        None
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        // A leader renews what it last wrote, and reads only if someone else has written since.
        if let Some((lease, _)) = self.observed.clone().filter(|(lease, _)| self.holds(lease)) {
            match self.write(lease).await {
                Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
                written => return written.map(|()| true),
            }
        }
        let Some(lease) = self.api.get_opt(&self.lease.name).await? else {
            let metadata = ObjectMeta { name: Some(self.lease.name.to_string()), ..ObjectMeta::default() };
            // Deleting a lease does not stop its holder, so a standby still waits for the lease's duration.
            return if self.is_held_by_another() {
                Ok(false)
            } else {
                self.write(Lease { metadata, spec: None }).await.map(|()| true)
            };
        };
        let unchanged_since =
            self.observed.take().filter(|(seen, _)| seen.spec == lease.spec).map(|(_, since)| since);
        self.observed = Some((lease.clone(), unchanged_since.unwrap_or_else(Instant::now)));
        if self.is_held_by_another() { Ok(false) } else { self.write(lease).await.map(|()| true) }
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == self.identity
    }

    fn is_held_by_another(&self) -> bool {
        self.observed.as_ref().is_some_and(|(lease, since)| {
            let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            let duration = seconds.map_or(self.lease_duration, Duration::from_secs);
            !holder(lease).is_empty() && !self.holds(lease) && since.elapsed() < duration
        })
    }

    /// Stores the lease with this process as its holder, unless the lease has changed since it was read.
    async fn write(&mut self, mut lease: Lease) -> kube::Result<()> {
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = lease.spec.clone().unwrap_or_default();
        if !self.holds(&lease) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: self.lease_duration.as_millis().div_ceil(1000).try_into().ok(),
            renew_time: now,
            ..spec
        });
        let stored = match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.lease.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.observed = Some((stored, Instant::now()));
        Ok(())
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;
    use crate::testing::FakeApi;

    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/lock";

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn elector(api: &FakeApi, identity: &str) -> Elector {
        let flags = ElectionFlags {
            enabled: Some(true),
            lease: Some("default/lock".into()),
            lease_namespace: Some("elsewhere".into()),
            lease_duration: seconds(15),
            renew_deadline: seconds(10),
            retry_period: seconds(2),
        };
        Elector::new(api.client(), &flags, "unused", identity.into()).unwrap()
    }

    async fn leader(api: &FakeApi) -> Elector {
        let mut leader = elector(api, "first");
        leader.acquire().await;
        leader
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_never_leads_while_the_leader_renews_and_soon_after_a_release() {
        let api = FakeApi::default();
        let (mut leader, mut standby) = (leader(&api).await, elector(&api, "second"));
        let either = futures::future::select(Box::pin(leader.hold()), Box::pin(standby.acquire()));
        assert!(timeout(seconds(600), either).await.is_err());
        assert!(leader.leadership().check().is_ok() && standby.leadership().check().is_err());

        leader.release().await;
        timeout(seconds(1), standby.acquire()).await.unwrap();
        assert!(leader.leadership().check().is_err());
        assert_eq!(api.get(LEASE).unwrap()["spec"]["leaseTransitions"], 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_is_cut_off_stops_before_its_lease_expires() {
        let api = FakeApi::default();
        let (mut leader, start) = (leader(&api).await, Instant::now());
        api.hang();
        leader.hold().await;
        assert_eq!(start.elapsed(), seconds(10));
        assert!(leader.leadership().check().is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_leader_is_replaced_and_does_not_take_the_lease_back() {
        let api = FakeApi::default();
        let (mut frozen, start) = (leader(&api).await, Instant::now());
        elector(&api, "second").acquire().await;
        assert!(start.elapsed() >= seconds(15));
        assert!(frozen.leadership().check().is_err());
        frozen.hold().await;
        frozen.release().await;
        assert_eq!(api.get(LEASE).unwrap()["spec"]["holderIdentity"], "second");
    }

    #[tokio::test(start_paused = true)]
    async fn the_holders_wall_clock_is_ignored() {
        let api = FakeApi::default();
        let spec = json!({"holderIdentity": "go", "leaseDurationSeconds": 40, "renewTime": "2001-01-01T00:00:00.000000Z"});
        api.put(
            LEASE,
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {}, "spec": spec}),
        );
        let start = Instant::now();
        leader(&api).await;
        assert_eq!(start.elapsed(), seconds(40));
    }
}

//! The Lease client of a leader task. Leases are the only objects that a provider may write outside a pass.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::{Api, Client};

use crate::leadership::Leadership;

/// Reads and writes Leases, for as long as the process leads.
pub struct Leases {
    pub(super) client: Client,
    pub(super) leadership: Leadership,
}

impl Leases {
    /// Reads a lease.
    pub async fn get(&self, namespace: &str, name: &str) -> kube::Result<Option<Lease>> {
        Api::namespaced(self.client.clone(), namespace).get_opt(name).await
    }

    /// Creates a lease, or replaces the version of it that was read.
    pub async fn store(&self, namespace: &str, name: &str, mut lease: Lease) -> kube::Result<()> {
        self.leadership.check().map_err(|deposed| kube::Error::Service(deposed.into()))?;
        let (api, params) = (Api::namespaced(self.client.clone(), namespace), PostParams::default());
        match lease.metadata.name.replace(name.into()) {
            Some(_) => api.replace(name, &params, &lease).await.map(drop),
            None => api.create(&params, &lease).await.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::testing::FakeApi;

    #[tokio::test(start_paused = true)]
    async fn nothing_is_stored_once_leadership_has_lapsed() {
        let (api, term) = (FakeApi::default(), Duration::from_secs(10));
        let leases = Leases { client: api.client(), leadership: Leadership::until(Instant::now() + term) };
        leases.store("default", "in-time", Lease::default()).await.unwrap();
        sleep(term).await;
        leases.store("default", "late", Lease::default()).await.unwrap_err();
        assert_eq!(api.count("POST"), 1);
    }
}

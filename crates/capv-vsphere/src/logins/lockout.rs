//! Stores refused logins in a Lease. Otherwise a restart, another shard, `plan` and `doctor` would each retry
//! a wrong password, and could lock the account.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use keelson_core::{Key, Leases, Manager, Pass, Reconciled, describe};
use kube::ResourceExt;
use tracing::{debug, warn};

use crate::vcenter::Refusals;

const NAME: &str = "capv-refused-logins";
const ANNOTATION: &str = "keelson/refused-logins";
/// Another shard may write at the same moment.
const MAX_WRITES: u32 = 5;
const WRITE_RETRY: Duration = Duration::from_millis(200);

pub struct RefusalLease(Key);

impl RefusalLease {
    /// Starts a leader task that stores every refusal. The Lease is in the same namespace as the leader
    /// election's.
    pub fn keep(manager: &mut Manager, own_namespace: &str, refusals: &Arc<Refusals>) -> Self {
        let key = Key::new(manager.lease_namespace().unwrap_or(own_namespace), NAME);
        let kept = (key.clone(), Arc::clone(refusals));
        manager.leader_task(move |leases| {
            let (key, refusals) = kept.clone();
            async move {
                loop {
                    refusals.changed().await;
                    store_with_retries(&leases, &key, &refusals).await;
                }
            }
        });
        Self(key)
    }

    /// Loads the stored refusals before a login. If the Lease cannot be read, the login goes ahead.
    pub(super) async fn load<K: Reconciled>(&self, pass: &Pass<K>, refusals: &Refusals) {
        match pass.fetch::<Lease>(&self.0).await {
            Ok(Some(lease)) => import(&lease, refusals),
            Ok(None) => {}
            Err(error) => debug!(%error, "cannot load the refused logins"),
        }
    }
}

async fn store_with_retries(leases: &Leases, key: &Key, refusals: &Refusals) {
    for write in 1..=MAX_WRITES {
        match store(leases, key, refusals).await {
            Ok(()) => return,
            Err(error) if write == MAX_WRITES => {
                warn!(lease = %key, error = describe(&error), "a restart will forget a refused login");
            }
            Err(_) => tokio::time::sleep(WRITE_RETRY * write).await,
        }
    }
}

async fn store(leases: &Leases, key: &Key, refusals: &Refusals) -> kube::Result<()> {
    let mut lease = leases.get(&key.namespace, &key.name).await?.unwrap_or_default();
    import(&lease, refusals);
    lease.annotations_mut().insert(ANNOTATION.into(), refusals.export());
    leases.store(&key.namespace, &key.name, lease).await
}

fn import(lease: &Lease, refusals: &Refusals) {
    if let Some(text) = lease.annotations().get(ANNOTATION) {
        refusals.import(text);
    }
}

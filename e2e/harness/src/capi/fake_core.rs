//! Copies what infrastructure objects report to their Clusters and Machines, in the background.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use futures::StreamExt;
use tokio::task::JoinHandle;

use super::{CLUSTER, MACHINE, cluster, is_provisioned, machine};
use crate::{Api, Kind, Object, lock};

/// Fakes Cluster API's core controllers for one namespace, until it is dropped.
pub struct FakeCore {
    task: JoinHandle<()>,
    failure: Arc<Mutex<Option<String>>>,
}

impl FakeCore {
    /// Starts watching the provider's cluster and machine kinds.
    pub fn start(api: &Api, infra_cluster: Kind, infra_machine: Kind) -> Self {
        let mut changes = futures::stream::select(api.watch(infra_cluster), api.watch(infra_machine));
        let failure = Arc::new(Mutex::new(None));
        let (api, first_failure) = (api.clone(), Arc::clone(&failure));
        let task = tokio::spawn(async move {
            while let Some(infra) = changes.next().await {
                if let Err(error) = copy_to_owner(&api, &infra).await {
                    lock(&first_failure).get_or_insert(format!("{error:#}"));
                }
            }
        });
        Self { task, failure }
    }

    /// Fails if the API server refused a copied value. The real CRDs refuse a malformed address, for example.
    pub fn ensure_no_failure(&self) -> Result<()> {
        match &*lock(&self.failure) {
            Some(failure) => bail!("Cluster API's core rejected what the provider reported: {failure}"),
            None => Ok(()),
        }
    }
}

impl Drop for FakeCore {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn copy_to_owner(api: &Api, infra: &Object) -> Result<()> {
    if !is_provisioned(infra) || infra.is_deleting() {
        return Ok(());
    }
    let copied = match (infra.owner(MACHINE.kind), infra.owner(CLUSTER.kind)) {
        (Some(name), _) => machine::mark_provisioned(&api.object(MACHINE, name), infra).await,
        (None, Some(name)) => cluster::mark_provisioned(&api.object(CLUSTER, name), infra).await,
        (None, None) => Ok(()),
    };
    // A scenario may delete the owner at any time.
    crate::unless_absent(copied).map(drop)
}

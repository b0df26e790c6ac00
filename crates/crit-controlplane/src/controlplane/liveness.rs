//! Distinguishes a workload cluster that is down from one that only this controller cannot reach.

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::READY;
use keelson_core::{Key, Result};

use super::planner::Liveness;
use super::{Machines, Pass, PlaneReconciler, Workload, status};
use crate::views::ClusterHealth;

const PROBE: &str = "RemoteConnectionProbe";

impl PlaneReconciler {
    /// Call this before the pass updates `WorkloadClusterReachable`. It reads the start of the outage from
    /// that condition.
    pub(super) async fn liveness(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        machines: &Machines,
        workload: &Workload,
    ) -> Result<Liveness> {
        if workload.client.is_ok() {
            return Ok(Liveness::Alive);
        }
        let now = Timestamp::now();
        let outage = now.duration_since(status::unreachable_since(pass.status()).unwrap_or(now));
        let has_come_up = pass.status().initialized == Some(true) && !machines.is_empty();
        if has_come_up && outage.try_into().unwrap_or(std::time::Duration::ZERO) < self.waits.grace {
            return Ok(Liveness::Unconfirmed);
        }
        // Cluster API has its own connection to the workload cluster, which may still work.
        let probed = pass.fetch::<ClusterHealth>(&Key::of(&cluster.metadata)).await?;
        let is_alive = probed.is_some_and(|cluster| cluster.status.conditions.is_true(PROBE))
            || machines.iter().any(|machine| machine.status.conditions.is_true(READY));
        Ok(if is_alive { Liveness::Alive } else { Liveness::Down })
    }
}

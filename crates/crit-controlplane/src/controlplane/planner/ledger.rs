//! The ledger: the state that the planner keeps between passes. It is stored as JSON in an annotation on the
//! plane, so it survives a restart, a move and a restore.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::ProviderRef;
use serde::{Deserialize, Serialize};

use super::{Snapshot, State};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// With e2d, the size of the cluster, which can never change. With external etcd, the number of Machines
    /// that scaling has reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<usize>,
    /// The Machines that were last seen or are about to be created. This reveals a Machine that disappears
    /// while the controller is not running.
    pub members: BTreeSet<String>,
    /// When a Machine was last found to be gone. This is cleared once the etcd settle time has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub departed_at: Option<Timestamp>,
    /// There has been an outage since `departed_at`. e2d evicts only while it has quorum, so the settle time
    /// restarts after the outage.
    pub is_eviction_stalled: bool,
    /// At some point there were no more Machines than replicas. Any surplus Machine was therefore created by
    /// this controller, and was not left by the Go controller.
    #[serde(rename = "hasBeenInStep")]
    pub has_had_no_surplus: bool,
    /// A rollout has started, and kube-proxy has not been upgraded yet.
    pub is_rolling: bool,
    /// How many Machines were remediated since the plane was last converged.
    pub replacements: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_at: Option<Timestamp>,
    /// Since when the cluster has been down while `allow-recreate` was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recreation: Option<Recreation>,
    /// How many Machines were created. The names of the next Machine and its parts are derived from this.
    pub serial: u64,
    /// The parts of each Machine whose create has begun, and is not known to have succeeded. A restore drops
    /// their owner, and only this record then shows that they are the plane's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unfinished: BTreeMap<String, Parts>,
}

/// The two objects that are created before their Machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Parts {
    pub infrastructure: ProviderRef,
    /// The name of the CritConfig.
    pub config: String,
}

/// The phase of a recreation, which replaces all of a plane's Machines at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Recreation {
    /// The old Machines are being deleted. While one remains, new hosts would either join it or form a
    /// competing cluster.
    Clearing,
    /// The new Machines are forming an etcd cluster, as in a first start.
    Founding,
}

impl Ledger {
    /// Whether this ledger starts a recreation that `stored` had not started. One recreation can end in the
    /// same pass that starts the next.
    pub fn begins_recreation_since(&self, stored: &Self) -> bool {
        matches!(
            (stored.recreation, self.recreation),
            (None, Some(_)) | (Some(Recreation::Founding), Some(Recreation::Clearing))
        )
    }

    /// Counts a Machine whose create has succeeded, unless it has been counted already.
    pub fn finish_create(&mut self, machine: &str) {
        if self.unfinished.remove(machine).is_some() {
            self.serial = self.serial.saturating_add(1);
        }
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot) {
        let present: BTreeSet<_> = snapshot.members.iter().map(|member| member.name.clone()).collect();
        if !self.members.is_subset(&present) {
            self.departed_at = Some(snapshot.now);
        }
        for machine in &present {
            self.finish_create(machine);
        }
        self.members = present;

        let has_joined =
            snapshot.members.iter().any(|member| matches!(member.state, State::Healthy | State::Unhealthy));
        self.recreation = match self.recreation {
            Some(Recreation::Clearing) if snapshot.members.is_empty() => Some(Recreation::Founding),
            Some(Recreation::Founding) if has_joined => None,
            unchanged => unchanged,
        };
    }
}

//! What the planner remembers. It is stored as JSON in an annotation, so it survives a move.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Snapshot, State};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// With e2d, the size of the cluster, which can never change. Otherwise the size reached so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<usize>,
    /// The Machines last seen or about to be created, so that no departure is missed during a restart.
    pub members: BTreeSet<String>,
    /// When one of them was last found gone. It is forgotten once the member must have been evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub departed_at: Option<Timestamp>,
    /// There has been an outage since. e2d evicts only under quorum, so the settle time starts again after it.
    pub is_eviction_stalled: bool,
    /// There has been a moment with no more Machines than replicas, so a surplus is of our making.
    pub has_been_in_step: bool,
    /// A rollout has begun, and kube-proxy is yet to follow it.
    pub is_rolling: bool,
    /// How many flagged Machines were deleted since the plane was last at rest.
    pub replacements: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_at: Option<Timestamp>,
    /// Since when the plane has been beyond repair while the user allowed it to be recreated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recreation: Option<Recreation>,
    /// How many Machines were created. The names of the next one's objects follow from it.
    pub serial: u64,
}

/// How far the replacement of the whole plane has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Recreation {
    /// The old Machines are being deleted. Beside one of them, new hosts would join it or found a rival.
    Clearing,
    /// The new Machines start like those of a new cluster.
    Founding,
}

impl Ledger {
    /// Whether storing this uses up the user's permission. One recreation can end in the pass that begins the next.
    pub fn begins_recreation_since(&self, stored: &Self) -> bool {
        matches!(
            (stored.recreation, self.recreation),
            (None, Some(_)) | (Some(Recreation::Founding), Some(Recreation::Clearing))
        )
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot) {
        let present: BTreeSet<_> = snapshot.members.iter().map(|member| member.name.clone()).collect();
        if !self.members.is_subset(&present) {
            self.departed_at = Some(snapshot.now);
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

//! The status of a PacketCluster.

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use crate::api::PacketClusterStatus;

const NETWORK_READY: &str = "NetworkInfrastructureReady";

/// The failure reason for an address that is gone or has lost its tag.
pub const NOT_FOUND: &str = "ElasticIPNotFound";
/// The failure reason for an address that belongs to another cluster.
pub const CLAIMED: &str = "ElasticIPClaimed";

pub fn mark_ready(status: &mut PacketClusterStatus) {
    status.ready = Some(true);
    status.conditions.set(Condition::yes(NETWORK_READY, READY));
    status.conditions.set(Condition::yes(READY, READY));
}

/// Whether the cluster has never been ready, because the address that it names belongs to another cluster.
pub fn never_had_its_address(status: &PacketClusterStatus) -> bool {
    status.ready != Some(true) && status.conditions.get(READY).is_some_and(|ready| ready.reason == CLAIMED)
}

pub fn summarise(status: &mut PacketClusterStatus, is_deleting: bool, result: Result<&Outcome, &Failure>) {
    let provisioned = *status.ready.get_or_insert(false);
    if provisioned {
        status.initialization = Some(Initialization::PROVISIONED);
    }
    let (reason, message) = match result {
        Ok(Outcome::Done) => return,
        Ok(Outcome::Waiting { reason, .. }) => ("WaitingForElasticIP", reason.clone()),
        Err(failure) => ("NetworkInfrastructureFailed", failure.to_string()),
    };
    let conditions = &mut status.conditions;
    if is_deleting {
        conditions.set(Condition::no(READY, "Deleting", message));
        return;
    }
    // These two failures make the cluster unready. An API error does not.
    if let Some(reason @ (NOT_FOUND | CLAIMED)) = result.err().and_then(Failure::reason) {
        conditions.set(Condition::no(READY, reason, &message));
    }
    // Keep a condition that this pass has already set.
    if !conditions.get(NETWORK_READY).is_some_and(Condition::is_fresh) {
        conditions.set(Condition::no(NETWORK_READY, reason, &message));
    }
    // During an API error, a provisioned cluster keeps its last known `Ready` condition.
    let ready = match conditions.get(READY) {
        Some(found) if found.is_fresh() => return,
        _ if !provisioned => Condition::no(READY, reason, message),
        Some(known) => known.mirrored_as(READY),
        None => Condition::yes(READY, READY),
    };
    conditions.set(ready);
}

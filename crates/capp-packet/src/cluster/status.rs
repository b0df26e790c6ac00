//! The status of a PacketCluster.

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use crate::api::PacketClusterStatus;

const NETWORK_READY: &str = "NetworkInfrastructureReady";

/// The reason of a failure that shows the address to be gone, or to have lost its tag.
pub const NOT_FOUND: &str = "ElasticIPNotFound";
/// The reason of a failure that shows the address to be another cluster's.
pub const CLAIMED: &str = "ElasticIPClaimed";

pub fn mark_ready(status: &mut PacketClusterStatus) {
    status.ready = Some(true);
    status.conditions.set(Condition::yes(NETWORK_READY, READY));
    status.conditions.set(Condition::yes(READY, READY));
}

/// Whether the cluster names another's address, and has never been ready with it.
pub fn was_refused_from_the_start(status: &PacketClusterStatus) -> bool {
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
    // Unlike an error of the API, these do make the cluster unready.
    if let Some(reason @ (NOT_FOUND | CLAIMED)) = result.err().and_then(Failure::reason) {
        conditions.set(Condition::no(READY, reason, &message));
    }
    // What the pass found out itself stands.
    if !conditions.get(NETWORK_READY).is_some_and(Condition::is_fresh) {
        conditions.set(Condition::no(NETWORK_READY, reason, &message));
    }
    // A running cluster keeps its last known health through an error of the API.
    let ready = match conditions.get(READY) {
        Some(found) if found.is_fresh() => return,
        _ if !provisioned => Condition::no(READY, reason, message),
        Some(known) => known.mirrored_as(READY),
        None => Condition::yes(READY, READY),
    };
    conditions.set(ready);
}

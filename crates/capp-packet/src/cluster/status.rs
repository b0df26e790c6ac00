//! The status of a PacketCluster.

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use crate::api::PacketClusterStatus;

const NETWORK_READY: &str = "NetworkInfrastructureReady";

pub fn mark_ready(status: &mut PacketClusterStatus) {
    status.ready = Some(true);
    status.conditions.set(Condition::yes(NETWORK_READY, READY));
    status.conditions.set(Condition::yes(READY, READY));
}

/// The address is known to be gone, which unlike an error of the API does make the cluster unready.
pub fn mark_address_lost(status: &mut PacketClusterStatus, failure: &Failure) {
    status.conditions.set(Condition::no(READY, "ElasticIPNotFound", failure.to_string()));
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

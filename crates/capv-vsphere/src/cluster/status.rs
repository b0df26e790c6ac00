//! The conditions of a VSphereCluster.

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use super::{domains, modules};
use crate::api::VSphereClusterStatus;
use crate::conditions::{self, VCENTER_AVAILABLE, VCENTER_UNREACHABLE};
use crate::identity::secret;

const OPTIONAL: [&str; 2] = [domains::READY, modules::READY];

pub fn is_provisioned(status: &VSphereClusterStatus) -> bool {
    status.initialization == Some(Initialization::PROVISIONED)
}

pub fn summarise(status: &mut VSphereClusterStatus, is_deleting: bool, result: Result<&Outcome, &Failure>) {
    let was_ready = is_provisioned(status) && status.conditions.is_true(READY);
    let all = &mut status.conditions;
    if is_deleting {
        conditions::mark_deleting(all, &[VCENTER_AVAILABLE], &OPTIONAL, result);
        return;
    }
    let Err(failure) = result else { return conditions::summarise(all, &[VCENTER_AVAILABLE], &OPTIONAL) };
    conditions::note_unreachable(all, failure);
    let lacks_secret = secret::refusal(failure).is_some();
    if lacks_secret {
        all.set(Condition::no(VCENTER_AVAILABLE, VCENTER_UNREACHABLE, failure.to_string()));
    }
    if was_ready && !lacks_secret && !conditions::is_definite(failure) {
        // Cluster API mirrors `Ready`, and a workload cluster keeps running while its vCenter is unreachable.
        conditions::summarise(all, &[], &[domains::READY]);
    } else {
        all.set(Condition::no(READY, "NotReady", failure.to_string()));
    }
}

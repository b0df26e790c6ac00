//! The conditions of a VSphereCluster.

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::READY;
use keelson_conditions::Condition;
use keelson_core::{Failure, Outcome};

use super::{domains, modules};
use crate::api::VSphereClusterStatus;
use crate::conditions::{self, VCENTER_AVAILABLE, VCENTER_UNREACHABLE};
use crate::identity::secret;
use crate::vcenter::Thumbprint;

const OPTIONAL: [&str; 2] = [domains::READY, modules::READY];

const THUMBPRINT_CANONICAL: &str = "ThumbprintCanonical";

/// Warns of a thumbprint that this controller accepts and the workload cluster does not. The cluster
/// templates pass the same text to the cloud provider and the CSI driver, which compare it literally.
pub fn check_thumbprint(status: &mut VSphereClusterStatus, thumbprint: Option<&str>) {
    let written = thumbprint.unwrap_or_default();
    match Thumbprint::parse(written) {
        Ok(Some(canonical)) if canonical.to_string() != written => {
            let message = format!(
                "the vSphere cloud provider and CSI driver accept a thumbprint only in upper case with \
                 colons; write {canonical} in spec.thumbprint and in their configuration"
            );
            status.conditions.set(Condition::no(THUMBPRINT_CANONICAL, "NotCanonical", message));
        }
        // The login reports a malformed thumbprint.
        _ => status.conditions.remove(THUMBPRINT_CANONICAL),
    }
}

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
    if was_ready && !lacks_secret && !conditions::needs_user_action(failure) {
        // Cluster API mirrors `Ready`, and a workload cluster keeps running while its vCenter is unreachable.
        conditions::summarise(all, &[], &[domains::READY]);
    } else {
        all.set(Condition::no(READY, "NotReady", failure.to_string()));
    }
}

//! Reports the result of a pass in Hive's six conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use keelson_cloud::excerpt;
use keelson_core::{Failure, Report};

use crate::api::status::{Condition, Owned, PoolStatus, SetSummary};
use crate::reason::{
    GENERATION_FAILED, INVALID_DATA_DISK, MIN_REPLICAS_TOO_SMALL, MISSING_IMAGE, NO_SUBNET_FOR_ZONE,
    NOT_ENOUGH_SUBNETS, OUT_OF_NAMES, SECURITY_GROUP_CONFLICT, SET_SYNC_FAILED, SUBNETS_NOT_FOUND,
    SUBNETS_SHARE_A_ZONE, UNSUPPORTED_PLATFORM, WRONG_NUMBER_OF_SUBNETS,
};

const GENERATED: &str = "MachineSetsGenerated";
pub(super) const SYNCED: &str = "Synced";
const INVALID_SUBNETS: &str = "InvalidSubnets";
const UNSUPPORTED: &str = "UnsupportedConfiguration";
const NOT_ENOUGH_REPLICAS: &str = "NotEnoughReplicas";
const NO_NAME_LEASES: &str = "NoMachinePoolNameLeasesAvailable";
/// Hive does not have this condition. See the module `applied`.
pub(super) const APPLIED: &str = "Applied";
const ALL: [&str; 6] = [NOT_ENOUGH_REPLICAS, NO_NAME_LEASES, INVALID_SUBNETS, UNSUPPORTED, GENERATED, SYNCED];

pub(super) const TRUE: &str = "True";
pub(super) const FALSE: &str = "False";
pub(super) const UNKNOWN: &str = "Unknown";
const INITIALIZED: &str = "Initialized";
const MAX_MESSAGE_LENGTH: usize = 2000;

impl PoolStatus {
    pub(super) fn initialise(&mut self) {
        for type_ in ALL {
            if self.condition(type_).is_none() {
                self.set_reason(type_, UNKNOWN, INITIALIZED);
            }
        }
        self.controlled_by_replica = Some(0);
    }

    /// Says why the pass did not get as far as a sync. An earlier result may be out of date.
    pub(super) fn show_not_synced(&mut self, why: &str) {
        self.set(SYNCED, UNKNOWN, INITIALIZED, why);
    }

    /// Hive sets this condition only on AWS. On other platforms, we only clear an earlier complaint.
    pub(super) fn show_supported(&mut self, is_aws: bool) {
        if is_aws || !self.is(UNSUPPORTED, UNKNOWN) {
            self.set_reason(UNSUPPORTED, FALSE, "ConfigurationSupported");
        }
    }

    pub(super) fn show_unsupported(&mut self, reason: &str, message: &str) {
        self.set(UNSUPPORTED, TRUE, reason, message);
    }

    pub(super) fn show_generated(&mut self, is_aws: bool, has_leased_name: bool) {
        if is_aws {
            self.set_reason(INVALID_SUBNETS, FALSE, "ValidSubnets");
        }
        if has_leased_name || self.is(NO_NAME_LEASES, TRUE) {
            self.set_reason(NO_NAME_LEASES, FALSE, "MachinePoolNamesAvailable");
        }
        self.set_reason(GENERATED, TRUE, "MachineSetGenerationSucceeded");
    }

    pub(super) fn show_synced(&mut self, sets: Vec<SetSummary>, owned: Owned, autoscaled: bool) {
        self.replicas = Some(sets.iter().map(|set| set.replicas).fold(0, i32::saturating_add));
        (self.machine_sets, self.owned) = (sets, owned);
        self.set_reason(SYNCED, TRUE, "SyncSucceeded");
        let (status, reason) = if autoscaled { (FALSE, "EnoughReplicas") } else { (UNKNOWN, INITIALIZED) };
        self.set_reason(NOT_ENOUGH_REPLICAS, status, reason);
    }

    pub(super) fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub(super) fn is(&self, type_: &str, status: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == status)
    }

    /// Sets a condition without a message. If the status and reason are unchanged, Hive's message is kept.
    fn set_reason(&mut self, type_: &str, status: &str, reason: &str) {
        if !self
            .condition(type_)
            .is_some_and(|condition| condition.status == status && condition.reason == reason)
        {
            self.set(type_, status, reason, "");
        }
    }

    pub(super) fn set(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let new = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: excerpt(message, MAX_MESSAGE_LENGTH),
            ..Condition::default()
        };
        match self.conditions.iter_mut().find(|condition| condition.type_ == type_) {
            Some(condition) => *condition = new,
            None => self.conditions.push(new),
        }
    }
}

impl Report for PoolStatus {
    /// Only failures are handled here. The pass sets each condition to its good value as it makes progress.
    fn show(&mut self, failure: Option<&Failure>) {
        let Some(failure) = failure else { return };
        let (reason, message) = (failure.reason().unwrap_or(SET_SYNC_FAILED), failure.to_string());
        match reason {
            WRONG_NUMBER_OF_SUBNETS
            | SUBNETS_NOT_FOUND
            | SUBNETS_SHARE_A_ZONE
            | NOT_ENOUGH_SUBNETS
            | NO_SUBNET_FOR_ZONE => self.set(INVALID_SUBNETS, TRUE, reason, &message),
            SECURITY_GROUP_CONFLICT | UNSUPPORTED_PLATFORM | INVALID_DATA_DISK | MISSING_IMAGE => {
                self.show_unsupported(reason, &message);
            }
            MIN_REPLICAS_TOO_SMALL => self.set(NOT_ENOUGH_REPLICAS, TRUE, reason, &message),
            OUT_OF_NAMES => self.set(NO_NAME_LEASES, TRUE, reason, &message),
            GENERATION_FAILED => {}
            _ => return self.set(SYNCED, FALSE, reason, &message),
        }
        self.set(GENERATED, FALSE, GENERATION_FAILED, &message);
        self.show_not_synced("waiting for the sets to be generated");
    }

    fn shows_failure(&self) -> bool {
        self.is(SYNCED, FALSE) || self.is(GENERATED, FALSE)
    }

    fn stamp(&mut self, stored: &Self, generation: Option<i64>) {
        // The framework reports some failures without a pass, such as a spec that cannot be decoded.
        let failed = self.condition(SYNCED).filter(|synced| synced.status == FALSE && self.is(APPLIED, TRUE));
        if let Some(Condition { reason, message, .. }) = failed.cloned() {
            let message = format!("generation {} is not applied: {message}", generation.unwrap_or_default());
            self.set(APPLIED, FALSE, &reason, &message);
        }
        let now = Some(Time(Timestamp::now()));
        for condition in &mut self.conditions {
            let before =
                stored.condition(&condition.type_).filter(|before| before.status == condition.status);
            let same = before.filter(|before| {
                (&before.reason, &before.message) == (&condition.reason, &condition.message)
            });
            condition.last_transition_time =
                before.map_or_else(|| now.clone(), |before| before.last_transition_time.clone());
            condition.last_probe_time = same.map_or_else(|| now.clone(), |same| same.last_probe_time.clone());
        }
        // An older CRD prunes these fields, so every pass would write them again. If the stored status lacks
        // them, they are written only together with another change.
        if stored.controlled_by_replica.is_none() {
            let owned = if stored.owned == Owned::default() { Owned::default() } else { self.owned.clone() };
            if *stored == (Self { owned, controlled_by_replica: None, ..self.clone() }) {
                self.clone_from(stored);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_time_follows_any_change_and_the_transition_time_only_the_status() {
        let long_ago = Some(Time(Timestamp::UNIX_EPOCH));
        let mut stored = PoolStatus::default();
        stored.show(Some(&Failure::new("sync", "first")));
        stored.conditions[0].last_probe_time.clone_from(&long_ago);
        stored.conditions[0].last_transition_time.clone_from(&long_ago);
        let moved = |edit: &dyn Fn(&mut PoolStatus)| {
            let mut status = stored.clone();
            edit(&mut status);
            status.stamp(&stored, None);
            let synced = status.condition(SYNCED).unwrap();
            (synced.last_probe_time != long_ago, synced.last_transition_time != long_ago)
        };
        assert_eq!(moved(&|status| status.show(Some(&Failure::new("sync", "first")))), (false, false));
        assert_eq!(moved(&|status| status.show(Some(&Failure::new("sync", "second")))), (true, false));
        assert_eq!(moved(&|status| status.show_synced(vec![], Owned::default(), false)), (true, true));
    }
}

//! The reasons that failures are sorted under. Each decides which condition of a pool shows it.

use std::fmt::Display;

use keelson_core::Failure;

pub const GENERATION_FAILED: &str = "MachineSetGenerationFailed";

pub const SET_SYNC_FAILED: &str = "MachineSetSyncFailed";
pub const AUTOSCALER_SYNC_FAILED: &str = "MachineAutoscalerSyncFailed";
pub const CLUSTER_AUTOSCALER_SYNC_FAILED: &str = "ClusterAutoscalerSyncFailed";
pub const OWNERSHIP_CONFLICT: &str = "OwnershipConflict";
pub const REMOTE_UNAVAILABLE: &str = "RemoteUnavailable";

pub const WRONG_NUMBER_OF_SUBNETS: &str = "WrongNumberOfSubnets";
pub const SUBNETS_NOT_FOUND: &str = "SubnetsNotFound";
pub const SUBNETS_SHARE_A_ZONE: &str = "MoreThanOneSubnetForZone";
pub const NOT_ENOUGH_SUBNETS: &str = "NotEnoughSubnetsForZones";
pub const NO_SUBNET_FOR_ZONE: &str = "NoSubnetForAvailabilityZone";

pub const SECURITY_GROUP_CONFLICT: &str = "SecurityGroupOptionConflict";
pub const UNSUPPORTED_PLATFORM: &str = "UnsupportedPlatform";

/// A failure to work out which sets a pool should have.
pub fn ungenerated(step: impl Into<String>, cause: impl Display) -> Failure {
    Failure::new(step, cause).with_reason(GENERATION_FAILED)
}

/// A spec that only an edit can cure.
pub fn invalid(pool: &str, cause: impl Display) -> Failure {
    ungenerated(format!("generate the sets of pool {pool:?}"), cause).permanent()
}

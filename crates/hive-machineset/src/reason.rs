//! The reasons of failures. A failure's reason decides which of the pool's conditions reports it.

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

pub const MIN_REPLICAS_TOO_SMALL: &str = "MinReplicasTooSmall";
pub const OUT_OF_NAMES: &str = "OutOfMachinePoolNames";

pub const INVALID_DATA_DISK: &str = "InvalidDataDisk";
pub const MISSING_IMAGE: &str = "MissingRHCOSImage";
pub const SECURITY_GROUP_CONFLICT: &str = "SecurityGroupOptionConflict";
pub const UNSUPPORTED_PLATFORM: &str = "UnsupportedPlatform";

/// A failure to generate a pool's sets.
pub fn generation_failure(attempt: impl Into<String>, cause: impl Display) -> Failure {
    Failure::new(attempt, cause).with_reason(GENERATION_FAILED)
}

/// A mistake in the spec. It is not retried, because only an edit can fix it.
pub fn invalid(pool: &str, cause: impl Display) -> Failure {
    generation_failure(format!("generate the sets of pool {pool:?}"), cause).permanent()
}

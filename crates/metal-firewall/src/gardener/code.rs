//! Gardener's error codes. A failure carries one as its reason.

pub const UNAUTHENTICATED: &str = "ERR_INFRA_UNAUTHENTICATED";
pub const UNAUTHORIZED: &str = "ERR_INFRA_UNAUTHORIZED";
pub const CONFIGURATION: &str = "ERR_CONFIGURATION_PROBLEM";
pub const QUOTA_EXCEEDED: &str = "ERR_INFRA_QUOTA_EXCEEDED";
pub const RETRYABLE_CONFIGURATION: &str = "ERR_RETRYABLE_CONFIGURATION_PROBLEM";
pub const RESOURCES_DEPLETED: &str = "ERR_INFRA_RESOURCES_DEPLETED";
pub const DEPENDENCIES: &str = "ERR_RETRYABLE_INFRA_DEPENDENCIES";

/// Whether the code moves the shoot to `Failed`, after which Gardener stops retrying. Use such a code only
/// when a retry certainly cannot help.
pub fn is_final(code: &str) -> bool {
    [UNAUTHENTICATED, UNAUTHORIZED, CONFIGURATION, QUOTA_EXCEEDED].contains(&code)
}

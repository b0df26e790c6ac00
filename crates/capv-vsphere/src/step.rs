//! Turns an error of vCenter into the failure of a step.

use keelson_core::Failure;

use crate::conditions::VCENTER_UNREACHABLE;
use crate::vcenter;

/// Like [`keelson_core::Step`], and it marks the failures that belong in `VCenterAvailable`.
pub trait VCenterStep<T> {
    /// `step` completes "failed to …".
    fn step(self, step: impl Into<String>) -> Result<T, Failure>;
}

impl<T> VCenterStep<T> for vcenter::Result<T> {
    fn step(self, step: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| failure(step, &error))
    }
}

pub fn failure(step: impl Into<String>, error: &vcenter::Error) -> Failure {
    let failure = Failure::new(step, error);
    if error.is_unreachable() { failure.with_reason(VCENTER_UNREACHABLE) } else { failure }
}

//! Turns an error of vCenter into the failure of a step.

use keelson_core::Failure;

use crate::conditions::{MISCONFIGURED, NO_ACCESS, VCENTER_UNREACHABLE};
use crate::vcenter::{self, Error};

/// Like [`keelson_core::Step`], and it sorts the failures by what they prove.
pub trait VCenterStep<T> {
    /// `step` completes "failed to …".
    fn step(self, step: impl Into<String>) -> Result<T, Failure>;
}

impl<T> VCenterStep<T> for vcenter::Result<T> {
    fn step(self, step: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| failure(step, &error))
    }
}

pub fn failure(step: impl Into<String>, error: &Error) -> Failure {
    let failure = Failure::new(step, error);
    match error {
        Error::Login { .. } | Error::Certificate { .. } => failure.with_reason(NO_ACCESS),
        Error::Invalid(_) | Error::NotFound { .. } | Error::Ambiguous { .. } => {
            failure.with_reason(MISCONFIGURED)
        }
        _ if error.is_unreachable() => failure.with_reason(VCENTER_UNREACHABLE),
        _ => failure,
    }
}

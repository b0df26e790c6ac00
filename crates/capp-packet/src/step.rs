//! Turns an error of the Metal API into the failure of a step.

use keelson_core::Failure;

use crate::metal;

/// Like [`keelson_core::Step`], and it honours the API's request to slow down.
pub trait MetalStep<T> {
    /// `step` completes "failed to …".
    fn step(self, step: impl Into<String>) -> Result<T, Failure>;
}

impl<T> MetalStep<T> for Result<T, metal::Error> {
    fn step(self, step: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| failure(step, &error))
    }
}

pub fn failure(step: impl Into<String>, error: &metal::Error) -> Failure {
    let failure = Failure::new(step, error);
    match error {
        metal::Error::Throttled { wait: Some(wait) } => failure.not_before(*wait),
        _ => failure,
    }
}

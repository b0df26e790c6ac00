//! Failures, and the Gardener codes that they carry.

use std::fmt::Display;

use keelson_core::{Defer, Error, Failure, Result};

use crate::gardener::code;

/// So that a project with thousands of IPs cannot bloat `lastError`.
const MAX_NAMED: usize = 20;

pub fn coded(code: &'static str, step: impl Into<String>, cause: impl Display) -> Failure {
    Failure::new(step, cause).with_reason(code)
}

/// A fault of `spec.providerConfig` that only an edit cures.
pub fn misconfigured(fault: impl Display) -> Failure {
    coded(code::CONFIGURATION, "read the configuration", format!("spec.providerConfig {fault}"))
}

/// Sets a failure aside, so that the steps that do not depend on this one still run. Says whether there was none.
pub fn set_aside(result: Result<()>, failures: &mut Vec<Failure>) -> Result<bool> {
    match result.defer() {
        Err(Error::Failed(failure)) => {
            failures.push(failure);
            Ok(false)
        }
        other => other.map(|_| true),
    }
}

/// One failure that tells of all, with the gravest of their codes.
pub fn all(failures: Vec<Failure>) -> Result<(), Failure> {
    let gravest = failures.iter().filter_map(Failure::reason).max_by_key(|code| code::is_final(code));
    let unnamed = failures.len().saturating_sub(MAX_NAMED);
    // The last ones are named, since the firewall's is among them.
    let Some(mut all) = failures.into_iter().skip(unnamed).reduce(Failure::and) else { return Ok(()) };
    if unnamed > 0 {
        all = all.and(format!("and {unnamed} more"));
    }
    Err(gravest.into_iter().fold(all, Failure::with_reason))
}

/// The items, separated by commas.
pub fn listed(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_failures_are_all_named_under_the_gravest_code() {
        let failures =
            vec![coded(code::UNAUTHORIZED, "tag it", "no"), coded(code::DEPENDENCIES, "free it", "locked")];
        let failure = all(failures).unwrap_err();
        assert_eq!(failure.to_string(), "failed to tag it: no; failed to free it: locked");
        assert_eq!(failure.reason(), Some(code::UNAUTHORIZED));

        let many = all(vec![Failure::new("tag it", "no"); MAX_NAMED + 3]).unwrap_err().to_string();
        assert!(many.ends_with("; and 3 more") && many.matches("tag it").count() == MAX_NAMED);
    }
}

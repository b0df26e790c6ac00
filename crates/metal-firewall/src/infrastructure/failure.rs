//! Builds failures with Gardener's error codes, and combines several failures into one.

use std::fmt::Display;

use keelson_core::{Defer, Error, Failure, Result};

use crate::gardener::code;

/// The most failures that `lastError` lists. A project can have thousands of IPs.
const MAX_LISTED: usize = 20;

pub fn with_code(code: &'static str, attempt: impl Into<String>, cause: impl Display) -> Failure {
    Failure::new(attempt, cause).with_reason(code)
}

/// The failure for a mistake in `spec.providerConfig`, which only an edit can fix.
pub fn misconfigured(problem: impl Display) -> Failure {
    with_code(code::CONFIGURATION, "read the configuration", format!("spec.providerConfig {problem}"))
}

/// Moves a failure into `failures`, so that independent work can continue. Returns `true` if there was no
/// failure.
pub fn collect_failure(result: Result<()>, failures: &mut Vec<Failure>) -> Result<bool> {
    match result.defer() {
        Err(Error::Failed(failure)) => {
            failures.push(failure);
            Ok(false)
        }
        other => other.map(|_| true),
    }
}

/// Combines failures into one. A code that stops Gardener's retries takes precedence over other codes.
pub fn combine(failures: Vec<Failure>) -> Result<(), Failure> {
    let final_or_last_code =
        failures.iter().filter_map(Failure::reason).max_by_key(|code| code::is_final(code));
    let unlisted = failures.len().saturating_sub(MAX_LISTED);
    // Keep the last failures, because the firewall's failure is added last.
    let Some(mut combined) = failures.into_iter().skip(unlisted).reduce(Failure::and) else { return Ok(()) };
    if unlisted > 0 {
        combined = combined.and(format!("and {unlisted} more"));
    }
    Err(final_or_last_code.into_iter().fold(combined, Failure::with_reason))
}

/// Joins the items with commas.
pub fn comma_list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_combined_failure_lists_all_failures_and_prefers_a_final_code() {
        let failures = vec![
            with_code(code::UNAUTHORIZED, "tag it", "no"),
            with_code(code::DEPENDENCIES, "free it", "locked"),
        ];
        let failure = combine(failures).unwrap_err();
        assert_eq!(failure.to_string(), "failed to tag it: no; failed to free it: locked");
        assert_eq!(failure.reason(), Some(code::UNAUTHORIZED));

        let many = combine(vec![Failure::new("tag it", "no"); MAX_LISTED + 3]).unwrap_err().to_string();
        assert!(many.ends_with("; and 3 more") && many.matches("tag it").count() == MAX_LISTED);
    }
}

//! Failures, and the Gardener codes that they carry.

use std::fmt::Display;

use keelson_core::{Error, Failure, Result, past_plan};

use crate::gardener::code;
use crate::metal;

/// So that a project with thousands of IPs cannot bloat `lastError`.
const MAX_NAMED: usize = 20;

/// metal-api has no error codes. The first row counts whose status matches and whose phrases are all there.
const CODES: &[(u16, &[&str], &str)] = &[
    // Any other 403 may pass: clock skew, or an OIDC provider that metal-api cannot reach.
    (403, &["not member"], code::UNAUTHORIZED),
    (403, &["not allowed"], code::UNAUTHORIZED),
    (403, &["wrong hmac"], code::UNAUTHENTICATED),
    (403, &["error parsing token"], code::UNAUTHENTICATED),
    (403, &["token is expired"], code::UNAUTHENTICATED),
    (403, &["failed to verify id token signature"], code::UNAUTHENTICATED),
    (403, &["signature is invalid"], code::UNAUTHENTICATED),
    (422, &["quota", "reached"], code::QUOTA_EXCEEDED),
    (422, &["no machine available"], code::RESOURCES_DEPLETED),
    (422, &["no prefix found"], code::RESOURCES_DEPLETED),
    (422, &["no ips left"], code::RESOURCES_DEPLETED),
    (500, &["no ips left"], code::RESOURCES_DEPLETED),
    (422, &["unable to gather networks"], code::RETRYABLE_CONFIGURATION),
    (422, &["has ips"], code::DEPENDENCIES),
    (422, &["is locked"], code::DEPENDENCIES),
    (422, &["ssh key"], code::RETRYABLE_CONFIGURATION),
    (422, &["size", "image"], code::RETRYABLE_CONFIGURATION),
    (400, &["no partition with id"], code::CONFIGURATION),
    (404, &["no partition with id"], code::CONFIGURATION),
    (400, &["image"], code::RETRYABLE_CONFIGURATION),
    (400, &["size"], code::RETRYABLE_CONFIGURATION),
    (404, &["image"], code::RETRYABLE_CONFIGURATION),
    (404, &["size"], code::RETRYABLE_CONFIGURATION),
    (404, &["network"], code::RETRYABLE_CONFIGURATION),
    (404, &["project"], code::RETRYABLE_CONFIGURATION),
];

fn code_of(error: &metal::Error) -> Option<&'static str> {
    let metal::Error::Api { status, text } = error else { return None };
    let text = text.to_lowercase();
    let applies =
        |of: &u16, phrases: &[&str]| of == status && phrases.iter().all(|phrase| text.contains(phrase));
    CODES.iter().find(|(of, phrases, _)| applies(of, phrases)).map(|(.., code)| *code)
}

/// Like [`keelson_core::Step`], with the code that the error calls for.
pub trait MetalStep<T> {
    /// `step` completes "failed to …".
    fn step(self, step: impl Into<String>) -> Result<T, Failure>;
}

impl<T> MetalStep<T> for Result<T, metal::Error> {
    fn step(self, step: impl Into<String>) -> Result<T, Failure> {
        self.map_err(|error| of_call(step, &error))
    }
}

pub fn of_call(step: impl Into<String>, error: &metal::Error) -> Failure {
    code_of(error).into_iter().fold(Failure::new(step, error), Failure::with_reason)
}

pub fn coded(code: &'static str, step: impl Into<String>, cause: impl Display) -> Failure {
    Failure::new(step, cause).with_reason(code)
}

/// A fault of `spec.providerConfig` that only an edit cures.
pub fn misconfigured(fault: impl Display) -> Failure {
    coded(code::CONFIGURATION, "read the configuration", format!("spec.providerConfig {fault}"))
}

/// Sets a failure aside, so that the steps that do not depend on this one still run. Says whether there was none.
pub fn set_aside(result: Result<()>, failures: &mut Vec<Failure>) -> Result<bool> {
    match past_plan(result) {
        Err(Error::Failed(failure)) => {
            failures.push(failure);
            Ok(false)
        }
        other => other.map(|()| true),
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
    fn a_final_code_needs_the_apis_own_word() {
        let cases = [
            (403, "Wrong HMAC found", Some(code::UNAUTHENTICATED)),
            (403, "the timestamp in your header is too old: 2m", None),
            (403, "oidc: token is expired (Token Expiry: 2026-01-01)", Some(code::UNAUTHENTICATED)),
            (403, "failed to verify signature: fetching keys oidc: get keys failed: 503", None),
            (403, "issuer/clientid not found", None),
            (403, "you are not member in one of [edit]", Some(code::UNAUTHORIZED)),
            (403, "tenant t not allowed", Some(code::UNAUTHORIZED)),
            (422, "project quota for machines reached max:1", Some(code::QUOTA_EXCEEDED)),
            (422, "no machine available", Some(code::RESOURCES_DEPLETED)),
            (422, "too many parallel machine allocations taking place, try again later", None),
            (422, "prefix 10.0.0.0/22 has ips, deletion not possible", Some(code::DEPENDENCIES)),
            (404, r#"NotFound no partition with id "size" found"#, Some(code::CONFIGURATION)),
            (404, r#"NotFound no size with id "s" found"#, Some(code::RETRYABLE_CONFIGURATION)),
            (409, "the quota was reached concurrently", None),
            (500, "no machine available", None),
        ];
        for (status, text, expected) in cases {
            assert_eq!(code_of(&metal::Error::Api { status, text: text.into() }), expected, "{text}");
        }
        assert_eq!(code_of(&metal::Error::Foreign(403)), None);
    }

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

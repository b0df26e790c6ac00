//! Interprets the error replies of metal-api.

use keelson_cloud::Service;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::gardener::code;

pub type Error = keelson_cloud::Error<MetalApi>;
type Refusal = keelson_cloud::Refusal<MetalApi>;

/// The error texts that prove that an allocation left nothing behind.
///
/// The status alone does not prove that. The server answers 422 to any error that has no other status,
/// including a database error after the allocation was stored. These texts come before that point, or after a
/// rollback.
const DEFINITE_REFUSALS: [&str; 12] = [
    "must be specified",
    "invalid public SSH key",
    "image constraint",
    "project quota",
    "matching filesystemLayout",
    "no machine available",
    "too many parallel",
    "unable to check for fsl match",
    "unable to gather networks",
    "unable to make networks",
    "could not acquire a vrf",
    "cannot allocate free child prefix",
];

/// Maps an error reply to a Gardener code, because metal-api has no codes of its own. The first row is used
/// whose status matches and whose phrases all occur in the text.
const CODES: &[(u16, &[&str], &str)] = &[
    // Any other 403 may be temporary, for example from clock skew or an unreachable OIDC provider.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetalApi;

impl Service for MetalApi {
    const NAME: &str = "metal-api";

    fn read_refusal(status: u16, _: &HeaderMap, body: &[u8]) -> Refusal {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = match &body {
            // The tenant filter answers with a bare string.
            Value::String(text) if status == 403 => Some(text.as_str()),
            _ => body["message"].as_str().filter(|_| body["statuscode"].is_number()),
        };
        text.map_or_else(|| Refusal::from_intermediary(status, ""), |text| Refusal::from_api(status, text))
    }

    fn changed_nothing(refusal: &Refusal) -> bool {
        refusal.is_from_api
            && match refusal.status {
                422 | 500 => DEFINITE_REFUSALS.iter().any(|phrase| refusal.text.contains(phrase)),
                status => matches!(status, 400..=407 | 410..=498),
            }
    }

    fn advice(refusal: &Refusal) -> Option<&'static str> {
        (!refusal.is_from_api).then_some("check the endpoint and any proxy in front of it")
    }

    fn reason(refusal: &Refusal) -> Option<&'static str> {
        let applies = |status: u16, phrases: &[&str]| {
            refusal.is_from_api
                && refusal.status == status
                && phrases.iter().all(|phrase| refusal.mentions(&[phrase]))
        };
        CODES.iter().find(|(status, phrases, _)| applies(*status, phrases)).map(|(.., code)| *code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reply_in_the_apis_own_format_counts_as_its_answer() {
        let read = |status, body: &str| {
            Error::Refused(MetalApi::read_refusal(status, &HeaderMap::new(), body.as_bytes()))
        };
        assert!(read(404, r#"{"statuscode": 404, "message": "no machine"}"#).is_api(404));
        assert!(read(403, r#""tenant t not allowed""#).changed_nothing());
        for body in ["<html>", r#"{"message": "no route"}"#, r#""gone""#, "[]", ""] {
            assert_eq!(read(404, body), Error::Refused(Refusal::from_intermediary(404, "")), "{body}");
            assert!(!read(404, body).changed_nothing(), "{body}");
        }
        for status in [408, 409, 422, 500, 504] {
            assert!(!read(status, r#"{"statuscode": 0, "message": "x"}"#).changed_nothing(), "{status}");
        }
    }

    #[test]
    fn a_gardener_code_needs_a_known_status_and_text_from_the_api_itself() {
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
            assert_eq!(MetalApi::reason(&Refusal::from_api(status, text)), expected, "{text}");
        }
        assert_eq!(MetalApi::reason(&Refusal::from_intermediary(403, "not allowed")), None);
    }
}

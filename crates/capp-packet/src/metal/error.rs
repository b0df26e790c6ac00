//! Interprets the error replies of the Equinix Metal API. The API has no error codes, only texts.

use std::time::{Duration, SystemTime};

use keelson_cloud::{Service, decode, header};
use reqwest::header::HeaderMap;
use serde::Deserialize;

pub type Error = keelson_cloud::Error<EquinixMetal>;
type Refusal = keelson_cloud::Refusal<EquinixMetal>;

/// Phrases that mean that no server is free at the moment. They come with a 422 or with a 503.
pub const OUT_OF_CAPACITY: &[&str] =
    &["no available hardware reservations", "not provisionable", "no provisionable"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EquinixMetal;

impl Service for EquinixMetal {
    const NAME: &str = "Equinix Metal";

    /// A reply counts as the API's own if it is JSON, has an error text and has a request ID.
    fn read_refusal(status: u16, headers: &HeaderMap, body: &[u8]) -> Refusal {
        if status == 429 {
            let mut throttled = Refusal::from_api(status, "too many requests");
            throttled.retry_after = until_rate_limit_reset(headers, SystemTime::now());
            return throttled;
        }
        let media_type = header(headers, "content-type").and_then(|value| value.split(';').next());
        let media_type = media_type.unwrap_or("unknown");
        match error_text(body).filter(|_| media_type.eq_ignore_ascii_case("application/json")) {
            Some(text) if header(headers, "x-request-id").is_some() => Refusal::from_api(status, text),
            Some(text) => Refusal::from_intermediary(status, text),
            // An error page is not quoted, because it is long and differs on every attempt.
            None => Refusal::from_intermediary(status, format!("a reply of type {media_type}")),
        }
    }

    fn changed_nothing(refusal: &Refusal) -> bool {
        // 408 and 499 mean that somebody stopped waiting, so the API may have carried on.
        let is_client_error = matches!(refusal.status, 400..=407 | 409..=498);
        (refusal.is_from_api && is_client_error) || refusal.status == 401 || refusal.mentions(OUT_OF_CAPACITY)
    }

    fn advice(refusal: &Refusal) -> Option<&'static str> {
        (refusal.status == 401).then_some("check the API key in PACKET_API_KEY")
    }
}

fn error_text(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Body {
        error: Option<String>,
        errors: Option<Vec<String>>,
    }

    let Body { error, errors } = decode(body).ok()?;
    let text = errors.into_iter().flatten().chain(error).collect::<Vec<_>>().join("; ");
    Some(text).filter(|text| !text.trim().is_empty())
}

fn until_rate_limit_reset(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let reset = Duration::from_secs(header(headers, "x-ratelimit-reset")?.parse().ok()?);
    reset.checked_sub(now.duration_since(SystemTime::UNIX_EPOCH).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_a_definite_refusal_proves_that_nothing_changed() {
        let api = |status, text: &str| Error::Refused(Refusal::from_api(status, text));
        let proxy = |status| Error::Refused(Refusal::from_intermediary(status, "a text/html page"));
        let throttled = Error::Refused(EquinixMetal::read_refusal(429, &headers(&[]), b"<html>"));
        let none_free = "There are no available hardware reservations for selected plan and facility";
        let definite = [api(422, "x"), api(403, "x"), api(503, none_free), proxy(401), throttled];
        assert!(definite.iter().all(Error::changed_nothing) && Error::NotSent("x".into()).changed_nothing());
        let unknown = [api(500, "x"), api(503, "x"), api(408, "x"), proxy(404), proxy(502)];
        assert!(!unknown.iter().any(Error::changed_nothing));
        assert!(
            ![Error::NoReply("x".into()), Error::BadReply("x".into())].iter().any(Error::changed_nothing)
        );
    }

    #[test]
    fn a_404_is_from_the_api_only_if_it_is_json_with_an_error_text_and_a_request_id() {
        let (json, id) = (("content-type", "application/json; charset=utf-8"), ("x-request-id", "1"));
        let is_from_api = |pairs: &[_], body: &str| {
            EquinixMetal::read_refusal(404, &headers(pairs), body.as_bytes()).is_from_api
        };
        assert!(is_from_api(&[json, id], r#"{"errors": ["Not found"]}"#));
        assert!(is_from_api(&[json, id], r#"{"error": "Not found"}"#));
        assert!(!is_from_api(&[json], r#"{"error": "Not found"}"#));
        assert!(!is_from_api(&[("content-type", "text/html"), id], r#"{"error": "Not found"}"#));
        assert!(!is_from_api(&[json, id], r#"{"errors": []}"#));
    }

    #[test]
    fn all_error_texts_of_a_reply_are_shown() {
        assert_eq!(error_text(br#"{"errors": ["bad line", "no key"]}"#).unwrap(), "bad line; no key");
    }

    #[test]
    fn a_rate_limit_reset_in_the_future_delays_the_retry() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let delay = |reset| until_rate_limit_reset(&headers(&[("x-ratelimit-reset", reset)]), now);
        assert_eq!(delay("1042"), Some(Duration::from_secs(42)));
        assert_eq!(delay("999"), None);
    }
}

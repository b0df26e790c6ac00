//! Authenticates requests with a bearer token or with an HMAC signature.

use aws_lc_rs::hmac;
use k8s_openapi::jiff::Timestamp;
use reqwest::RequestBuilder;
use reqwest::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretSlice, SecretString};

const SALT_LETTERS: usize = 24;

pub enum Credentials {
    Token(SecretString),
    Hmac(SecretSlice<u8>),
}

impl Credentials {
    /// The secret to hide in error messages.
    pub(super) fn secret(&self) -> &str {
        match self {
            Self::Token(token) => token.expose_secret(),
            Self::Hmac(key) => str::from_utf8(key.expose_secret()).unwrap_or_default(),
        }
    }

    pub(super) fn sign(&self, request: RequestBuilder, method: &str) -> RequestBuilder {
        match self {
            Self::Token(token) => request.bearer_auth(token.expose_secret()),
            Self::Hmac(key) => {
                let date = format!("{:.0}", Timestamp::now());
                let salt: String = std::iter::repeat_with(fastrand::alphabetic).take(SALT_LETTERS).collect();
                let proof = format!("Metal-Admin {}", mac(key.expose_secret(), &date, method, &salt));
                request.header("x-date", date).header("x-data-salt", salt).header(AUTHORIZATION, proof)
            }
        }
    }
}

/// Computes the signature. Despite the API's description, it covers neither the path nor the body.
fn mac(key: &[u8], date: &str, method: &str, salt: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), [date, method, salt].concat().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mac_matches_known_values() {
        assert_eq!(
            mac(b"keelson-test-key", "2026-12-25T06:00:00Z", "POST", "abcdefghijklmnopqrstuvwx"),
            "c6eb99c63bd5b7976949401c6afbd5412b7e43ca7206ed8d18c7c3d7db0c657f"
        );
        assert_eq!(
            mac(&[1, 2, 3], "2019-01-16T14:44:45Z", "GET", "\x01\x02\x03\x04\x05\x06"),
            "f8d293a06bdde899a5bd1dd61b13842564650c717c742db02c4e1a888fc22501"
        );
    }
}

//! Tokens and HMAC signatures. Every failure is a 403.

use aws_lc_rs::hmac;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::api::Reply;
use super::model::Settings;
use super::request::Request;

/// The bearer token that the simulator accepts.
pub const TOKEN: &str = "eyJhbGciOiJub25lIn0.keelson-test-token";
/// The key of `Metal-Admin`. Those of `Metal-Edit` and `Metal-View` add `-edit` and `-view` to it.
pub const HMAC_KEY: &str = "keelson-test-key";

const NO_MEMBER: &str = "you are not member in one of [k8s_kaas-edit k8s_kaas-admin]";

/// What a client with the right credentials may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Everything.
    Granted,
    /// Everything, but only with a signature: the token has been revoked.
    HmacOnly,
    /// Only reads, because the client is not in the group for editing.
    ReadOnly,
    /// Nothing, because the client's tenant is not allowed.
    TenantRefused,
    /// Nothing with a token, because the server cannot fetch the keys of its OIDC provider.
    ProviderDown,
}

/// The signature of a request. It covers neither the path nor the body.
pub fn mac(key: &[u8], date: &str, method: &str, salt: &[u8]) -> String {
    let message = [date.as_bytes(), method.as_bytes(), salt].concat();
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &message))
}

pub(super) fn admit(settings: &Settings, request: &Request) -> Result<(), Reply> {
    let (scheme, proof) = request.header("authorization").split_once(' ').unwrap_or_default();
    let verify = |suffix, lifetime| verify_signature(settings, request, proof, suffix, lifetime);
    match scheme {
        "Bearer" if !proof.contains('.') => {
            return Err(Reply::error(403, "error parsing token: compact JWS format must have three parts"));
        }
        "Bearer" if settings.access == Access::ProviderDown => {
            return Err(unverified("fetching keys oidc: get keys failed: 503 Service Unavailable"));
        }
        "Bearer" if proof == TOKEN && settings.access != Access::HmacOnly => {}
        "Bearer" => return Err(unverified("failed to verify id token signature")),
        "Metal-Admin" => verify("", 90)?,
        "Metal-Edit" => verify("-edit", 30)?,
        "Metal-View" => verify("-view", 30)?,
        // The server treats the caller as a guest, who has no tenant.
        _ => return Err(Reply { status: 403, body: "tenant  not allowed".into() }),
    }
    if settings.access == Access::TenantRefused {
        return Err(Reply { status: 403, body: "tenant acme not allowed".into() });
    }
    let may_edit = settings.access != Access::ReadOnly && scheme != "Metal-View";
    if request.operation.is_write() && !may_edit { Err(Reply::error(403, NO_MEMBER)) } else { Ok(()) }
}

fn verify_signature(
    settings: &Settings,
    request: &Request,
    proof: &str,
    key_suffix: &str,
    lifetime: i64,
) -> Result<(), Reply> {
    let date = request.header("x-date");
    let signed: Timestamp = date.parse().map_err(|_| Reply::error(403, "unknown timestamp in header"))?;
    if Timestamp::now().duration_since(signed) + settings.clock_lead > SignedDuration::from_secs(lifetime) {
        return Err(Reply::error(403, format!("the timestamp in your header is too old: {date:?}")));
    }
    let (key, salt) = (format!("{HMAC_KEY}{key_suffix}"), request.header("x-data-salt"));
    let is_right = proof == mac(key.as_bytes(), date, request.method.as_str(), salt.as_bytes());
    is_right.then_some(()).ok_or_else(|| Reply::error(403, "Wrong HMAC found"))
}

fn unverified(cause: &str) -> Reply {
    Reply::error(403, format!("failed to verify signature: {cause}"))
}

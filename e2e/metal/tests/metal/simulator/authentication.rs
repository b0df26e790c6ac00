//! Tokens and signatures.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_metal::metal_stack::catalog::SIZE;
use keelson_e2e_metal::metal_stack::{Access, HMAC_KEY, Settings, mac};
use reqwest::Method;
use serde_json::json;

use super::{Api, send};

const SALT: &str = "abcdefghijklmnopqrstuvwx";

#[test]
fn signatures_match_known_values() {
    assert_eq!(
        mac(b"keelson-test-key", "2026-12-25T06:00:00Z", "POST", SALT.as_bytes()),
        "c6eb99c63bd5b7976949401c6afbd5412b7e43ca7206ed8d18c7c3d7db0c657f"
    );
    // This value comes from the tests of metal-stack's own library.
    assert_eq!(
        mac(&[1, 2, 3], "2019-01-16T14:44:45Z", "GET", &[1, 2, 3, 4, 5, 6]),
        "f8d293a06bdde899a5bd1dd61b13842564650c717c742db02c4e1a888fc22501"
    );
}

#[tokio::test]
async fn a_signature_needs_the_right_key_and_method_and_must_not_be_old() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let get = async |scheme: &str, key: &str, method: &str, age: i64| {
        let date = format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(age));
        let proof = format!("{scheme} {}", mac(key.as_bytes(), &date, method, SALT.as_bytes()));
        let request = api.anonymous(Method::GET, &format!("size/{SIZE}")).header("authorization", proof);
        send(request.header("x-date", date).header("x-data-salt", SALT)).await
    };
    let edit_key = format!("{HMAC_KEY}-edit");

    assert_eq!(get("Metal-Admin", HMAC_KEY, "GET", 31).await?.status, 200);
    assert_eq!(get("Metal-Edit", &edit_key, "GET", -3600).await?.status, 200);
    get("Metal-Admin", HMAC_KEY, "GET", 91).await?.assert_refused(403, "too old");
    get("Metal-Edit", &edit_key, "GET", 31).await?.assert_refused(403, "too old");
    get("Metal-Admin", &edit_key, "GET", 0).await?.assert_refused(403, "Wrong HMAC found");
    get("Metal-Admin", HMAC_KEY, "POST", 0).await?.assert_refused(403, "Wrong HMAC found");
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn every_refusal_is_a_403_and_changes_nothing() -> Result<()> {
    let api = Api::start(Settings { access: Access::ReadOnly, ..Settings::default() }).await?;
    let get = || api.anonymous(Method::GET, &format!("size/{SIZE}"));

    assert_eq!(*send(get()).await?.body, "tenant  not allowed");
    send(get().bearer_auth("another")).await?.assert_refused(403, "token");
    api.allocate(json!({})).await?.assert_refused(403, "not member");
    assert_eq!(*api.firewalls().await?, json!([]));
    api.metal.set(|settings| settings.access = Access::ProviderDown);
    api.allocate(json!({})).await?.assert_refused(403, "fetching keys");
    api.metal.set(|settings| settings.access = Access::TenantRefused);
    assert_eq!(*api.firewalls().await?, "tenant acme not allowed");
    api.assert_conforms();
    Ok(())
}

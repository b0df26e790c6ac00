//! How the controller authenticates to metal-api.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::jiff::SignedDuration;
use keelson_e2e_metal::metal_stack::{Access, HMAC_KEY, TOKEN};
use keelson_e2e_metal::scenario;
use serde_json::json;

use crate::{NO_CODE, UNAUTHENTICATED, UNAUTHORIZED, in_both_modes};

#[tokio::test]
async fn with_both_keys_each_request_is_signed_anew_however_the_key_was_saved() -> Result<()> {
    scenario(async |gardener| {
        let both = json!({"metalAPIHMac": format!("{HMAC_KEY}\r\n"), "metalAPIKey": "expired"});

        gardener.shoot().credentials(both).ready().await?.destroy().await?;

        let requests = gardener.metal.requests();
        assert!(requests.iter().all(|request| request.header("authorization").starts_with("Metal-Admin ")));
        let salts: BTreeSet<_> = requests.iter().map(|request| request.header("x-data-salt")).collect();
        assert_eq!(salts.len(), requests.len());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn missing_or_wrong_credentials_get_a_final_code_and_corrected_ones_are_picked_up() -> Result<()> {
    in_both_modes(async |gardener| {
        gardener.shoot().asking_for("wait-for-state").create().await?;
        gardener.keep_secret("a wrong key", "not-the-right-key");

        for (credentials, cause) in [
            (json!({"metalAPIURL": "https://metal.invalid"}), "neither"),
            (json!({"metalAPIKey": "not-the-right-key"}), "error parsing token"),
            (json!({"metalAPIKey": "a.not-the-right-key.c"}), "id token signature"),
            (json!({"metalAPIHMac": "not-the-right-key"}), "Wrong HMAC"),
            (json!({"metalAPIKey": "not-the-right-key\nX-Other: header"}), "no token has"),
        ] {
            gardener
                .shoot()
                .credentials(credentials)
                .replace()
                .await?
                .until_error(cause, UNAUTHENTICATED)
                .await?;
        }

        assert_eq!(gardener.metal.writes(), []);
        let right = json!({"metalAPIKey": format!("{TOKEN}\n")});
        gardener.shoot().credentials(right).replace().await?.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn missing_permissions_get_a_final_code_and_clock_skew_does_not() -> Result<()> {
    scenario(async |gardener| {
        gardener.metal.set(|metal| metal.clock_lead = SignedDuration::from_mins(5));
        let shoot = gardener.shoot().credentials(json!({"metalAPIHMac": HMAC_KEY})).create().await?;
        shoot.until_error("too old", NO_CODE).await?;

        for (access, cause) in [(Access::TenantRefused, "not allowed"), (Access::ReadOnly, "not member")] {
            gardener.metal.set(|metal| (metal.clock_lead, metal.access) = (SignedDuration::ZERO, access));
            shoot.until_error(cause, UNAUTHORIZED).await?;
        }

        assert_eq!(gardener.networks(), []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_outage_of_the_oidc_provider_is_retried() -> Result<()> {
    scenario(async |gardener| {
        gardener.metal.set(|metal| metal.access = Access::ProviderDown);
        let shoot = gardener.shoot().create().await?;

        shoot.until_error("fetching keys", NO_CODE).await?;

        gardener.metal.set(|metal| metal.access = Access::Granted);
        shoot.until_ready().await.map(drop)
    })
    .await
}

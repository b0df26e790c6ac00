//! The firewall controller's certificate, its kubeconfig, and the Ignition document that carries them.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::{LARGER_SIZE, SIZE};
use keelson_e2e_metal::{
    Authority, ClientAccess, DOMAIN, Gardener, Layout, ShootApiServer, kubeconfig_in, scenario,
};
use keelson_harness::Kind;
use serde_json::{Value, json};
use x509_parser::pem::parse_x509_pem;

use crate::NO_CODE;

fn installed(gardener: &Gardener) -> Result<String> {
    kubeconfig_in(&gardener.firewall()?.user_data)
}

#[tokio::test]
async fn a_real_api_server_that_trusts_the_client_ca_knows_the_firewall_controller() -> Result<()> {
    scenario(async |gardener| {
        let (server_ca, client_ca) = (Authority::named("ca")?, Authority::named("ca-client")?);
        let (shoot, server) =
            tokio::try_join!(gardener.shoot().ready(), ShootApiServer::start(&server_ca, &client_ca))?;

        let kubeconfig = installed(gardener)?;

        let user = &server.who_is(&kubeconfig).await?.success()?.json()?["status"]["userInfo"];
        assert_eq!(user["username"], "system:firewall-controller");
        assert_eq!(user["groups"], json!(["firewall-controller", "system:authenticated"]));
        assert_eq!(shoot.certificate.get().await?.secret_value("kubeconfig")?, kubeconfig);

        // The Go controller signed with the server's CA, which this server does not accept from a client.
        let as_go_did = server_ca.client_secret(&server_ca, DOMAIN, 2099)?;
        let refused =
            server.who_is(as_go_did["stringData"]["kubeconfig"].as_str().unwrap_or_default()).await?;
        assert!(refused.code != 0 && refused.stderr.contains("nauthorized"), "{refused:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn on_an_old_seed_the_one_ca_signs_and_the_documents_have_the_go_controllers_form() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().authorities(Some(Layout::Legacy)).ready().await?;

        let (ca, kubeconfig) = (Authority::named("ca")?, installed(gardener)?);
        let (access, secret) = (ClientAccess::of(&kubeconfig)?, shoot.certificate.get().await?);
        assert!(ca.has_signed(&access.certificate)?);
        assert_eq!((&access.server, &access.trust), (&format!("https://api.{DOMAIN}"), &ca.certificate));
        for (key, value) in [
            ("ca.crt", &access.trust),
            ("firewall-controller.crt", &access.certificate),
            ("firewall-controller.key", &access.key),
        ] {
            assert_eq!(&secret.secret_value(key)?, value);
        }
        let config: Value = serde_saphyr::from_str(&kubeconfig)?;
        for name in ["/current-context", "/clusters/0/name", "/contexts/0/name", "/users/0/name"] {
            assert_eq!(config.pointer(name), Some(&json!(gardener.namespace)));
        }
        let (_, block) = parse_x509_pem(access.certificate.as_bytes())?;
        let certificate = block.parse_x509()?;
        assert_eq!(certificate.public_key().parsed()?.key_size(), 2048);
        assert!(
            !certificate.is_ca()
                && certificate.extended_key_usage()?.is_some_and(|usage| usage.value.client_auth)
        );
        assert!(certificate.validity().time_to_expiration().is_some_and(|left| left.whole_days() > 3600));
        let ignition: Value = serde_json::from_str(&gardener.firewall()?.user_data)?;
        assert_eq!(ignition["ignition"]["version"], "2.2.0");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_missing_ca_is_not_generated() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().authorities(None).create().await?;

        shoot.until_error("has no CA", NO_CODE).await?;
        gardener
            .api
            .create(Authority::named("ca-client")?.managed_secret("ca-client-1", "ca-client", 1))
            .await?;
        shoot.until_error("has no CA bundle", NO_CODE).await?;

        assert_eq!((gardener.firewalls(), gardener.api.list(Kind::SECRET).await?.len()), (vec![], 2));
        gardener.api.create(Authority::bundle_secret("ca-bundle-1", &[&Authority::named("ca")?], 1)).await?;
        shoot.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_stored_kubeconfig_is_reused_only_while_it_would_work() -> Result<()> {
    scenario(async |gardener| {
        let (server, client) = (Authority::named("ca")?, Authority::named("ca-client")?);
        let shoot = gardener.shoot().ready().await?;
        let mut incomplete = client.client_secret(&server, DOMAIN, 2099)?;
        incomplete["stringData"]["kubeconfig"] = json!("");
        let cases = [
            (client.client_secret(&server, DOMAIN, 2099)?, true),
            (client.client_secret(&server, DOMAIN, 2001)?, false),
            (client.client_secret(&server, "old.shoots.invalid", 2099)?, false),
            (server.client_secret(&server, DOMAIN, 2099)?, false),
            (incomplete, false),
        ];

        for (index, (secret, is_reused)) in cases.into_iter().enumerate() {
            shoot.certificate.delete().await?;
            gardener.api.create(secret.clone()).await?;
            shoot.reconfigure(json!({"size": ([LARGER_SIZE, SIZE][index % 2])})).await?;
            shoot.until_ready().await?;

            let kubeconfig = installed(gardener)?;
            assert_eq!(secret["stringData"]["kubeconfig"] == kubeconfig, is_reused, "case {index}");
            assert_eq!(shoot.certificate.get().await?.secret_value("kubeconfig")?, kubeconfig);
            assert!(client.has_signed(&ClientAccess::of(&kubeconfig)?.certificate)?);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn during_a_rotation_the_newest_client_ca_signs_and_both_server_cas_are_trusted() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        let (old, new) = (Authority::named("ca")?, Authority::named("rotated")?);
        // The new Secrets' names sort before the old names. Their times are later as numbers, but not as
        // text.
        gardener
            .api
            .create(new.managed_secret("ca-client-00000000-aaaaa", "ca-client", 10_000_000_000))
            .await?;
        gardener
            .api
            .create(Authority::bundle_secret("ca-bundle-00000000", &[&new, &old], 10_000_000_000))
            .await?;

        shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;

        shoot.until_ready().await?;
        let access = ClientAccess::of(&installed(gardener)?)?;
        assert!(new.has_signed(&access.certificate)?);
        assert_eq!(access.trust, new.certificate + &old.certificate);
        Ok(())
    })
    .await
}

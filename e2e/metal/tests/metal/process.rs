//! The binary as a Gardener extension: its flags, its leases, and a seed without firewall-controller-manager.

use anyhow::Result;
use keelson_e2e_metal::{FIREWALL_DEPLOYMENT, Scenario};
use keelson_harness::{Kind, eventually};
use serde_json::json;

#[tokio::test]
async fn the_mode_is_required_and_no_crd_is_printed() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            gardener.controller.unset_flag("--firewall-mode");

            let (run, crds) =
                (gardener.controller.run(&[]).await?, gardener.controller.run(&["crds"]).await?);

            assert!(run.code != 0 && run.stderr.contains("--firewall-mode is required"), "{run:?}");
            assert_eq!(crds.success()?.stdout, "");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_leader_renews_the_heartbeat_but_never_another_extensions() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            let own = &gardener.installation.namespace;
            let lease = gardener
                .installation
                .plane
                .api()?
                .within(own)
                .object(Kind::LEASE, "gardener-extension-heartbeat");
            (gardener.controller.set_flag("--leader-elect", "true"))
                .set_flag("--heartbeat-namespace", own)
                .set_flag("--heartbeat-renew-interval-seconds", "1");

            gardener.controller.start().await?;

            let first = lease.until("exists", |_| true).await?["spec"].clone();
            assert_eq!(
                (&first["holderIdentity"], &first["leaseDurationSeconds"]),
                (&json!("metal-firewall"), &json!(30))
            );
            lease.until("is renewed", |lease| lease["spec"]["renewTime"] != first["renewTime"]).await?;

            let taken = lease.patch(json!({"spec": {"holderIdentity": "provider-metal"}})).await?;
            let complains =
                async || Ok(gardener.controller.logs()?.contains("would hide an outage of that extension"));
            eventually("the controller complains", complains, |has| *has).await?;
            assert_eq!(lease.get().await?, taken);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn neither_mode_needs_the_managers_crd() -> Result<()> {
    Scenario::default()
        .private(|manifests| {
            manifests.retain(|manifest| manifest["spec"]["names"]["kind"] != FIREWALL_DEPLOYMENT.kind);
        })
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;

            gardener.controller.set_flag("--firewall-mode", "external").restart().await?;

            shoot.reconcile().await.map(drop)
        })
        .await
}

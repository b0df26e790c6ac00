//! The fixture's objects are valid, and its closing checks can fail.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{PASSWORD, Settings};
use keelson_e2e_vsphere::{IP_ADDRESS, IP_ADDRESS_CLAIM, Scenario};
use serde_json::json;

#[tokio::test]
async fn the_api_server_takes_every_draft() -> Result<()> {
    let stopped = Scenario::default().stopped();
    stopped
        .run(async |vsphere| {
            let identity = vsphere.identity("shared", json!({})).await?;
            let cluster = vsphere.cluster_with_identity("alpha", &identity);
            let cluster =
                cluster.spec(json!({"failureDomainSelector": vsphere.zone_selector()})).create().await?;
            let other = vsphere.add_vcenter(Settings::default()).await?;
            let elsewhere = vsphere.cluster_on(&other, "beta").create().await?;
            let domain = vsphere.failure_domain("east", json!({})).await?;
            let zone = vsphere.zone("east", json!({})).await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let plane = vsphere.control_plane(&cluster, "plane", &template).await?;
            let deployment = vsphere.machine_deployment(&cluster, "workers", &template).await?;
            vsphere.in_control_plane(vsphere.machine(&cluster, "one"), &plane).await?.create().await?;
            vsphere.in_deployment(vsphere.machine(&cluster, "two"), &deployment).create().await?;

            assert_eq!(zone.get().await?.text("/spec/failureDomain"), domain.name());
            assert_eq!(elsewhere.infra.get().await?.text("/spec/server"), other.server());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_serving_pool_binds_its_claims() -> Result<()> {
    let stopped = Scenario::default().stopped();
    stopped
        .run(async |vsphere| {
            let pool = vsphere.ip_pool("nodes").serving();
            let claim = json!({
                "apiVersion": IP_ADDRESS_CLAIM.api_version,
                "kind": IP_ADDRESS_CLAIM.kind,
                "metadata": {"name": "worker-0-0"},
                "spec": {"poolRef": pool.reference()},
            });

            let claim = vsphere.api.create(claim).await?;

            let bound =
                claim.until("is bound", |claim| !claim.text("/status/addressRef/name").is_empty()).await?;
            let address = vsphere.api.object(IP_ADDRESS, bound.text("/status/addressRef/name")).get().await?;
            assert_eq!(address.text("/spec/address"), "192.0.2.10");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_password_in_a_cluster_scoped_object_fails_the_scenario() {
    let leak = json!({"placementConstraint": {"folder": PASSWORD}});
    let outcome =
        Scenario::default().stopped().run(async |vsphere| vsphere.zone("east", leak).await.map(drop));
    let failure = outcome.await.err().map(|error| format!("{error:#}"));
    assert!(failure.as_ref().is_some_and(|failure| failure.contains("of vCenter leaked")), "{failure:?}");
}

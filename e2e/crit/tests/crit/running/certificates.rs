//! Hosts are replaced before their certificates expire.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_crit::{Crit, Plane, Transition, scenario};
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::{NON_LOOPBACK_ETCD, draft, run, until_replaced};

/// Makes the Machine 310 days old.
async fn age(crit: &Crit, machine: &str) -> Result<()> {
    let created = Timestamp::now() - SignedDuration::from_hours(310 * 24);
    let annotations = json!({"keelson/created-at": format!("{created:.0}")});
    crit.machine(machine).patch(json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

async fn assert_only_warned(crit: &Crit, plane: &Plane, order: &str) -> Result<()> {
    plane.until_reason("HostCertificatesValid", "ExpiringSoon").await?;
    until_passes(crit, &[plane], 2).await?;
    assert!(plane.get().await?.is("Converged"));
    assert_eq!(crit.history().await?.order(), order);
    Ok(())
}

#[tokio::test]
async fn a_machine_whose_certificates_expire_soon_is_replaced_once_rollouts_are_allowed() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?.config(NON_LOOPBACK_ETCD)).await?;
        age(crit, old[1].name()).await?;
        assert_only_warned(crit, &plane, "+++").await?;

        plane.annotate("allow-rollout").await?;

        until_replaced(crit, &plane, old[1].name()).await?;
        let history = crit.history().await?;
        assert_eq!((&*history.order(), history.names(Transition::Gone)), ("++++-x", vec![old[1].name()]));
        assert!(plane.get().await?.is("HostCertificatesValid"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn expiring_certificates_never_recreate_a_single_member_but_roll_one_with_external_etcd() -> Result<()>
{
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?.replicas(1)).await?;
        plane.annotate("allow-recreate").await?;
        age(crit, old[0].name()).await?;
        assert_only_warned(crit, &plane, "+").await?;

        plane.patch(json!({"spec": {"etcdTopology": "External"}})).await?;

        until_replaced(crit, &plane, old[0].name()).await?;
        assert_eq!(crit.history().await?.order(), "++-x");
        Ok(())
    })
    .await
}

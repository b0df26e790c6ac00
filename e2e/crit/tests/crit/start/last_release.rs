//! What the last release built and stored.

use anyhow::Result;
use keelson_e2e_crit::{Crit, Plane, Scenario};
use keelson_harness::inspection::plan;
use keelson_harness::witness::{stop, until_passes};

use super::restores::LostCluster;
use super::{cluster_with_credentials, creates_and_deletes, ensure_order, is_controlled_by};

async fn build(crit: &Crit) -> Result<Plane> {
    crit.controller.start_last_release().await?;
    let plane = crit.plane(&cluster_with_credentials(crit, "alpha").await?).create().await?;
    plane.until_converged().await?;
    Ok(plane)
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_plane_is_adopted_with_nothing_created_or_deleted() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = build(crit).await?;
            let worker = crit.worker(&plane.cluster, "worker").create().await?;
            worker.until_data().await?;
            stop(crit).await?;
            let (old, before) = (plane.get().await?, creates_and_deletes(crit)?);
            assert_eq!(plan(crit).await?, [""; 0]);

            crit.controller.start().await?;

            plane.until("has its record", |plane| plane.annotation("keelson/identity").is_some()).await?;
            until_passes(crit, &[&plane], 2).await?;
            plane.until_converged().await?;
            assert_eq!(plane.get().await?.annotation("keelson/ledger"), old.annotation("keelson/ledger"));
            assert_eq!((creates_and_deletes(crit)?, plane.cluster.workload.writes()?.len()), (before, 1));
            assert!(worker.config.get().await?.is("Ready"));
            ensure_order(crit, "+++").await
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn its_backup_is_restored_with_nothing_created_or_deleted() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = build(crit).await?;
            let (late, before) = (plane.machines().await?.remove(0), creates_and_deletes(crit)?);

            LostCluster::of(crit, &plane).await?.restore_slowly(late.name()).await?;

            let (machines, object) = (plane.until_converged().await?, plane.get().await?);
            assert!(machines.iter().all(|machine| is_controlled_by(machine, &object)), "{machines:?}");
            assert_eq!(creates_and_deletes(crit)?, before);
            Ok(())
        })
        .await
}

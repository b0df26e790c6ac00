//! Neither an empty list nor a refused read counts as absence.

use anyhow::Result;
use keelson_e2e_crit::Scenario;
use keelson_harness::ApiProxy;
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::witness::{stop, until_passes};
use serde_json::json;

use super::{adopted_plane, creates_and_deletes, until_false_with};

#[tokio::test]
async fn machines_that_no_list_shows_are_read_by_name_and_neither_duplicated_nor_left() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 1).await?;
            let (machine, before) =
                (crit.machine(plane.machines().await?[0].name()), creates_and_deletes(crit)?);
            let hide = async || {
                stop(crit).await?;
                machine.patch(json!({"metadata": {"labels": null}})).await
            };

            hide().await?;
            crit.controller.start().await?;

            until_passes(crit, &[&plane], 2).await?;
            assert_eq!((plane.until_converged().await?.len(), creates_and_deletes(crit)?), (1, before));

            hide().await?;
            crit.hosts.hold_deletions();
            plane.delete().await?;
            crit.controller.start().await?;

            until_false_with(&plane, "Converged", "waiting for its Machines").await?;
            assert!(machine.get().await?.is_deleting());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn while_reads_are_refused_nothing_is_made_and_a_deletion_keeps_its_finalizer() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let proxy = ApiProxy::interpose(crit).await?;
            let plane = adopted_plane(crit, 1).await?;
            let before = creates_and_deletes(crit)?;

            for (resource, complaint) in [("secrets", "read Secret"), ("machines", "read Machine")] {
                stop(crit).await?;
                let refusal = proxy.inject(calls("get", resource).instead(Outcome::Status(403)));
                crit.controller.start().await?;

                until_false_with(&plane, "Synced", complaint).await?;
                until_passes(crit, &[&plane], 2).await?;
                refusal.clear();
                plane.until_true("Synced").await?;
            }
            let refusal = proxy.inject(calls("list", "machines").instead(Outcome::Status(403)));
            plane.delete().await?;

            until_false_with(&plane, "Synced", "list").await?;
            until_passes(crit, &[&plane], 2).await?;
            assert_eq!(creates_and_deletes(crit)?, before);
            refusal.clear();
            plane.until_gone().await?;
            assert_eq!(plane.machines().await?, []);
            Ok(())
        })
        .await
}

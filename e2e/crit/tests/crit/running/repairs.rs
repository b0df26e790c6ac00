//! Machines that fail or vanish are replaced, as far as etcd allows.

use anyhow::Result;
use keelson_e2e_crit::{NEXT_VERSION, Scenario, Transition, scenario, spread};
use serde_json::json;

use super::{EVEN_SPREAD, FOR_EVER, SETTLE_TIME, draft, run, until_held, until_new_machine, until_replaced};

#[tokio::test]
async fn a_member_deleted_by_hand_is_replaced_once_it_has_gone_with_no_settle_time() -> Result<()> {
    let scenario = Scenario::default().flag(SETTLE_TIME, FOR_EVER);
    scenario
        .run(async |crit| {
            let (plane, old) = run(draft(crit).await?).await?;
            crit.hosts.hold_deletions();

            crit.machine(old[0].name()).delete().await?;

            assert_eq!(until_held(crit, &plane, "WaitingForDeletion", old[0].name()).await?, "+++-");
            crit.hosts.release_deletions();
            assert_eq!(spread(&until_replaced(crit, &plane, old[0].name()).await?), EVEN_SPREAD);
            // The deleted Machine's member may still be a voter, so no other Machine is deleted yet.
            crit.flag_for_remediation(old[1].name()).await?;
            assert_eq!(until_held(crit, &plane, "WaitingForEviction", "").await?, "+++-x+");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_flagged_member_goes_before_a_rollout_but_only_while_the_others_are_healthy() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?).await?;
        let (flagged, sick) = (old[2].name(), old[0].name());
        // A failed health check without `OwnerRemediated` does not ask for remediation.
        let failed = json!({
            "type": "HealthCheckSucceeded", "status": "False", "reason": "UnhealthyNode", "message": "",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        });
        crit.machine(old[1].name()).set_conditions(&[failed]).await?;
        crit.hosts.break_node(sick).await?;
        until_held(crit, &plane, "WaitingForHealth", sick).await?;

        crit.flag_for_remediation(flagged).await?;
        plane.set_version(NEXT_VERSION).await?;

        assert_eq!(until_held(crit, &plane, "TooFewHealthy", flagged).await?, "+++");
        assert!(plane.get().await?.is("Remediating"));
        crit.hosts.heal_node(sick).await?;
        assert_eq!(spread(&plane.until_converged().await?), EVEN_SPREAD);
        let history = crit.history().await?;
        assert_eq!((&*history.order(), history.names(Transition::Deleted)[0]), ("+++-x++-x+-x", flagged));
        assert!(!plane.get().await?.is("Remediating"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn with_external_etcd_remediation_needs_one_healthy_machine_and_lost_ones_are_replaced() -> Result<()> {
    let scenario = Scenario::default().flag(SETTLE_TIME, FOR_EVER);
    scenario
        .run(async |crit| {
            let (plane, old) = run(draft(crit).await?.external_etcd().replicas(2)).await?;
            crit.hosts.hold_boots();
            for machine in &old {
                crit.hosts.break_node(machine.name()).await?;
            }
            plane.until_reason("Available", "NotAvailable").await?;

            crit.flag_for_remediation(old[0].name()).await?;

            let added = until_new_machine(&plane, 3, &[]).await?;
            assert_eq!(until_held(crit, &plane, "TooFewHealthy", old[0].name()).await?, "+++");
            crit.hosts.release_boots();
            crit.machine(old[0].name()).until_gone().await?;
            assert_eq!(until_held(crit, &plane, "WaitingForHealth", old[1].name()).await?, "+++-x");
            assert!(plane.get().await?.is("Available"));

            crit.controller.kill().await?;
            for machine in [old[1].name(), &added] {
                crit.machine(machine).delete().await?;
            }
            plane.until_machines("all have gone", <[_]>::is_empty).await?;
            crit.controller.start().await?;
            plane.until_converged().await?;
            assert_eq!(crit.history().await?.names(Transition::Created).len(), 5);
            Ok(())
        })
        .await
}

//! Single decisions for hosts whose etcd runs elsewhere.

use super::{EtcdTopology, Liveness, Plane};

fn plane(replicas: usize) -> Plane {
    Plane::new(EtcdTopology::External, replicas)
}

#[test]
fn any_number_of_first_machines_is_created_together() {
    assert_eq!(plane(0).never_run().decide_for(""), "idle");
    assert_eq!(plane(2).never_run().decide_for(""), "create 2 for FirstStart");
    assert_eq!(plane(4).never_run().decide_for("a joining, b leaving"), "create 2 for FirstStart");
    assert_eq!(
        plane(4).never_run().decide_for("a joining, b joining, c joining, d leaving"),
        "WaitingForDeletion"
    );
}

#[test]
fn an_edit_before_the_first_run_replaces_only_the_outdated() {
    let mut plane = plane(2).never_run();
    assert_eq!(plane.decide_for("a old joining, b joining"), "delete a for FreshStart");
    assert_eq!(plane.decide_for("b joining"), "create 1 for FirstStart");
}

#[test]
fn a_rollout_needs_no_settle_time_and_no_loopback_endpoint() {
    let mut plane = plane(2);
    plane.snapshot.etcd.is_local = false;
    assert_eq!(plane.decide_for("a old, b old sick"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a old, b old"), "create 1 for Rollout");
    assert_eq!(plane.decide_for("a old, b old, c joining"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a old, b old, c"), "delete a for Rollout");
    assert_eq!(plane.decide_for("a old leaving, b old, c"), "WaitingForDeletion");
    assert_eq!(plane.decide_for("b old, c"), "create 1 for Rollout");
}

#[test]
fn a_single_machine_rolls_like_any_other() {
    let mut plane = plane(1);
    assert_eq!(plane.decide_for("a old"), "create 1 for Rollout");
    assert_eq!(plane.decide_for("a old, b"), "delete a for Rollout");
    assert_eq!(plane.decide_for("b"), "idle");
}

#[test]
fn scaling_goes_one_healthy_machine_at_a_time_and_never_to_zero() {
    let mut plane = plane(3);
    assert_eq!(plane.decide_for("a"), "create 1 for ScaleUp");
    assert_eq!(plane.decide_for("a, b joining"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a, b"), "create 1 for ScaleUp");
    plane.snapshot.replicas = 1;
    assert_eq!(plane.decide_for("a, b, c"), "delete a for ScaleDown");
    assert_eq!(plane.decide_for("a leaving, b, c"), "WaitingForDeletion");
    plane.snapshot.replicas = 0;
    assert_eq!(plane.decide_for("b, c"), "InvalidReplicas");
}

#[test]
fn a_flagged_machine_goes_only_once_another_is_healthy() {
    assert_eq!(plane(3).decide_for("a, b sick, c sick flagged"), "delete c for Remediation");
    let mut plane = plane(1);
    assert_eq!(plane.decide_for("a sick flagged"), "create 1 for Remediation");
    assert_eq!(plane.decide_for("a sick flagged, b joining"), "TooFewHealthy");
    assert_eq!(plane.decide_for("a sick flagged, b"), "delete a for Remediation");
}

#[test]
fn while_disconnected_only_a_missing_machine_is_created() {
    let mut plane = plane(2);
    plane.snapshot.liveness = Liveness::Unconfirmed;
    assert_eq!(plane.decide_for("a sick flagged, b sick"), "WaitingForConnection");
    assert_eq!(plane.decide_for("b sick"), "create 1 for Replacement");
}

#[test]
fn a_replacement_that_never_boots_is_retried_while_none_is_healthy() {
    assert_eq!(plane(1).decide_for("a sick flagged, b joining flagged"), "delete b for Remediation");
}

#[test]
fn lost_machines_are_replaced_without_a_health_check() {
    assert_eq!(plane(3).decide_for(""), "create 3 for Replacement");
    let mut plane = plane(3);
    for replicas in [3, 1, 3] {
        plane.snapshot.replicas = replicas;
        plane.decide_for("a, b, c");
    }
    assert_eq!(plane.decide_for("a sick"), "create 2 for Replacement");
}

#[test]
fn the_pause_between_failed_replacements_doubles_until_the_plane_converges() {
    let (mut plane, failed) = (plane(1), "a old, b joining flagged");
    assert_eq!(plane.decide_for(failed), "delete b for Remediation");
    for pause in [1, 2, 4, 8, 16, 32, 32] {
        assert_eq!(plane.decide_for("a old"), "create 1 for Rollout");
        assert_eq!(plane.after(pause - 1).decide_for(failed), "BackingOff");
        assert_eq!(plane.after(1).decide_for(failed), "delete b for Remediation");
    }
    assert_eq!(plane.decide_for("c"), "idle");
    assert_eq!(plane.decide_for(failed), "delete b for Remediation");
}

#[test]
fn the_longest_backoff_does_not_overflow() {
    let mut plane = plane(2);
    plane.snapshot.timing.backoff = std::time::Duration::MAX;
    (plane.ledger.replacements, plane.ledger.replaced_at) = (u32::MAX, Some(plane.snapshot.now));
    assert_eq!(plane.decide_for("a, b flagged"), "BackingOff");
}

#[test]
fn taking_over_deletes_nothing_until_a_rollout_is_allowed() {
    for (mut plane, machines, allowed) in [
        (plane(2), "a inherited, b", "create 1 for Rollout"),
        (plane(2), "a, b inherited, c", "delete b for Rollout"),
        (plane(1), "a, b, c", "delete a for ScaleDown"),
        (plane(1).never_run(), "a joining, b joining", "delete a for ScaleDown"),
    ] {
        assert_eq!(plane.decide_for(machines), "RolloutNotAllowed");
        plane.snapshot.allowed.rollout = true;
        assert_eq!(plane.decide_for(machines), allowed);
    }
}

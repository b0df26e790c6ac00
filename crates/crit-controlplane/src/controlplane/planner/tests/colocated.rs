//! Single decisions for hosts that run e2d.

use super::{EtcdTopology, Liveness, Plane};

fn plane(replicas: usize) -> Plane {
    Plane::new(EtcdTopology::Colocated, replicas)
}

#[test]
fn the_first_machines_are_created_together_and_topped_up() {
    for size in [1, 3, 5] {
        assert_eq!(plane(size).never_run().decide_for(""), format!("create {size} for FirstStart"));
    }
    let mut plane = plane(3).never_run();
    assert_eq!(plane.decide_for("a joining"), "create 2 for FirstStart");
    assert_eq!(plane.decide_for("a joining, b joining, c joining"), "WaitingForFirstStart");
    assert_eq!(plane.decide_for("a joining, b joining, c leaving"), "WaitingForDeletion");
}

#[test]
fn a_size_that_e2d_cannot_run_changes_nothing() {
    for size in [0, 2, 4, 7] {
        assert_eq!(plane(size).never_run().decide_for(""), "InvalidReplicas");
    }
    assert_eq!(plane(2).decide_for("a old, b old flagged"), "InvalidReplicas");
    let mut plane = plane(3).never_run();
    plane.snapshot.etcd.declared_size = Some(1);
    assert_eq!(plane.decide_for(""), "EtcdSizeMismatch");
}

#[test]
fn an_edit_before_the_first_run_starts_over_once_all_are_gone() {
    let mut plane = plane(3).never_run();
    assert_eq!(plane.decide_for("a old joining, b joining"), "delete a b for FreshStart");
    assert_eq!(plane.decide_for("a old leaving, b leaving"), "WaitingForDeletion");
    assert_eq!(plane.decide_for("b leaving"), "WaitingForDeletion");
    assert_eq!(plane.decide_for(""), "create 3 for FirstStart");
}

#[test]
fn a_rollout_adds_then_removes_then_waits_for_the_settle_time() {
    let mut plane = plane(3);
    assert_eq!(plane.decide_for("a old, b old, c old sick"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a old, b old, c old"), "create 1 for Rollout");
    assert_eq!(plane.decide_for("a old, b old, c old, d joining"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a old, b old, c old, d"), "delete a for Rollout");
    assert_eq!(plane.decide_for("a old leaving, b old, c old, d"), "WaitingForDeletion");
    assert_eq!(plane.after(60).decide_for("b old, c old, d"), "WaitingForEviction");
    assert_eq!(plane.after(5).decide_for("b old, c old, d"), "WaitingForEviction");
    assert_eq!(plane.after(1).decide_for("b old, c old, d"), "create 1 for Rollout");
}

#[test]
fn the_settle_time_starts_again_after_an_outage() {
    let mut plane = plane(3).without_initial_surplus();
    plane.decide_for("a leaving, b, c, d");
    plane.decide_for("b, c, d");
    assert_eq!(plane.after(1).decide_for("b sick, c sick, d sick"), "TooFewHealthy");
    let during = plane.ledger.clone();
    plane.after(30).decide_for("b sick, c sick, d sick");
    assert_eq!(plane.ledger, during);
    assert_eq!(plane.after(1).decide_for("b flagged, c, d"), "WaitingForEviction");
    assert_eq!(plane.after(6).decide_for("b flagged, c, d"), "delete b for Remediation");
}

#[test]
fn a_gap_in_observation_delays_only_a_pending_eviction() {
    let mut plane = plane(3).without_initial_surplus();
    plane.decide_for("a leaving, b, c, d");
    plane.decide_for("b, c, d");
    plane.snapshot.observed_since = plane.after(60).snapshot.now;
    assert_eq!(plane.decide_for("b old, c, d"), "WaitingForEviction");
    assert_eq!(plane.after(6).decide_for("b, c, d"), "idle");

    plane.snapshot.observed_since = plane.after(60).snapshot.now;
    assert_eq!(plane.decide_for("b old, c, d"), "create 1 for Rollout");
}

#[test]
fn a_rollout_needs_a_loopback_endpoint_or_permission_and_no_unknown_node() {
    let mut plane = plane(3);
    plane.snapshot.etcd.is_local = false;
    assert_eq!(plane.decide_for("a old, b old, c old"), "RolloutNotAllowed");
    plane.snapshot.allowed.rollout = true;
    assert_eq!(plane.decide_for("a old, b old, c old"), "create 1 for Rollout");
    plane.snapshot.unknown_node = Some("stranger".into());
    assert_eq!(plane.decide_for("a old, b old, c old"), "UnknownNode");
}

#[test]
fn a_single_member_is_replaced_only_by_a_recreation() {
    let mut plane = plane(1);
    plane.snapshot.allowed.rollout = true;
    assert_eq!(plane.decide_for("a old"), "SingleMember");
    plane.snapshot.allowed.recreate = true;
    assert_eq!(plane.decide_for("a flagged"), "SingleMember");
    assert_eq!(plane.decide_for("a old"), "delete a for Recreation");
    plane.snapshot.allowed.recreate = false;
    assert_eq!(plane.decide_for("a old leaving"), "WaitingForDeletion");
    assert_eq!(plane.decide_for(""), "create 1 for Recreation");
    assert_eq!(plane.decide_for("b"), "idle");
    assert_eq!(plane.decide_for("b old"), "SingleMember");
}

#[test]
fn the_first_size_outlasts_a_change_of_replicas() {
    for replicas in [0, 1, 4, 5] {
        let mut plane = plane(3);
        plane.decide_for("a, b, c");
        plane.snapshot.replicas = replicas;
        assert_eq!(plane.decide_for("a, b, c"), "idle");
        assert_eq!(plane.decide_for("a, b"), "create 1 for Replacement");
    }
}

#[test]
fn a_flagged_machine_goes_before_a_rollout_and_is_replaced_at_once() {
    let mut plane = plane(3);
    assert_eq!(plane.decide_for("a old flagged, b old, c old sick flagged"), "delete c for Remediation");
    assert_eq!(plane.decide_for("a old flagged, b old, c old leaving"), "WaitingForDeletion");
    assert_eq!(plane.decide_for("a old flagged, b old"), "create 1 for Replacement");
    assert_eq!(plane.after(10).decide_for("a old flagged, b old, d joining"), "TooFewHealthy");
    assert_eq!(plane.decide_for("a old flagged, b old, d"), "delete a for Remediation");
}

#[test]
fn the_others_must_be_a_majority_and_enough_for_a_join() {
    assert_eq!(plane(3).decide_for("a, b, c sick flagged, d joining"), "TooFewHealthy");
    assert_eq!(plane(5).decide_for("a, b, c, d sick, e flagged"), "TooFewHealthy");
    assert_eq!(plane(5).decide_for("a, b, c, d, e sick flagged, f joining"), "delete e for Remediation");
}

#[test]
fn only_among_five_does_remediation_need_a_loopback_endpoint_or_permission() {
    let (mut three, mut five) = (plane(3), plane(5));
    (three.snapshot.etcd.is_local, five.snapshot.etcd.is_local) = (false, false);
    assert_eq!(three.decide_for("a, b, c sick flagged"), "delete c for Remediation");
    assert_eq!(five.decide_for("a, b, c, d, e sick flagged"), "RolloutNotAllowed");
    five.snapshot.allowed.rollout = true;
    assert_eq!(five.decide_for("a, b, c, d, e sick flagged"), "delete e for Remediation");
}

#[test]
fn before_the_first_run_a_flagged_machine_is_replaced_without_a_count() {
    assert_eq!(plane(1).never_run().decide_for("a joining flagged"), "delete a for Remediation");
    assert_eq!(
        plane(3).never_run().decide_for("a joining, b joining flagged, c joining"),
        "delete b for Remediation"
    );
}

#[test]
fn nothing_is_created_or_deleted_with_too_few_healthy_members() {
    for machines in ["", "a", "a, b sick flagged, c sick flagged", "a old sick, b old sick, c old sick"] {
        assert_eq!(plane(3).decide_for(machines), "TooFewHealthy");
    }
    assert_eq!(plane(5).decide_for("a, b, c"), "TooFewHealthy");
    assert_eq!(plane(1).decide_for(""), "TooFewHealthy");
}

#[test]
fn a_recreation_waits_out_a_passing_outage_and_then_runs_to_its_end() {
    let (mut plane, broken) = (plane(3), "a sick, b sick, c sick");
    plane.snapshot.allowed.recreate = true;
    assert_eq!(plane.decide_for(broken), "AboutToRecreate");
    assert_eq!(plane.after(5).decide_for("a, b, c"), "idle");
    assert_eq!(plane.after(5).decide_for(broken), "AboutToRecreate");
    assert_eq!(plane.after(6).decide_for(broken), "delete a b c for Recreation");
    plane.snapshot.allowed.recreate = false;
    assert_eq!(plane.decide_for("a leaving, b, c"), "delete b c for Recreation");
    assert_eq!(plane.decide_for(""), "create 3 for Recreation");
    assert_eq!(plane.decide_for("d joining"), "create 2 for Recreation");
    assert_eq!(plane.decide_for("d, e, f"), "idle");
    assert_eq!(plane.decide_for(""), "TooFewHealthy");
}

#[test]
fn allow_recreate_has_no_effect_while_the_cluster_may_be_alive() {
    let unseen = "a sick, b sick, c sick";
    for (liveness, machines, reason) in [
        (Liveness::Unconfirmed, unseen, "WaitingForConnection"),
        (Liveness::Alive, unseen, "TooFewHealthy"),
        (Liveness::Alive, "", "TooFewHealthy"),
        (Liveness::Down, "a, b sick, c sick", "TooFewHealthy"),
    ] {
        let mut plane = plane(3);
        (plane.snapshot.allowed.recreate, plane.snapshot.liveness) = (true, liveness);
        assert_eq!(plane.decide_for(machines), reason);
        assert_eq!(plane.after(600).decide_for(machines), reason);
        // None of that time counts towards a recreation.
        plane.snapshot.liveness = Liveness::Down;
        assert_eq!(plane.decide_for(unseen), "AboutToRecreate");
    }
}

#[test]
fn no_old_machine_is_deleted_if_the_new_one_never_comes_up() {
    let mut plane = plane(3).without_initial_surplus();
    assert_eq!(plane.after(600).decide_for("a old, b old, c old, d joining"), "WaitingForHealth");
    assert_eq!(plane.decide_for("a old, b old, c old sick, d joining flagged"), "TooFewHealthy");
    assert_eq!(plane.decide_for("a old, b old, c old, d old joining"), "delete d for Rollout");
    assert_eq!(plane.decide_for("a old, b old, c old, d joining flagged"), "delete d for Remediation");
    assert_eq!(plane.decide_for("a old, b old, c old"), "WaitingForEviction");
    assert_eq!(plane.after(6).decide_for("a old, b old, c old"), "create 1 for Rollout");
}

#[test]
fn taking_over_deletes_nothing_until_a_rollout_is_allowed() {
    for (mut plane, machines, allowed) in [
        (plane(3), "a inherited, b, c", "create 1 for Rollout"),
        (plane(3), "a, b inherited, c, d", "delete b for Rollout"),
        (plane(3), "a, b, c, d", "delete a for ScaleDown"),
        (plane(3).never_run(), "a inherited joining", "delete a for FreshStart"),
        (plane(1), "a inherited", "SingleMember"),
    ] {
        assert_eq!(plane.decide_for(machines), "RolloutNotAllowed");
        assert_eq!(plane.after(600).decide_for(machines), "RolloutNotAllowed");
        plane.snapshot.allowed.rollout = true;
        assert_eq!(plane.decide_for(machines), allowed);
    }
    assert_eq!(plane(1).decide_for("a, b"), "TooManyMachines");
    assert_eq!(plane(3).decide_for("a, b, c, d, e"), "TooManyMachines");
}

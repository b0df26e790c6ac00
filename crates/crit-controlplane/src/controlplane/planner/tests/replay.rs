//! The steps that `plan` lists after the next one.

use super::super::{Later, replay};
use super::{EtcdTopology, Plane, decide, member};

/// The later steps, with `!` at the end if they complete a rollout. New Machines are named by their serials.
fn later(mut plane: Plane, machines: &str) -> String {
    plane.snapshot.members = machines.split_terminator(',').zip(0..).map(member).collect();
    let next = decide(&plane.snapshot, &mut plane.ledger);
    let replay = replay(&plane.snapshot, &plane.ledger, &next, |serial| serial.to_string());
    let steps = replay.steps.iter().map(|step| match step {
        Later::Create { name, .. } => format!("+{name}"),
        Later::Delete { name, .. } => format!("-{name}"),
    });
    steps.chain(replay.completes_rollout.then(|| "!".into())).collect()
}

fn colocated(replicas: usize) -> Plane {
    Plane::new(EtcdTopology::Colocated, replicas).without_initial_surplus()
}

#[test]
fn a_rollout_is_followed_through_its_timers_and_its_waits_for_health() {
    assert_eq!(later(colocated(3), "a old, b old, c old"), "-a+1-b+2-c!");
    assert_eq!(later(colocated(3), "a old, b old sick, c old"), "+0-a+1-b+2-c!");
    assert_eq!(later(colocated(3), "a old leaving, b old, c, 0"), "+1-b!");
    assert_eq!(later(colocated(3), "a, b, c"), "");
    assert_eq!(later(colocated(3).never_run(), ""), "");
}

#[test]
fn scaling_is_followed_to_the_replicas() {
    let external = |replicas| Plane::new(EtcdTopology::External, replicas).without_initial_surplus();
    assert_eq!(later(external(4), "a"), "+1+2");
    assert_eq!(later(external(1), "a, b, c"), "-b");
}

#[test]
fn a_recreation_is_foreseen_only_once_it_is_allowed() {
    let allowed = |mut plane: Plane| {
        plane.snapshot.allowed.recreate = true;
        plane
    };
    assert_eq!(later(colocated(1), "a old"), "");
    assert_eq!(later(allowed(colocated(1)), "a old"), "+0!");
    assert_eq!(later(colocated(3), "a sick, b sick, c sick"), "");
    assert_eq!(later(allowed(colocated(3)), "a sick, b sick, c sick"), "-a-b-c+0+1+2");
    assert_eq!(later(colocated(3), "a inherited, b inherited, c inherited"), "");
}

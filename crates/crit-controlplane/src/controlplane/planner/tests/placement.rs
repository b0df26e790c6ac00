//! Which Machine is deleted, and which failure domain a new Machine gets.

use super::{EtcdTopology, Plane, SpecMatch, Step, decide, member};

const DOMAINS: [&str; 3] = ["x", "y", "z"];

fn plane(topology: EtcdTopology, replicas: usize) -> Plane {
    let mut plane = Plane::new(topology, replicas).without_initial_surplus();
    plane.snapshot.domains = DOMAINS.map(String::from).into();
    plane
}

/// Executes steps until the plane is converged, and returns the Machines' failure domains. New Machines are
/// healthy immediately.
fn converged_spread(plane: &mut Plane) -> Vec<String> {
    for serial in 10..50 {
        let step = decide(&plane.snapshot, &mut plane.ledger);
        let members = &mut plane.after(6).snapshot.members;
        match step {
            Step::Create { domains, .. } => {
                members.extend(domains.iter().map(|at| member((&format!("{at}{serial} @{at}"), serial))));
            }
            Step::Delete { names, .. } => members.retain(|member| !names.contains(&member.name)),
            Step::Wait(_) => {}
            Step::Idle => {
                assert!(members.iter().all(|member| member.spec_match == SpecMatch::Current));
                let mut domains: Vec<_> = members.iter().map(|member| member.domain.clone()).collect();
                domains.sort();
                return domains;
            }
        }
    }
    panic!("never converged: {:?}", plane.snapshot);
}

#[test]
fn the_first_machines_are_spread_counting_those_that_exist() {
    for (size, existing, expected) in
        [(3, "", &["x", "y", "z"][..]), (3, "a joining @y", &["x", "z"]), (5, "", &["x", "y", "z", "x", "y"])]
    {
        let mut plane = plane(EtcdTopology::Colocated, size).never_run();
        plane.decide_for(existing);
        let step = decide(&plane.snapshot, &mut plane.ledger);
        assert!(matches!(&step, Step::Create { domains, .. } if domains == expected), "{step:?}");
    }
}

#[test]
fn a_rollout_ends_with_one_in_each_domain_whatever_the_ages_and_the_spread_before() {
    for topology in [EtcdTopology::Colocated, EtcdTopology::External] {
        for number in 0..27 {
            let [a, b, c] = [number % 3, number / 3 % 3, number / 9].map(|digit| DOMAINS[digit]);
            let mut plane = plane(topology, 3);
            plane.decide_for(&format!("a old @{a}, b old @{b}, c old @{c}"));
            assert_eq!(converged_spread(&mut plane), DOMAINS, "from {a} {b} {c}");
        }
    }
}

#[test]
fn deletion_prefers_the_annotation_then_an_unknown_domain_then_the_oldest_in_the_fullest_domain() {
    for topology in [EtcdTopology::Colocated, EtcdTopology::External] {
        for (machines, first) in [
            ("a old @gone, b old @y, c old marked @z, d @y", "c"),
            ("a old @x, b old @gone, c old, d @x", "b"),
            ("a old @x, b old @y, c old @y, d @z", "b"),
            ("a old @x, b old @y, c old @z, d @z", "c"),
            ("a marked @x, b @x, c old @y, d @x", "c"),
        ] {
            assert_eq!(
                plane(topology, 3).decide_for(machines),
                format!("delete {first} for Rollout"),
                "{machines}"
            );
        }
    }
}

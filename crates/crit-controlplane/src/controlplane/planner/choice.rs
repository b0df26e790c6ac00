//! Chooses the failure domain for a new Machine, and the Machine to delete next. Both choices keep the
//! Machines evenly spread.

use std::cmp::Reverse;

use super::{Member, Snapshot};

/// Returns a failure domain for each of `count` new Machines. Prefers the domain with the fewest up-to-date
/// Machines, then the one with the fewest Machines in total, then the first by name.
pub fn domains_for(snapshot: &Snapshot, count: usize) -> Vec<String> {
    let tally = |domain: &String| {
        let here = || snapshot.not_terminating().filter(|member| member.domain == *domain);
        (here().filter(|member| !snapshot.is_outdated(member)).count(), here().count(), domain.clone())
    };
    let mut tallies: Vec<_> = snapshot.domains.iter().map(tally).collect();
    let place = |_| {
        let Some((staying, all, domain)) = tallies.iter_mut().min() else { return String::new() };
        *staying += 1;
        *all += 1;
        domain.clone()
    };
    (0..count).map(place).collect()
}

/// The Machine to delete next. Outdated Machines come first. Ties are broken in this order: unhealthy,
/// annotated with `delete-machine`, in an unknown failure domain, in the fullest domain, oldest.
pub fn next_to_delete(snapshot: &Snapshot) -> Option<&Member> {
    snapshot.not_terminating().min_by_key(|member| {
        let neighbours = snapshot.not_terminating().filter(|other| other.domain == member.domain).count();
        let crowding = if snapshot.domains.contains(&member.domain) { neighbours } else { usize::MAX };
        let first = (!snapshot.is_outdated(member), member.is_healthy(), !member.delete_first);
        (first, Reverse(crowding), member.created, &member.name)
    })
}

//! Where a new Machine goes, and which one goes next. Together they keep the failure domains even.

use std::cmp::Reverse;

use super::{Member, Snapshot};

/// The domain for each of `count` new Machines: the one with the fewest that will stay, then the
/// fewest of all, then the first by name.
pub fn domains_for(snapshot: &Snapshot, count: usize) -> Vec<String> {
    let tally = |domain: &String| {
        let here = || snapshot.standing().filter(|member| member.domain == *domain);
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

/// The Machine to remove: an outdated one if there is any. Among those, an unhealthy one, then one that
/// the user marked, then one in no known domain, then the oldest of the fullest domain.
pub fn next_to_go(snapshot: &Snapshot) -> Option<&Member> {
    snapshot.standing().min_by_key(|member| {
        let neighbours = snapshot.standing().filter(|other| other.domain == member.domain).count();
        let crowding = if snapshot.domains.contains(&member.domain) { neighbours } else { usize::MAX };
        let first = (!snapshot.is_outdated(member), member.is_healthy(), !member.is_marked);
        (first, Reverse(crowding), member.created, &member.name)
    })
}

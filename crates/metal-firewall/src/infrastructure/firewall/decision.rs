//! Decides the next step from the firewalls that a search found.
//!
//! The decision needs no stored state. A successor has a tag that names the firewall it replaces, so any pass
//! can resume a rollover.

use super::drift::{Drift, Wanted};
use super::readiness::is_ready;
use crate::api::documents::FirewallStatus;
use crate::metal::Firewall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Rollover {
    /// Free the old firewall once its successor has phoned home; needs a spare machine
    CreateFirst,
    /// Free the old firewall first; the shoot has no firewall until the new one is up
    DeleteFirst,
}

/// The tag of the firewall that replaces `old`.
pub fn successor_tag(old: &Firewall) -> String {
    format!("keelson/replaces={}", old.name())
}

/// A shoot's firewalls, arranged by their roles.
#[derive(Clone, Copy, Debug)]
pub enum Roles<'a> {
    Empty,
    One(&'a Firewall),
    Pair { old: &'a Firewall, successor: &'a Firewall },
}

impl<'a> Roles<'a> {
    /// Returns `None` if there are several firewalls and they are not an old firewall and its successor.
    pub fn of(found: &'a [Firewall]) -> Option<Self> {
        let succeeds = |new: &Firewall, old| new.tags.contains(&successor_tag(old));
        match found {
            [] => Some(Self::Empty),
            [only] => Some(Self::One(only)),
            [a, b] => match (succeeds(a, b), succeeds(b, a)) {
                (true, false) => Some(Self::Pair { old: b, successor: a }),
                (false, true) => Some(Self::Pair { old: a, successor: b }),
                _ => None,
            },
            _ => None,
        }
    }

    /// The firewall that serves the shoot, and that the status names.
    pub fn serving(self) -> Option<&'a Firewall> {
        match self {
            Self::Empty => None,
            Self::One(firewall) | Self::Pair { old: firewall, .. } => Some(firewall),
        }
    }

    /// The firewall that must match the configuration.
    pub fn newest(self) -> Option<&'a Firewall> {
        match self {
            Self::Empty => None,
            Self::One(firewall) | Self::Pair { successor: firewall, .. } => Some(firewall),
        }
    }

    /// Whether the serving firewall is ready now, or was ready earlier.
    pub fn was_ready(self, recorded: &FirewallStatus) -> bool {
        self.serving().is_some_and(|firewall| {
            is_ready(firewall) || recorded.machine() == Some(&firewall.id) && recorded.succeeded == Some(true)
        })
    }
}

#[derive(Debug)]
pub enum Step<'a> {
    /// The firewall matches the configuration and has been ready. Do nothing.
    Keep(&'a Firewall),
    /// Wait for a firewall that has never been ready.
    Await(&'a Firewall),
    Create,
    /// Allocate a second firewall, tagged as the successor of `old`.
    AddSuccessor {
        old: &'a Firewall,
        drift: Drift,
    },
    /// Free the old firewall, because its successor is ready.
    Retire {
        old: &'a Firewall,
        successor: &'a Firewall,
    },
    /// Free the successor, because the configuration has changed again.
    Discard {
        old: &'a Firewall,
        successor: &'a Firewall,
        drift: Drift,
    },
    /// Free the old firewall, and then allocate a new one.
    Replace {
        old: &'a Firewall,
        drift: Drift,
    },
}

pub fn decide<'a>(roles: Roles<'a>, wanted: &Wanted<'_>, was_ready: bool, rollover: Rollover) -> Step<'a> {
    match (roles, roles.newest().and_then(|newest| wanted.drift_of(newest))) {
        (Roles::Empty, _) => Step::Create,
        (Roles::One(firewall), None) if was_ready => Step::Keep(firewall),
        (Roles::One(firewall), None) => Step::Await(firewall),
        (Roles::One(old), Some(drift)) => match rollover {
            Rollover::CreateFirst => Step::AddSuccessor { old, drift },
            Rollover::DeleteFirst => Step::Replace { old, drift },
        },
        (Roles::Pair { old, successor }, None) if is_ready(successor) => Step::Retire { old, successor },
        (Roles::Pair { successor, .. }, None) => Step::Await(successor),
        (Roles::Pair { old, successor }, Some(drift)) => Step::Discard { old, successor, drift },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metal::Allocation;

    fn firewall(name: &str, replaces: &str) -> Firewall {
        Firewall {
            id: format!("machine of {name}"),
            tags: vec![format!("keelson/replaces={replaces}")],
            allocation: Some(Allocation { name: name.into(), ..Allocation::default() }),
            ..Firewall::default()
        }
    }

    #[test]
    fn two_are_a_pair_only_if_exactly_one_names_the_other() {
        let serving = |found: &[Firewall]| Some(Roles::of(found)?.serving()?.name().to_owned());
        assert_eq!(serving(&[firewall("b", "a"), firewall("a", "gone")]).unwrap(), "a");
        assert_eq!(serving(&[firewall("a", "gone"), firewall("b", "a")]).unwrap(), "a");
        assert_eq!(serving(&[firewall("a", "b"), firewall("b", "a")]), None);
        assert_eq!(serving(&[firewall("a", "gone"), firewall("b", "gone")]), None);
        assert_eq!(serving(&[firewall("a", "gone"), firewall("b", "a"), firewall("c", "b")]), None);
    }

    #[test]
    fn past_readiness_counts_only_for_the_machine_that_the_status_names() {
        let silent = firewall("a", "");
        let was_ready =
            |machine, succeeded| Roles::One(&silent).was_ready(&FirewallStatus::of("p", machine, succeeded));
        assert!(was_ready("machine of a", true));
        assert!(!was_ready("machine of a", false) && !was_ready("machine of b", true));
    }
}

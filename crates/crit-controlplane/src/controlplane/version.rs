//! Kubernetes versions, and which changes of version are safe.

use std::fmt::{self, Display};

use keelson_conditions::Condition;
use keelson_core::Failure;

use super::Machines;
use crate::api::CritControlPlaneStatus;

const SUPPORTED: &str = "VersionSupported";
/// The releases that crit v1.0.9 can start.
const STARTABLE: std::ops::RangeInclusive<(u64, u64)> = (1, 14)..=(1, 19);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

impl Version {
    /// The `v` is optional, as it is for crit.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        text.strip_prefix('v').unwrap_or(text).parse().ok().map(Self)
    }

    /// The major and the minor number.
    fn release(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// Whether a control plane that runs this version may be joined by a host of version `next`.
    fn may_become(&self, next: &Self) -> bool {
        let (major, minor) = self.release();
        next.release() == self.release() || next.release() == (major, minor.saturating_add(1))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

/// Fails if the desired version skips or lowers a minor version. Only Machines that have joined count, so a
/// rollout can be reverted if its first Machine never came up.
pub fn check(
    status: &mut CritControlPlaneStatus,
    desired: &Version,
    machines: &Machines,
) -> Result<(), Failure> {
    status.conditions.set(if STARTABLE.contains(&desired.release()) {
        Condition::yes(SUPPORTED, "Supported")
    } else {
        let message = format!(
            "released crit starts only v1.14 to v1.19, so {desired} needs an image with a patched one"
        );
        Condition::no(SUPPORTED, "NeedsPatchedCrit", message)
    });
    let joined = machines.iter().filter(|machine| machine.node_name().is_some());
    // etcd's data outlives the Machines, so `status.version` counts too. That version may never have run, so
    // it only prevents skipping a version, not lowering it.
    let last = status.version.as_deref().and_then(Version::parse).filter(|last| last < desired);
    let running = joined.filter_map(|machine| Version::parse(&machine.spec.version));
    match running.chain(last).find(|running| !running.may_become(desired)) {
        Some(running) => {
            let cause = "a minor version can be neither skipped nor lowered; correct spec.version";
            Err(Failure::new(format!("go from {running} to {desired}"), cause))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_with_or_without_a_v_and_ordered_as_numbers() {
        assert_eq!(Version::parse("1.18.10+x.1\n").unwrap().to_string(), "v1.18.10+x.1");
        assert!(Version::parse("v1.9.0") < Version::parse("v1.18.0"));
        assert!(Version::parse("v1.19.0-rc.1") < Version::parse("v1.19.0"));
        for text in ["", "latest", "v1.18", "v1.18.1.2", "v1.+8.0", "v1.18.0-a b"] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_plane_without_machines_cannot_skip_from_its_last_version() {
        let allowed = |next| {
            let mut status = CritControlPlaneStatus { version: Some("v1.17.5".into()), ..Default::default() };
            check(&mut status, &Version::parse(next).unwrap(), &Vec::new()).is_ok()
        };
        assert_eq!(["v1.16.9", "v1.18.0", "v1.19.0"].map(allowed), [true, true, false]);
    }

    #[test]
    fn a_minor_version_is_neither_skipped_nor_lowered() {
        let allowed = |next| Version::parse("v1.17.5").unwrap().may_become(&Version::parse(next).unwrap());
        assert_eq!(
            ["v1.17.1", "v1.18.0", "v1.19.0", "v1.16.9", "v2.17.5"].map(allowed),
            [true, true, false, false, false]
        );
    }
}

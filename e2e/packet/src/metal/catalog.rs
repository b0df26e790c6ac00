//! The plans, operating systems and locations that the simulator offers.

use super::model::Place;

pub(super) const PLANS: &[&str] = &[
    "a3.large.x86",
    "c3.large.arm64",
    "c3.medium.x86",
    "c3.small.x86",
    "m3.large.x86",
    "m3.small.x86",
    "n3.xlarge.x86",
    "s3.xlarge.x86",
];

pub(super) const OPERATING_SYSTEMS: &[&str] = &[
    "custom_ipxe",
    "debian_12",
    "flatcar_stable",
    "rocky_9",
    "ubuntu_20_04",
    "ubuntu_22_04",
    "ubuntu_24_04",
];

pub(super) const PLACES: &[Place] = &[
    Place { metro: "da", facility: "da11" },
    Place { metro: "da", facility: "da6" },
    Place { metro: "am", facility: "am6" },
    Place { metro: "dc", facility: "dc13" },
    Place { metro: "fr", facility: "fr2" },
    Place { metro: "ny", facility: "ny5" },
    Place { metro: "ny", facility: "ny7" },
    Place { metro: "sg", facility: "sg1" },
    Place { metro: "sv", facility: "sv15" },
    Place { metro: "sv", facility: "sv16" },
];

/// The facilities of a metro. Codes are case-insensitive, and `any` matches every metro.
pub(super) fn in_metro(code: &str) -> impl Iterator<Item = Place> {
    PLACES.iter().copied().filter(move |place| code == "any" || place.metro.eq_ignore_ascii_case(code))
}

pub(super) fn at_facility(code: &str) -> impl Iterator<Item = Place> {
    PLACES.iter().copied().filter(move |place| code == "any" || place.facility.eq_ignore_ascii_case(code))
}

/// Whether a plan is sold in a metro. The exception is invented.
pub(super) fn is_offered(plan: &str, metro: &str) -> bool {
    (plan, metro) != ("s3.xlarge.x86", "sg")
}

/// Whether an operating system can be installed on a plan. The exception is invented.
pub(super) fn runs_on(operating_system: &str, plan: &str) -> bool {
    (operating_system, plan) != ("rocky_9", "c3.large.arm64")
}
